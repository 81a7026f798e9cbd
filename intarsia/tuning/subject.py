"""The model that a job tunes, opened in the child process, with its sample inputs and right answers."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

from intarsia.backends.protocol import Backend, HostStep, Kernel, Runtime, Schedule
from intarsia.backends.registry import FALLBACK, GENERATORS, backend_statuses, get_backend
from intarsia.devices.device import Precision, Target
from intarsia.errors import BadInputError, UnsupportedError
from intarsia.frontend.annotations import read_constraints
from intarsia.frontend.files import read_arrays
from intarsia.frontend.importer import specialize
from intarsia.frontend.precision import own_precision, with_precision
from intarsia.frontend.source import read_source
from intarsia.graph.dims import bind_dims, resized
from intarsia.graph.ir import Array, Graph, nested_nodes
from intarsia.graph.structure import structure_digest
from intarsia.layout.mesh import Mesh
from intarsia.layout.modes import LayoutMode
from intarsia.layout.order import Layouts
from intarsia.measure.compare import DEFAULT_TOLERANCES
from intarsia.measure.keys import cost_key
from intarsia.measure.noise import NoiseMeter
from intarsia.measure.reference import ReferenceValues
from intarsia.measure.retakes import undisturbed
from intarsia.measure.samples import first_sample, second_sample
from intarsia.measure.timing import Timing
from intarsia.rules import parse_spec
from intarsia.runtime.cpu.engine import CpuEngine
from intarsia.runtime.engine import Engine
from intarsia.runtime.engines import open_engine
from intarsia.tuning.answers import Answers
from intarsia.tuning.assembly import conversion_region
from intarsia.tuning.boundary import Boundary
from intarsia.tuning.constraints import Constraints
from intarsia.tuning.records import Job, Proposal


class Subject:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.source = read_source(job.files.model)
        variants = job.options.variants
        dims = variants[job.variant]
        varying = {name: size for name, size in dims.items() if any(other[name] != size for other in variants)}
        self._given = resized(self.source.graph, read_arrays(job.files.inputs) if job.files.inputs else {}, varying)
        self.bound_source, self.dims = bind_dims(self.source.graph, dims, self._samples_given)
        imported = specialize(self.bound_source)
        self._own_precision = own_precision(imported)
        self.target = Target(
            device=job.device, threads=job.options.threads or job.device.cores, precision=self._precision()
        )
        self.graph = with_precision(imported, self.target.precision)
        given = [parse_spec(data) for data in job.options.specs if not isinstance(data, str)]
        self.specs = [spec for spec in given if spec.device in (None, job.device.kind)]
        self.ignored_specs = [spec for spec in given if spec not in self.specs]
        self.versions = self._versions()
        self.competitors = sorted({*(job.options.backends or self.versions), *(s.backend_name for s in self.specs)})
        usable = {*self.competitors, FALLBACK}
        self.constraints = Constraints(self.graph, job.options.pins, job.options.excludes, usable)
        self.boundary = Boundary(self.graph, self._modes())
        self.plan_kernels: dict[tuple[Proposal, str], Kernel] = {}  # finalists share most, and are built many times
        self.weight_bytes = sum(value.nbytes for value in self.graph.constants.values())

    @property
    def _samples_given(self) -> dict[str, Array]:
        return {**self.source.defaults, **self._given}

    def _precision(self) -> Precision:
        asked = self.job.options.precision or self._own_precision
        if asked == "tf32" and self.job.device.kind != "cuda":
            raise BadInputError("only a CUDA device has tf32; drop --precision, or pass --device cuda")
        return asked

    def _modes(self) -> dict[str, LayoutMode]:
        """The job's own override the model's annotations."""
        options = self.job.options
        annotated = read_constraints(self.job.files.model, Mesh.parse(options.mesh) if options.mesh else None).modes
        return {**annotated, **{name: LayoutMode.parse(text) for name, text in options.layouts.items()}}

    def _versions(self) -> dict[str, str]:
        statuses = {status.name: status for status in backend_statuses(self.job.device)}
        wanted = [*self.job.options.backends, *(spec.backend_name for spec in self.specs)]
        for name in [*wanted, *(name for names in self.job.options.excludes.values() for name in names)]:
            if name not in statuses:
                raise BadInputError(f"there is no backend {name!r}; choose from {', '.join(statuses)}")
        for name in wanted:
            if statuses[name].version is None:
                raise BadInputError(
                    f"backend {name!r} cannot run on {self.job.device.model}: {statuses[name].unavailable}"
                )
        return {name: status.version for name, status in statuses.items() if status.version is not None}

    @property
    def loops(self) -> list[str]:
        """The nodes that might never end."""
        return [
            node.name
            for node in self.graph.nodes
            if node.op == "Loop" or any(inner.op_type == "Loop" for inner in nested_nodes(node.bodies))
        ]

    @cached_property
    def structure(self) -> str:
        return structure_digest(self.graph)

    @cached_property
    def engine(self) -> Engine:
        return open_engine(self.target)

    @cached_property
    def _meter(self) -> NoiseMeter | None:
        """An accelerator can say for itself when it was shared."""
        measurable = isinstance(self.engine, CpuEngine) and "c" in self.versions
        return NoiseMeter(cast(CpuEngine, self.engine).reference_stopwatch()) if measurable else None

    def timed(self, take: Callable[[Callable[[], None]], Sequence[Timing]]) -> list[Timing]:
        """Retakes what other work spoils. `take` is given a function to call between its samples."""
        meter = self._meter
        return undisturbed(meter or self.engine, lambda: take(meter.listen if meter else lambda: None))

    @cached_property
    def sample(self) -> dict[str, Array]:
        return first_sample(self.graph, self._samples_given)

    @cached_property
    def values(self) -> ReferenceValues:
        return self.values_for(self.sample, "values")

    def values_for(self, sample: Mapping[str, Array], name: str) -> ReferenceValues:
        folder = self.job.files.scratch / name
        shutil.rmtree(folder, ignore_errors=True)
        return ReferenceValues(self.graph, sample, folder)

    @cached_property
    def answers(self) -> Answers:
        # Moving a loop's inputs about might keep it from ending.
        others = [] if self.loops else [second_sample(self.graph, self.sample, self.source.defaults)]
        asked = self.job.options.tolerance
        return Answers(
            self.bound_source,
            self.graph,
            [self.sample, *others],
            bool(self._given),
            self._open_fallback,
            # A widened model's outputs still have their own narrow type.
            asked or max(DEFAULT_TOLERANCES[self.target.precision], DEFAULT_TOLERANCES[self._own_precision]),
            tolerance_is_fixed=asked is not None,
        )

    def _open_fallback(self, optimize: bool) -> HostStep:
        kernel = self.compile(self.baseline(FALLBACK), {"optimize": optimize})
        constants = [self.constants[name] for name in kernel.constants]
        return cast(HostStep, get_backend(FALLBACK).load(kernel, constants, self.target, self.engine))

    @cached_property
    def constants(self) -> dict[str, Array]:
        return {**self.source.graph.constants, **self.graph.constants, **self.source.defaults}

    def baseline(self, backend: str) -> Proposal:
        key = cost_key(self.structure, (), backend, self.versions[backend], self.target, whole=True)
        nodes = tuple(range(len(self.graph.nodes)))
        return Proposal(
            kind="baseline", backend=backend, rule_name=f"{backend}.model", nodes=nodes, layouts=(), key=key
        )

    def conversion(self, tensor: str, source: Any, target: Any) -> Proposal:
        backend = GENERATORS[self.target.device.kind]
        structure = structure_digest(conversion_region(self.graph, tensor, source, target)[0])
        key = cost_key(structure, (source, target), backend, self.versions[backend], self.target)
        return Proposal(
            kind="conversion",
            backend=backend,
            rule_name="convert",
            nodes=(),
            layouts=(source, target),
            key=key,
            tensor=tensor,
        )

    def region(self, proposal: Proposal) -> tuple[Graph, Layouts]:
        if proposal.kind == "baseline":
            return self.graph, {}
        if proposal.kind == "conversion":
            return conversion_region(self.graph, proposal.tensor, *proposal.layouts)
        region = self.graph.extract(proposal.nodes)
        orders = zip(region.inputs + region.outputs, proposal.layouts, strict=True)
        return region, {name: order for name, order in orders if order}

    def compile(self, proposal: Proposal, schedule: Schedule | None) -> Kernel:
        backend: Backend = get_backend(proposal.backend)
        if proposal.kind == "baseline":
            if not isinstance(backend, Runtime):
                raise UnsupportedError(f"{backend.name} cannot run a whole model")
            return backend.compile_model(self.bound_source, self.graph, schedule or {}, self.target)
        return self.compile_region(proposal.backend, *self.region(proposal), schedule)

    def compile_region(self, name: str, region: Graph, layouts: Layouts, schedule: Schedule | None) -> Kernel:
        backend = get_backend(name)
        if schedule is None:
            schedule = backend.schedules(region, layouts, self.target).schedules[0]
        return backend.compile(region, layouts, schedule, self.target)


_open: dict[tuple[str, int], Subject] = {}


def subject_of(job: Job) -> Subject:
    """The child keeps one job's model open between calls."""
    if (job.id, job.variant) not in _open or not job.files.scratch.exists():
        _open.clear()
        _open[job.id, job.variant] = Subject(job)
    return _open[job.id, job.variant]
