"""Judges whole plans: whether each is right, which of two is faster, and whether the best beats the runtimes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from intarsia.errors import IntarsiaError
from intarsia.measure.timing import Timing
from intarsia.tuning.plan_bench import Check, Entrant, PlanBench, PlanTiming
from intarsia.tuning.planner import Planner
from intarsia.tuning.records import Costs, Partition, Partitioning, at_best_schedule
from intarsia.tuning.workload import WorkloadHost

_CLEAR_GAIN = 0.97  # a challenger must be this much faster, so that noise does not choose it


@dataclass(frozen=True)
class RaceResult:
    winner: Partitioning
    timing: Timing
    in_plan_us: dict[str, float]
    baselines: dict[str, Timing | None]  # None if it is wrong, or fails
    copies_us: float | None = None


class Judge:
    def __init__(self, workload: WorkloadHost, say: Callable[[str], None]) -> None:
        self._workload, self._say = workload, say
        self.notes: list[str] = []
        self.eligible_baselines: list[Partitioning] = []  # those that may become the plan
        self._baselines: dict[str, bool] = {}  # whether each is right
        self._checked: list[tuple[Partitioning, Check]] = []

    def check(self, plan: Partitioning, profile: bool = False) -> Check:
        for earlier, check in self._checked:
            if earlier == plan:
                return check
        try:
            check = self._workload.open(PlanBench).check(plan, profile)
        except IntarsiaError as error:
            check = Check(math.inf, False, str(error))
        self._checked.append((plan, check))
        return check

    def check_baselines(self, costs: Costs) -> None:
        for baseline, objection in self._workload.open(Planner).baselines():
            name, whole = baseline.backend, at_best_schedule(baseline, costs)
            self._say(f"checking {name} on the whole model")
            check = self.check(Partitioning((whole,))) if whole else Check(math.inf, False, costs[baseline.key].detail)
            self._baselines[name] = check.passed
            if not (whole and check.passed):
                self.notes.append(f"{name} failed: {check.detail}.")
            elif objection:
                self.notes.append(f"{name} could not be the plan: {objection}.")
            else:
                self.eligible_baselines.append(Partitioning((whole,)))

    def duel(self, holder: Partitioning, challenger: Partitioning) -> Partitioning:
        """One of them is known to be right. Only two race at a time, since each holds its own copy of the weights."""
        right = [plan for plan in (holder, challenger) if self.check(plan).passed]
        if len(right) < 2:
            return right[0]
        first, second = (timed.timing.median_us if timed else math.inf for timed in self._time(right))
        return challenger if second < first * _CLEAR_GAIN else holder

    def race(self, own: Partitioning | None, budget_exhausted: bool) -> RaceResult:
        """A plan is timed through its public call, and each baseline as its own users call it."""
        if own is None and not self.eligible_baselines:
            own = self._last_resort()
        right = [name for name, passed in self._baselines.items() if passed]
        self._say("racing the plan against the baselines" if right else "timing the plan")
        plans = [own] if own else []
        timed, baselines = self._race(plans, right)
        best = min(self.eligible_baselines, key=lambda plan: _median(baselines[str(plan.baseline)]), default=None)
        if best and not (timed and timed[0][1].timing.median_us <= _median(baselines[str(best.baseline)])):
            # As a plan, the runtime pays for our checks of its inputs, so it has yet to win.
            timed, again = self._race([*plans, best], [str(best.baseline)])
            baselines |= again
        if not timed:
            raise IntarsiaError("every plan crashed while it was being timed; see the worker's log")
        winner, result = min(timed, key=lambda pair: pair[1].timing.median_us)
        if winner is best:
            self._explain_loss(
                str(best.baseline), [each.timing for plan, each in timed if plan is own], budget_exhausted
            )
            if not (whole := best.partitions[0]).measured:
                winner = Partitioning((replace(whole, cost_us=result.timing.median_us, measured=True),))
                self._checked.append((winner, self.check(best)))
        eligible = {plan.baseline for plan in self.eligible_baselines}
        for name, timing in baselines.items():
            if name not in eligible and (saving := result.timing.median_us - _median(timing)) > 0:
                self.notes.append(f"Passing over {name} costs {saving:.1f} us a run.")
        return RaceResult(
            winner, result.timing, result.in_plan_us, dict.fromkeys(self._baselines) | baselines, result.copies_us
        )

    def _explain_loss(self, runtime: str, ours: Sequence[Timing], budget_exhausted: bool) -> None:
        if ours:
            cause = f"No partitioned plan beat {runtime}"
        elif budget_exhausted:
            cause = f"The budget ended before a partitioned plan could be raced against {runtime}"
        else:
            cause = f"No partitioned plan was fit to race against {runtime}"
        self.notes.append(f"{cause}, so the plan runs the whole model in it.")
        self.notes += [f"The best partitioned plan took {timing.median_us:.1f} us." for timing in ours]

    def _last_resort(self) -> Partitioning:
        plan = Partitioning((Partition(self._workload.open(Planner).last_resort(), {"optimize": False}),))
        if not (check := self.check(plan)).passed:
            raise IntarsiaError(f"no plan matches the reference: {check.detail}; a larger --tolerance may admit one")
        self.notes.append("Nothing else was right, so the plan runs the model unoptimised in ONNX Runtime.")
        return plan

    def _race(
        self, plans: Sequence[Partitioning], runtimes: Sequence[str]
    ) -> tuple[list[tuple[Partitioning, PlanTiming]], dict[str, Timing | None]]:
        results = self._time([*plans, *runtimes])
        timed = [(plan, result) for plan, result in zip(plans, results, strict=False) if result]
        alone = zip(runtimes, results[len(plans) :], strict=True)
        return timed, {name: result.timing if result else None for name, result in alone}

    def _time(self, entrants: Sequence[Entrant]) -> list[PlanTiming | None]:
        """If the race itself fails, each entrant is timed alone, and one that fails again has no time."""
        try:
            return list(self._workload.open(PlanBench).time(entrants))
        except IntarsiaError as error:
            if len(entrants) == 1:
                return [None]
            self.notes.append(f"A race failed ({error}), so its plans were timed one by one.")
            return [result for entrant in entrants for result in self._time([entrant])]


def _median(timing: Timing | None) -> float:
    return timing.median_us if timing else math.inf
