"""Compiles, checks and times one proposal. A kernel's time counts only after its output has matched the reference."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from intarsia.backends.protocol import DeviceStep, Kernel, Schedule, ScheduleSpace
from intarsia.backends.registry import get_backend
from intarsia.errors import BadInputError, IntarsiaError, UnsupportedError
from intarsia.graph.ir import Graph
from intarsia.graph.mapped import release_pages
from intarsia.graph.structure import digest
from intarsia.jobs import Measurement, Outcome
from intarsia.layout.order import Layouts, order_name
from intarsia.measure.compare import Difference, worst_difference
from intarsia.measure.reference import ReferenceValues
from intarsia.measure.timing import Timing, time_kernels
from intarsia.measure.work import boundary_types, flops_of, multiplies_of, shapes_of
from intarsia.runtime.executor import Executor, load_steps
from intarsia.tuning.assembly import single_step
from intarsia.tuning.records import DISTURBED, Proposal, schedule_text
from intarsia.tuning.subject import Subject

_LOADED_WEIGHT_BYTES = 1 << 27  # of rival schedules, at one time
_LONGEST_LABEL = 12


def schedule_space(subject: Subject, proposal: Proposal) -> ScheduleSpace:
    if proposal.kind == "baseline":
        return ScheduleSpace()
    return get_backend(proposal.backend).schedules(*subject.region(proposal), subject.target)


def compile_all(subject: Subject, work: Sequence[tuple[Proposal, Schedule | None]]) -> list[Kernel | IntarsiaError]:
    def compile_one(item: tuple[Proposal, Schedule | None]) -> Kernel | IntarsiaError:
        try:
            return subject.compile(*item)
        except IntarsiaError as error:
            return error

    with ThreadPoolExecutor(subject.job.device.cores) as pool:
        return list(pool.map(compile_one, work))


def family_of(subject: Subject, proposal: Proposal) -> str:
    """Names the regions that do the same main work in the same way, whatever their sizes and epilogues."""
    region, target = subject.region(proposal)[0], subject.target
    nodes = [node for node in region.nodes if multiplies_of(region, node)] or region.nodes
    work = [[node.kind, node.attr("kernel_shape"), node.attr("strides"), node.attr("group", 1) > 1] for node in nodes]
    backend = [proposal.backend, subject.versions[proposal.backend], target.threads, target.precision]
    return digest([work, proposal.layouts[:1], proposal.layouts[-1:], backend])[:16]


def describe(
    subject: Subject,
    proposal: Proposal,
    schedule: Schedule,
    outcome: Outcome,
    detail: str = "",
    timing: Timing | None = None,
) -> Measurement:
    region, layouts = subject.region(proposal)
    ops = [node.op for node in region.nodes]
    boundary = boundary_types(region)

    def types(names: Sequence[str]) -> str:
        return ", ".join(f"{region.types[n]}" + (f" {order_name(layouts[n])}" if n in layouts else "") for n in names)

    return Measurement(
        key=proposal.key,
        schedule=schedule_text(schedule),
        outcome=outcome,
        cost_us=timing.median_us if timing else None,
        spread_us=timing.spread_us if timing else None,
        samples=timing.samples if timing else 0,
        detail=DISTURBED if timing and timing.disturbed else detail,
        tolerance=subject.answers.tolerance,
        backend=proposal.backend,
        backend_version=subject.versions[proposal.backend],
        ops="+".join(ops) if len(ops) <= _LONGEST_LABEL else f"{'+'.join(ops[:3])}+...({len(ops)} nodes)",
        signature=f"{types(region.inputs)} -> {types(region.outputs)}",
        family=family_of(subject, proposal),
        shapes=shapes_of(region),
        flops=flops_of(region),
        traffic_bytes=sum(item.nbytes for item in boundary),
        device_fingerprint=subject.target.device.fingerprint,
        threads=subject.target.threads,
        precision=subject.target.precision,
    )


@dataclass(frozen=True)
class Trial:
    """A proposal with its operands, in its own layouts, and the results that it must give."""

    subject: Subject
    proposal: Proposal
    region: Graph
    layouts: Layouts
    inputs: list[Any]
    expected: Mapping[str, Any]

    @staticmethod
    def of(subject: Subject, proposal: Proposal, values: ReferenceValues) -> Trial:
        region, layouts = subject.region(proposal)
        if proposal.kind == "baseline":
            sample, expected = subject.answers.cases[0]
            return Trial(subject, proposal, region, layouts, [sample[name] for name in region.inputs], expected)

        def arranged(name: str, value: Any) -> Any:
            return np.ascontiguousarray(value.transpose(layouts[name])) if name in layouts else value

        inputs = [arranged(name, values.operand(proposal.tensor or name)) for name in region.inputs]
        results = {name: arranged(name, values[proposal.tensor or name]) for name in region.outputs}
        return Trial(subject, proposal, region, layouts, inputs, results)

    def load(self, kernel: Kernel) -> tuple[Executor, Difference, bool]:
        """Load and run it once. The last result says whether it works in the device's memory."""
        subject = self.subject
        route = single_step(self.region, self.proposal.backend, kernel, self.layouts)
        loaded = load_steps(route, subject.constants, subject.target, subject.engine)
        executor = Executor(route, loaded, subject.constants, subject.engine)
        try:
            found = self._compare(dict(zip(self.region.outputs, executor.run(self.inputs), strict=True)))
        except BadInputError as error:
            found = Difference(math.inf, str(error))
        return executor, found, isinstance(loaded[0], DeviceStep)

    def _compare(self, results: Mapping[str, Any]) -> Difference:
        if self.proposal.kind == "baseline":
            return self.subject.answers.compare(results, self.expected)
        if any(node.random for node in self.region.nodes):
            fits = all(not t.static or results[n].shape == t.dims for n in results for t in [self.region.types[n]])
            return Difference(0) if fits else Difference(math.inf, "a random result has the wrong shape")
        return worst_difference(results, self.expected)

    def stopwatch(self, executor: Executor, on_device: bool) -> Callable[[], float]:
        sample = partial(executor.sample, self.inputs, self.subject.weight_bytes)
        if on_device or self.subject.target.device.kind == "cpu" or self.proposal.kind == "baseline":
            return sample
        copies = self._copy_time()
        return lambda: sample() + copies

    def _copy_time(self) -> float:
        """What a step on the host pays to fetch its operands from an accelerator and send its results back."""
        engine, types = self.subject.engine, self.region.types
        operands, results = (
            [engine.allocate(types[name].nbytes).view(0, types[name]) for name in side if types[name].static]
            for side in (self.region.inputs, self.region.outputs)
        )
        arrays = [np.zeros(view.shape, view.dtype) for view in results]

        def copy() -> float:
            start = time.perf_counter()
            for view, array in zip(results, arrays, strict=True):
                engine.write(view, array)
            for view in operands:
                engine.read(view)
            return (time.perf_counter() - start) * 1e6

        return time_kernels([copy])[0].median_us


def measure(
    subject: Subject, proposal: Proposal, schedules: Sequence[Schedule], kernels: Sequence[Kernel | IntarsiaError]
) -> list[Measurement]:
    trial = Trial.of(subject, proposal, subject.values)
    weights = sum(value.nbytes for value in trial.region.constants.values())
    together = max(1, _LOADED_WEIGHT_BYTES // max(weights, 1))
    work = list(zip(schedules, kernels, strict=True))
    rows = [
        row
        for start in range(0, len(work), together)
        for row in _measure_together(trial, work[start : start + together])
    ]
    release_pages()
    return rows


def _measure_together(trial: Trial, work: Sequence[tuple[Schedule, Kernel | IntarsiaError]]) -> list[Measurement]:
    subject, proposal = trial.subject, trial.proposal
    rows, passed, stopwatches = [], [], []
    for schedule, kernel in work:
        try:
            if isinstance(kernel, IntarsiaError):
                raise kernel
            executor, found, on_device = trial.load(kernel)
        except IntarsiaError as error:
            rows.append(describe(subject, proposal, schedule, outcome_of(error), str(error)))
            continue
        if found.error <= subject.answers.tolerance:
            passed.append(schedule)
            stopwatches.append(trial.stopwatch(executor, on_device))
        else:
            rows.append(describe(subject, proposal, schedule, Outcome.WRONG, found.detail))
    timings = subject.timed(partial(time_kernels, stopwatches)) if stopwatches else []
    return rows + [describe(subject, proposal, s, Outcome.OK, timing=t) for s, t in zip(passed, timings, strict=True)]


def outcome_of(error: IntarsiaError) -> Outcome:
    return Outcome.UNSUPPORTED if isinstance(error, UnsupportedError) else Outcome.CRASHED
