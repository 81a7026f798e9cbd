"""Checks whole plans end to end, times them, and finds the partition at fault in one that fails."""

from __future__ import annotations

import ctypes
import gc
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from intarsia.backends.onnxruntime import with_reference_noise
from intarsia.backends.protocol import Runtime, Schedule
from intarsia.backends.registry import FALLBACK, get_backend
from intarsia.errors import BadInputError, IntarsiaError
from intarsia.graph.mapped import release_pages
from intarsia.graph.types import ValueType
from intarsia.jobs import Measurement, Outcome
from intarsia.layout.order import Order, inverse, laid_out
from intarsia.measure.timing import Timing, race
from intarsia.runtime.engine import Accelerator
from intarsia.runtime.plan import Plan
from intarsia.runtime.streams import assign_streams
from intarsia.tuning.building import PlanBuilder
from intarsia.tuning.catalog import is_runtime
from intarsia.tuning.kernel_bench import KernelBench, Trial, time_copies
from intarsia.tuning.records import Partition, Partitioning
from intarsia.tuning.workload import Workload

_PROFILE_RUNS = 5
_SETTLE_SECONDS = 0.05  # for a runtime's idle threads to stop spinning

Entrant = Partitioning | str  # a plan, or the name of a runtime that runs the model alone


@dataclass(frozen=True)
class Check:
    error: float
    passed: bool
    detail: str
    in_plan_us: dict[str, float] = field(default_factory=dict)  # by key
    has_branches: bool = False  # that the device could run side by side
    compared: bool = True  # False if there was no value to compare


@dataclass(frozen=True)
class PlanTiming:
    timing: Timing
    in_plan_us: dict[str, float]  # by key
    copies_us: float | None = None  # what host arrays would add, if it was timed on device arrays


class LoadedPlan:
    """Loaded and called as a saved plan would be."""

    def __init__(self, workload: Workload, partitioning: Partitioning, reference_noise: bool = False) -> None:
        builder, self._names = workload.open(PlanBuilder), workload.graph.inputs
        built = builder.build(partitioning)
        if reference_noise:
            steps = tuple(replace(step, kernel=with_reference_noise(step.kernel)) for step in built.program.steps)
            built = replace(built, program=replace(built.program, steps=steps))
        manifest = builder.manifest(partitioning, built.program)
        # A band's kernels take any sizes in its ranges, and a sample's product of sizes may lie beyond the band.
        variants = tuple(replace(each, guard=replace(each.guard, headroom=0)) for each in manifest.variants)
        self._plan = Plan(replace(manifest, variants=variants), fall_back=False)
        release_pages()
        self._keys, self._uses = built.keys, Counter(step.key for step in partitioning.steps)
        orders, sample = workload.boundary.by_name(partitioning.orders), workload.reference.sample
        self._feeds = {name: laid_out(sample[name], orders.get(name)) for name in self._names}
        self._engine, self._orders = workload.engine, orders
        self.has_branches = isinstance(workload.engine, Accelerator) and assign_streams(built.program.steps).branched
        self.profiles: list[list[float]] = []

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        return list(self._plan.run(dict(zip(self._names, inputs, strict=True))).values())

    def runner(self) -> Callable[[], object]:
        """On an accelerator, the inputs and outputs stay there. Copies would hide the differences between plans."""
        if not isinstance(self._engine, Accelerator):
            return partial(self._plan.run, self._feeds)
        feeds = {name: self._on_device(array, self._orders.get(name)) for name, array in self._feeds.items()}

        def run() -> object:
            outputs = self._plan.run(feeds)
            self._plan.synchronize()
            return outputs

        return run

    def _on_device(self, array: Any, order: Order | None) -> Any:
        if array.dtype == object:
            return array
        moved = self._engine.clone(array.transpose(order) if order else array, True)
        return moved.transpose(inverse(order)) if order else moved

    def copies_us(self) -> float | None:
        """The time to send the inputs to an accelerator and fetch the outputs."""
        if not isinstance(self._engine, Accelerator):
            return None
        sides = self._feeds.values(), self._plan.run(self._feeds).values()
        sent, fetched = (
            [ValueType.of(x) for x in side if isinstance(x, np.ndarray) and x.dtype != object] for side in sides
        )
        return time_copies(self._engine, sent, fetched)

    def profile(self) -> None:
        self.profiles.append(self._plan.step_times(self._feeds))

    def in_plan_us(self) -> dict[str, float]:
        """The mean over a key's steps of their median times. A Concat written in place takes none."""
        if not self.profiles:
            return {}
        costs = dict.fromkeys(self._uses, 0.0)
        for key, median in zip(self._keys, np.median(self.profiles, axis=0), strict=True):
            costs[key] += float(median) / self._uses[key]
        return costs


def runtime_alone(work: Workload, name: str, schedule: Schedule) -> Callable[[], object]:
    kernel = work.compile(work.baseline(name), schedule)
    constants = [work.constants[constant] for constant in kernel.constants]
    feeds = {tensor: work.reference.sample[tensor] for tensor in work.graph.inputs}
    runner = cast(Runtime, get_backend(name)).plain_call(kernel, constants, work.target, feeds)
    release_pages()
    return runner


class PlanBench:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload

    def check(self, partitioning: Partitioning, profile: bool = False) -> Check:
        _free_memory()
        reference, nodes = self._workload.reference, self._workload.graph.nodes
        plan = LoadedPlan(self._workload, partitioning, reference_noise=True)
        drawers = {part.backend for part in partitioning.partitions for index in part.nodes if nodes[index].random}
        try:
            found = reference.check(plan.run, same_noise=drawers <= {FALLBACK})
        except BadInputError as error:
            return Check(math.inf, False, str(error))
        for _ in range(_PROFILE_RUNS * profile):
            plan.profile()
        passed = found.error <= reference.tolerance
        return Check(found.error, passed, found.detail, plan.in_plan_us(), plan.has_branches, found.compared)

    def time(self, entrants: Sequence[Entrant]) -> list[PlanTiming]:
        _free_memory()
        plans = {n: LoadedPlan(self._workload, each) for n, each in enumerate(entrants) if not isinstance(each, str)}
        runners = [
            runtime_alone(self._workload, each, {}) if isinstance(each, str) else plans[n].runner()
            for n, each in enumerate(entrants)
        ]

        spinning = any(
            isinstance(each, str) or any(is_runtime(part.backend) for part in each.partitions) for each in entrants
        )

        def take(between: Callable[[], None]) -> list[Timing]:
            def after_turn(number: int) -> None:
                if number in plans:
                    plans[number].profile()
                entrant = entrants[number]
                if isinstance(entrant, str) or entrant.baseline:
                    time.sleep(_SETTLE_SECONDS)
                between()

            for plan in plans.values():
                plan.profiles.clear()
            return race(runners, after_turn, spinning)

        timings = enumerate(self._workload.timed(take))
        return [
            PlanTiming(timing, plans[n].in_plan_us(), plans[n].copies_us()) if n in plans else PlanTiming(timing, {})
            for n, timing in timings
        ]

    def blame(self, partitioning: Partitioning) -> list[Measurement]:
        """Run each partition alone on this model's own values. If none is wrong alone, the least accurate is blamed."""
        work, bench = self._workload, self._workload.open(KernelBench)
        errors: list[tuple[float, str, Partition]] = []
        for sample in work.reference.samples:
            values = work.values_for(sample, "blame")
            values.ensure(bench.tensors_of([part.implementation for part in partitioning.partitions]))
            for part in partitioning.partitions:
                try:
                    trial = Trial.of(work, part.implementation, values)
                    found = trial.load(work.compile(part.implementation, part.schedule))[1]
                    errors.append((found.error, found.detail, part))
                except IntarsiaError as error:
                    errors.append((math.inf, str(error), part))
        errors.sort(key=lambda item: -item[0])
        return [
            bench.describe(part.implementation, schedule, Outcome.WRONG, f"the plan was wrong, and here {detail}")
            for _, detail, part in [item for item in errors if item[0] > work.reference.tolerance] or errors[:1]
            for schedule in [part.schedule or {}, *bench.schedule_space(part.implementation).schedules]
        ]


def _free_memory() -> None:
    """Whole plans are the peak of a job's memory, and glibc would keep what earlier work freed."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
