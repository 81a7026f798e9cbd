"""A workload is a model on a target, under a job's options.

Whatever touches the model is a *tool* made from its workload: the planner, the benches and the plan builder. A job
keeps those in a child process, since a kernel may crash or hang, and calls them through a `WorkloadHost`.
"""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, TypeVar, cast

from intarsia.backends.engines import open_tuning_engine
from intarsia.backends.onnxruntime import with_reference_noise
from intarsia.backends.protocol import Runtime, Schedule, ScheduleSpace, WeightPacker, plans_each_size
from intarsia.backends.registry import FALLBACK, GENERATORS, backend_statuses, get_backend
from intarsia.devices.device import Target
from intarsia.errors import BadInputError, UnsupportedError
from intarsia.frontend.model import Model
from intarsia.frontend.precision import with_precision
from intarsia.frontend.state import appending_orders, growing_axes
from intarsia.graph.export import with_sizes_as_inputs
from intarsia.graph.ir import Array, Graph
from intarsia.graph.structure import structure_digest
from intarsia.jobs import JobOptions
from intarsia.layout.modes import LayoutMode
from intarsia.layout.order import Layouts
from intarsia.measure.check import Reference
from intarsia.measure.gauges import Gauges
from intarsia.measure.keys import cost_key
from intarsia.measure.noise import NoiseMeter
from intarsia.measure.retakes import undisturbed
from intarsia.measure.timing import Timing
from intarsia.measure.values import ReferenceValues
from intarsia.rules import parse_spec
from intarsia.runtime.cpu.engine import CpuEngine
from intarsia.runtime.engine import Engine
from intarsia.runtime.kernel import HostStep, Kernel
from intarsia.tuning.assembly import conversion_region
from intarsia.tuning.boundary import Boundary
from intarsia.tuning.constraints import BackendConstraints
from intarsia.tuning.nan_scans import with_unfused_relus
from intarsia.tuning.packing import Packings, required_packing
from intarsia.tuning.records import Band, Implementation, schedule_text

T = TypeVar("T")

STEP_SECONDS = 1800.0


class WorkloadHost(Protocol):
    def open(self, tool: Callable[[Workload], T], timeout: float = STEP_SECONDS) -> T:
        """The workload's one instance of a tool. In a child process, its methods may raise `ChildFailedError`."""


class Workload:
    def __init__(
        self,
        model: Model,
        target: Target,
        options: JobOptions | None = None,
        scratch: Path | None = None,
        band: Band | None = None,
        packings: Packings | None = None,
        versions: Mapping[str, str] | None = None,
    ) -> None:
        """Plans are saved in `scratch`, or else in a folder that lasts as long as this object.

        `versions` are those of the backends, if the device is not on this machine.
        """
        self.model, self.target, self.band, self.packings = model, target, band, packings or {}
        self.options = options = options or JobOptions()
        self._temporary = TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)
        self.folder = Path(self._temporary.name)
        self.scratch = scratch or self.folder
        self.graph = with_precision(model.graph, target.precision, target.device.kind)
        self.constants = {**model.source.constants, **self.graph.constants, **model.defaults}
        given = [parse_spec(data) for data in options.specs if not isinstance(data, str)]
        self.specs = [spec for spec in given if spec.device in (None, target.device.kind)]
        self.ignored_specs = [spec for spec in given if spec not in self.specs]
        self.generator = GENERATORS[target.device.kind]
        self.versions = self._versions() if versions is None else dict(versions)
        self.competitors = sorted({*(options.backends or self.versions), *(s.backend_name for s in self.specs)})
        excludes = with_unfused_relus(options.excludes, self.graph, model.samples.values(), target)
        self.constraints = BackendConstraints(self.graph, options.pins, excludes, {*self.competitors, FALLBACK})
        asked_modes = {name: LayoutMode.parse(text) for name, text in options.layouts.items()}
        self.growing_axes = growing_axes(self.graph, model.state)
        appending = appending_orders(self.graph, model.state) if self.generator in self.versions else {}
        self.boundary = Boundary(self.graph, {**model.annotations.modes, **asked_modes}, appending)
        self.open_float_model: Callable[[], Workload] | None = None  # if the job itself quantised the model
        self._tools: dict[object, Any] = {}

    def open(self, tool: Callable[[Workload], T], timeout: float = STEP_SECONDS) -> T:
        if tool not in self._tools:
            self._tools[tool] = tool(self)
        return cast(T, self._tools[tool])

    def _versions(self) -> dict[str, str]:
        device, options = self.target.device, self.options
        statuses = {status.name: status for status in backend_statuses(device)}
        wanted = [*options.backends, *(spec.backend_name for spec in self.specs)]
        for name in [*wanted, *(name for names in options.excludes.values() for name in names)]:
            if name not in statuses:
                raise BadInputError(f"there is no backend {name!r}; choose from {', '.join(statuses)}")
        for name in wanted:
            if statuses[name].version is None:
                raise BadInputError(f"backend {name!r} cannot run on {device.model}: {statuses[name].unavailable}")
        return {name: status.version for name, status in statuses.items() if status.version is not None}

    @cached_property
    def structure(self) -> str:
        return structure_digest(self.graph)

    @cached_property
    def engine(self) -> Engine:
        return open_tuning_engine(self.target)

    @cached_property
    def _meter(self) -> NoiseMeter | None:
        """An accelerator can say for itself when it was shared."""
        if not isinstance(self.engine, CpuEngine):
            return None
        return NoiseMeter(self.target.threads, Gauges(self.engine, self.target).read if "c" in self.versions else None)

    def timed(self, take: Callable[[Callable[[], None]], Sequence[Timing]]) -> list[Timing]:
        """Retakes what other work spoils. `take` is given a function to call between its samples."""
        if not (meter := self._meter):
            return undisturbed(self.engine, lambda: take(lambda: None))

        def gauged() -> list[Timing]:
            start = time.time()
            timings = take(meter.listen)
            gauge_us = meter.gauge_us(start)
            return [replace(timing, gauge_us=gauge_us) for timing in timings]

        return undisturbed(meter, gauged)

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.model, self.graph, self.target, self.options.tolerance, self._open_fallback)

    @cached_property
    def values(self) -> ReferenceValues:
        return self.values_for(self.reference.sample, "values")

    def values_for(self, sample: Mapping[str, Array], name: str) -> ReferenceValues:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return ReferenceValues(self.graph, sample, self.folder / name)

    def _open_fallback(self, optimize: bool) -> HostStep:
        kernel = with_reference_noise(self.compile(self.baseline(FALLBACK), {"optimize": optimize}))
        constants = [self.constants[name] for name in kernel.constants]
        return cast(HostStep, get_backend(FALLBACK).load(kernel, constants, self.target, self.engine))

    def baseline(self, backend: str) -> Implementation:
        key = cost_key(self.structure, (), backend, self.versions[backend], self.target, whole=True)
        return Implementation("baseline", backend, f"{backend}.model", tuple(range(len(self.graph.nodes))), (), key)

    def conversion(self, tensor: str, source: Any, target: Any) -> Implementation:
        structure = structure_digest(conversion_region(self.graph, tensor, source, target)[0])
        key = cost_key(structure, (source, target), self.generator, self.versions[self.generator], self.target)
        return Implementation("conversion", self.generator, "convert", (), (source, target), key, tensor)

    def region(self, implementation: Implementation) -> tuple[Graph, Layouts]:
        if implementation.kind == "baseline":
            return self.graph, {}
        if implementation.kind == "conversion":
            return conversion_region(self.graph, implementation.tensor, *implementation.layouts)
        region = self.graph.extract(implementation.nodes)
        orders = zip(region.inputs + region.outputs, implementation.layouts, strict=True)
        layouts = {name: order for name, order in orders if order}
        reads_sizes = implementation.backend == self.generator or plans_each_size(get_backend(implementation.backend))
        return (region if reads_sizes else with_sizes_as_inputs(region)), layouts

    def schedule_space(self, implementation: Implementation) -> ScheduleSpace:
        if implementation.kind == "baseline":
            return ScheduleSpace()
        return self._schedule_space(implementation.backend, *self.region(implementation))

    def _schedule_space(self, name: str, region: Graph, layouts: Layouts) -> ScheduleSpace:
        backend = get_backend(name)
        space = backend.schedules(region, layouts, self.target)
        if not isinstance(backend, WeightPacker) or (packing := required_packing(self.packings, region, True)) is None:
            return space
        schedules = {schedule_text(new): new for old in space.schedules for new in [backend.repacked(old, packing)]}
        return ScheduleSpace(tuple(schedules.values()), space.family and space.family + schedule_text(packing))

    def compile(self, implementation: Implementation, schedule: Schedule | None) -> Kernel:
        if implementation.kind != "baseline":
            return self.compile_region(implementation.backend, *self.region(implementation), schedule)
        backend = get_backend(implementation.backend)
        if not isinstance(backend, Runtime):
            raise UnsupportedError(f"{backend.name} cannot run a whole model")
        return backend.compile_model(self.model.for_runtimes, self.graph, schedule or {}, self.target)

    def compile_region(self, name: str, region: Graph, layouts: Layouts, schedule: Schedule | None) -> Kernel:
        if schedule is None:
            schedule = self._schedule_space(name, region, layouts).schedules[0]
        return get_backend(name).compile(region, layouts, schedule, self.target)
