"""Compiles, checks and times one implementation. A kernel's time counts only after it has matched the reference."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from intarsia.backends.onnxruntime import with_reference_noise
from intarsia.backends.protocol import Schedule, ScheduleSpace
from intarsia.backends.registry import FALLBACK
from intarsia.errors import BadInputError, IntarsiaError, UnsupportedError
from intarsia.graph.ir import Graph
from intarsia.graph.mapped import release_pages
from intarsia.graph.ort_session import RuntimeRefusalError
from intarsia.graph.types import ValueType
from intarsia.jobs import Measurement, Outcome
from intarsia.kernels.version import generator_digest
from intarsia.layout.order import Layouts, inverse, order_name
from intarsia.measure.compare import NOT_COMPARED, Difference, worst_difference
from intarsia.measure.features import VERSION, family_of, features_of
from intarsia.measure.quantised import QuantisationNoise, noisy_outputs
from intarsia.measure.timing import Timing, time_kernels
from intarsia.measure.values import ReferenceValues
from intarsia.measure.work import boundary_types, flops_of, shapes_of
from intarsia.runtime.engine import Engine
from intarsia.runtime.executor import Executor, load_steps
from intarsia.runtime.kernel import DeviceStep, Kernel
from intarsia.tuning.assembly import single_step
from intarsia.tuning.records import DISTURBED, Implementation, schedule_text
from intarsia.tuning.revalidation import KernelDigests
from intarsia.tuning.workload import Workload

_LOADED_WEIGHT_BYTES = 1 << 27  # of rival schedules, at one time
_LONGEST_LABEL = 12


class KernelBench:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._compiled: dict[tuple[Implementation, str], Kernel | IntarsiaError] = {}
        self._spaces: dict[str, ScheduleSpace] = {}
        self._digests: dict[str, KernelDigests] = {}

    def tensors_of(self, items: Sequence[Implementation]) -> list[str]:
        """Those whose reference values they need."""
        regions = (self._workload.region(item)[0] for item in items if item.kind == "partition")
        sides = (region.inputs + region.outputs for region in regions)
        return list(dict.fromkeys([*(item.tensor for item in items if item.tensor), *(n for s in sides for n in s)]))

    def prepare(self, tensors: Sequence[str]) -> bool:
        """Do whatever slow work a new child needs before it measures. False if the tensors' values cannot be had."""
        values = self._workload.values
        try:
            values.ensure(tensors)
        except RuntimeRefusalError:
            return False
        return True

    def schedule_space(self, item: Implementation) -> ScheduleSpace:
        if item.key not in self._spaces:
            self._spaces[item.key] = self._workload.schedule_space(item)
        return self._spaces[item.key]

    def digests(self, item: Implementation) -> KernelDigests:
        if item.key not in self._digests:
            self._digests[item.key] = KernelDigests(item.backend, *self._workload.region(item), self._workload.target)
        return self._digests[item.key]

    def schedule_families(self, items: Sequence[Implementation]) -> list[str]:
        """Only the generator is asked, since a library may crash while it answers."""
        families = [""] * len(items)
        for place, item in enumerate(items):
            with suppress(UnsupportedError):  # which is recorded when it is measured
                families[place] = self.schedule_space(item).family if item.backend == self._workload.generator else ""
        return families

    def compile_ahead(self, work: Sequence[tuple[Implementation, Schedule]]) -> None:
        """Compile on all cores now, so that no compiler runs while anything is timed."""

        def compile_one(pair: tuple[Implementation, Schedule]) -> None:
            name = pair[0], schedule_text(pair[1])
            try:
                self._compiled[name] = self._compiled.get(name) or self._workload.compile(*pair)
            except IntarsiaError as error:
                self._compiled[name] = error

        with ThreadPoolExecutor(self._workload.target.device.cores) as pool:
            list(pool.map(compile_one, work))

    def measure(self, item: Implementation, schedules: Sequence[Schedule]) -> list[Measurement]:
        self.compile_ahead([(item, schedule) for schedule in schedules])
        work = [(schedule, self._compiled.pop((item, schedule_text(schedule)))) for schedule in schedules]
        trial = Trial.of(self._workload, item, self._workload.values)
        weights = sum(value.nbytes for value in trial.region.constants.values())
        size = max(1, _LOADED_WEIGHT_BYTES // max(weights, 1))
        rows = [row for at in range(0, len(work), size) for row in self._measure_together(trial, work[at : at + size])]
        release_pages()
        return rows

    def _measure_together(
        self, trial: Trial, work: Sequence[tuple[Schedule, Kernel | IntarsiaError]]
    ) -> list[Measurement]:
        describe = partial(self.describe, trial.implementation)
        rows, passed, stopwatches = [], [], []
        for schedule, kernel in work:
            try:
                if isinstance(kernel, IntarsiaError):
                    raise kernel
                executor, found, on_device = trial.load(kernel)
            except IntarsiaError as error:
                rows.append(describe(schedule, outcome_of(error), str(error)))
                continue
            if found.error <= self._workload.reference.tolerance:
                passed.append(partial(describe, schedule, emitted=kernel.settings.get("code", "")))
                stopwatches.append(trial.stopwatch(executor, on_device))
            else:
                rows.append(describe(schedule, Outcome.WRONG, found.detail))
        timings = self._workload.timed(partial(time_kernels, stopwatches)) if stopwatches else []
        return rows + [row(Outcome.OK, timing=timing) for row, timing in zip(passed, timings, strict=True)]

    def describe(
        self,
        item: Implementation,
        schedule: Schedule,
        outcome: Outcome,
        detail: str = "",
        timing: Timing | None = None,
        emitted: str = "",
    ) -> Measurement:
        work, target = self._workload, self._workload.target
        region, layouts = work.region(item)
        features = {"version": VERSION, "baseline": 1.0} if item.kind == "baseline" else features_of(region, layouts)
        if timing and schedule in (offered := self.schedule_space(item).schedules):
            features["place"] = offered.index(schedule)  # a backend lists the most promising first
        if timing and timing.gauge_us:
            features["gauge_us"] = timing.gauge_us
        ops = [node.op for node in region.nodes]
        generated = item.backend == work.generator
        lasting = outcome in (Outcome.OK, Outcome.UNSUPPORTED, Outcome.WRONG)  # else emitting may be what failed

        def types(names: Sequence[str]) -> str:
            return ", ".join(f"{region.types[n]}{f' {order_name(layouts[n])}' if n in layouts else ''}" for n in names)

        return Measurement(
            key=item.key,
            schedule=schedule_text(schedule),
            outcome=outcome,
            cost_us=timing.median_us if timing else None,
            spread_us=timing.spread_us if timing else None,
            samples=timing.samples if timing else 0,
            detail=DISTURBED if timing and timing.disturbed else detail,
            tolerance=work.reference.tolerance,
            backend=item.backend,
            backend_version=work.versions[item.backend],
            ops="+".join(ops) if len(ops) <= _LONGEST_LABEL else f"{'+'.join(ops[:3])}+...({len(ops)} nodes)",
            signature=f"{types(region.inputs)} -> {types(region.outputs)}",
            family=family_of(features),
            features=features,
            shapes=shapes_of(region),
            flops=flops_of(region),
            traffic_bytes=sum(each.nbytes for each in boundary_types(region)),
            generator_digest=generator_digest() if generated else "",
            code_digest=self.digests(item).of(schedule, emitted) if generated and lasting else "",
            device_fingerprint=target.device.fingerprint,
            threads=target.threads,
            precision=target.precision,
        )


@dataclass(frozen=True)
class Trial:
    """An implementation with its operands, in its own layouts, and the results that it must give."""

    workload: Workload
    implementation: Implementation
    region: Graph
    layouts: Layouts
    inputs: list[Any]
    expected: Mapping[str, Any]

    @staticmethod
    def of(workload: Workload, item: Implementation, values: ReferenceValues) -> Trial:
        region, layouts = workload.region(item)
        if item.kind == "baseline":
            return Trial(workload, item, region, layouts, [workload.reference.sample[n] for n in region.inputs], {})

        def arranged(name: str, value: Any) -> Any:
            return np.ascontiguousarray(value.transpose(layouts[name])) if name in layouts else value

        inputs = [arranged(name, values.operand(item.tensor or name)) for name in region.inputs]
        results = {name: arranged(name, values[item.tensor or name]) for name in region.outputs}
        return Trial(workload, item, region, layouts, inputs, results)

    def load(self, kernel: Kernel) -> tuple[Executor, Difference, bool]:
        """Load and run it. The last result says whether it works in the device's memory."""
        work = self.workload
        program = single_step(self.region, self.implementation.backend, with_reference_noise(kernel), self.layouts)
        loaded = load_steps(program, work.constants, work.target, work.engine)
        executor = Executor(program, loaded, work.constants, work.engine)
        try:
            found = self._difference(executor)
        except BadInputError as error:
            found = Difference(math.inf, str(error))
        return executor, found, isinstance(loaded[0], DeviceStep)

    def _difference(self, executor: Executor) -> Difference:
        """Scaled so that the limit is the reference's `tolerance`, whatever this region's own is."""
        reference, region = self.workload.reference, self.region
        same_noise = self.implementation.backend == FALLBACK and reference.shares_noise
        if self.implementation.kind == "baseline":
            return reference.check(executor.run, same_noise)
        results = dict(zip(region.outputs, executor.run(self.inputs), strict=True))
        if not same_noise and any(node.random for node in region.nodes):
            fits = all(not t.static or results[n].shape == t.dims for n in results for t in [region.types[n]])
            return NOT_COMPARED if fits else Difference(math.inf, "a random result has the wrong shape")
        found, limit = worst_difference(results, self.expected), reference.float_tolerance
        if found.error > limit and (noise := self._noise):
            found, limit = noise.compare([self._row_major(results)], region.outputs), noise.tolerance
        return replace(found, error=found.error / limit * reference.tolerance)

    @cached_property
    def _noise(self) -> QuantisationNoise | None:
        """None unless the region itself rounds activations. Sums of integers that it was given must be exact."""
        if not noisy_outputs(self.region):
            return None
        case = self._row_major(dict(zip(self.region.inputs, self.inputs, strict=True))), self._row_major(self.expected)
        return QuantisationNoise(self.region, [case], self.workload.reference.float_tolerance)

    def _row_major(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {n: v.transpose(inverse(self.layouts[n])) if n in self.layouts else v for n, v in tensors.items()}

    def stopwatch(self, executor: Executor, on_device: bool) -> Callable[[], float]:
        weight_bytes = sum(value.nbytes for value in self.workload.graph.constants.values())
        sample = partial(executor.sample, self.inputs, weight_bytes)
        if on_device or self.workload.target.device.kind == "cpu" or self.implementation.kind == "baseline":
            return sample
        copies = self._copy_time()
        return lambda: sample() + copies

    def _copy_time(self) -> float:
        """What a step on the host pays to fetch its operands from an accelerator and send its results back."""
        types = self.region.types
        operands, results = (
            [types[n] for n in side if types[n].static] for side in (self.region.inputs, self.region.outputs)
        )
        return time_copies(self.workload.engine, results, operands)


def time_copies(engine: Engine, sent: Sequence[ValueType], fetched: Sequence[ValueType]) -> float:
    """Between ordinary host arrays and the engine's memory, in microseconds."""
    targets, sources = ([engine.allocate(each.nbytes).view(0, each) for each in side] for side in (sent, fetched))
    arrays = [np.ones(view.shape, view.dtype) for view in targets]

    def copy() -> float:
        start = time.perf_counter()
        for view, array in zip(targets, arrays, strict=True):
            engine.write(view, array)
        for view in sources:
            engine.read(view)
        return (time.perf_counter() - start) * 1e6

    return time_kernels([copy])[0].median_us


def outcome_of(error: IntarsiaError) -> Outcome:
    return Outcome.UNSUPPORTED if isinstance(error, UnsupportedError) else Outcome.CRASHED
