"""The model that a job tunes, opened in the child process, with its sample inputs and right answers."""

from __future__ import annotations

import math
import shutil
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from intarsia.backends.protocol import Backend, Kernel, Runtime, Schedule
from intarsia.backends.registry import FALLBACK, GENERATORS, backend_statuses, get_backend
from intarsia.devices.device import Precision, Target
from intarsia.devices.engine import Engine
from intarsia.devices.engines import open_engine
from intarsia.errors import BadInputError, UnsupportedError
from intarsia.graph.dims import bind_dims
from intarsia.graph.files import read_arrays
from intarsia.graph.importer import specialize
from intarsia.graph.ir import BFLOAT16, Array, Graph, is_float, nested_nodes
from intarsia.graph.mapped import release_pages
from intarsia.graph.session import RuntimeRefusalError
from intarsia.graph.source import read_source
from intarsia.graph.structure import structure_digest
from intarsia.layout.order import Layouts
from intarsia.measure.compare import DEFAULT_TOLERANCES, Difference, difference, worst_difference
from intarsia.measure.keys import cost_key
from intarsia.measure.reference import ReferenceValues, trace
from intarsia.measure.samples import first_sample, second_sample
from intarsia.plan.assembly import conversion_region
from intarsia.tuning.records import Job, Proposal

_QUANTISED_MARKS = ("Quantize", "QLinear", "Integer", "NBits")
_RANDOM_DRAWS = 4


class Subject:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.source = read_source(job.files.model)
        self._given = read_arrays(job.files.inputs) if job.files.inputs else {}
        self.bound_source, self.dims = bind_dims(self.source.graph, job.options.dims, self._samples_given)
        self.graph = specialize(self.bound_source)
        self.target = Target(
            device=job.device, threads=job.options.threads or job.device.cores, precision=self._precision()
        )
        self.versions = self._versions()
        self.competitors = sorted(set(job.options.backends) or self.versions)
        self.weight_bytes = sum(value.nbytes for value in self.graph.constants.values())

    @property
    def _samples_given(self) -> dict[str, Array]:
        return {**self.source.defaults, **self._given}

    def _precision(self) -> Precision:
        used = {self.graph.types[name].dtype for node in self.graph.nodes for name in node.reads + node.writes}
        own: Precision = "bf16" if BFLOAT16 in used else "fp16" if np.dtype(np.float16) in used else "fp32"
        asked = self.job.options.precision or own
        if asked == "tf32" and self.job.device.kind != "cuda":
            raise BadInputError("only a CUDA device has tf32; drop --precision, or pass --device cuda")
        if asked != own and (asked, own) != ("tf32", "fp32"):
            raise BadInputError(f"the model is {own}, and Intarsia does not convert it; export it in {asked}")
        return asked

    def _versions(self) -> dict[str, str]:
        statuses = {status.name: status for status in backend_statuses(self.job.device)}
        for name in self.job.options.backends:
            if name not in statuses:
                raise BadInputError(f"there is no backend {name!r}; choose from {', '.join(statuses)}")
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
    def cases(self) -> list[tuple[dict[str, Array], dict[str, Any]]]:
        """Inputs with their reference outputs."""
        remedy = "check the arrays given with --inputs" if self._given else "pass real ones with --inputs FILE.npz"
        try:
            first = self._reference(self.sample)
        except RuntimeRefusalError as error:
            raise BadInputError(f"the model fails on the sample inputs: {error}; {remedy}") from error
        floats = [value for value in first.values() if isinstance(value, np.ndarray) and is_float(value.dtype)]
        if any(value.size for value in floats) and all(np.isnan(value).all() for value in floats):
            raise BadInputError(f"the model gives only NaN on the sample inputs, so nothing can be checked; {remedy}")
        other = second_sample(self.graph, self.sample, self.source.defaults)
        try:
            # Moving a loop's inputs about might keep it from ending.
            return [(self.sample, first)] + ([] if self.loops else [(other, self._reference(other))])
        except RuntimeRefusalError:
            return [(self.sample, first)]

    def _reference(self, sample: Mapping[str, Array]) -> dict[str, Any]:
        return dict(trace(self.graph, sample, self.graph.outputs))

    @cached_property
    def random_outputs(self) -> set[str]:
        """The outputs that change from one draw to the next. Others may pass through random ops and still be fixed."""
        if not any(node.random for node in self.graph.nodes):
            return set()
        sample, expected = self.cases[0]
        found: set[str] = set()
        for _ in range(_RANDOM_DRAWS):
            results = self._run_fallback(sample, optimize=False)
            limit = DEFAULT_TOLERANCES[self.target.precision] / 10
            found |= {name for name, value in expected.items() if difference(results[name], value).error > limit}
        return found

    def _run_fallback(self, sample: Mapping[str, Array], optimize: bool) -> dict[str, Any]:
        kernel = self.compile(self.baseline(FALLBACK), {"optimize": optimize})
        constants = [self.constants[name] for name in kernel.constants]
        step: Any = get_backend(FALLBACK).load(kernel, constants, self.target, self.engine)
        results = step.run([sample[name] for name in self.graph.inputs])
        release_pages()
        return dict(zip(self.graph.outputs, results, strict=True))

    @cached_property
    def tolerance(self) -> float:
        if self.job.options.tolerance:
            return self.job.options.tolerance
        default = DEFAULT_TOLERANCES[self.target.precision]
        if not any(mark in node.op for node in self.graph.nodes for mark in _QUANTISED_MARKS):
            return default
        errors = [self.compare(self._run_fallback(sample, True), expected).error for sample, expected in self.cases]
        return max([default, *(2 * error for error in errors if math.isfinite(error))])

    def compare(self, results: Mapping[str, Any], expected: Mapping[str, Any]) -> Difference:
        """For the whole model's outputs. A random one is checked only for its type and rank."""
        for name in self.random_outputs:
            known, result = self.graph.types[name], results[name]
            if known.dtype is not None and (
                result.dtype != known.dtype or (known.static and result.shape != known.dims)
            ):
                return Difference(math.inf, f"{name!r} is not {known}")
        return worst_difference(results, {n: value for n, value in expected.items() if n not in self.random_outputs})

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
        region, layouts = self.region(proposal)
        if schedule is None:
            schedule = backend.schedules(region, layouts, self.target).schedules[0]
        return backend.compile(region, layouts, schedule, self.target)


_open: dict[str, Subject] = {}


def subject_of(job: Job) -> Subject:
    """The child keeps one job's model open between calls."""
    if job.id not in _open or not job.files.scratch.exists():
        _open.clear()
        _open[job.id] = Subject(job)
    return _open[job.id]
