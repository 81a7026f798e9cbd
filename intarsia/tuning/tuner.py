"""The tuning algorithm. Start at `Tuner.tune`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import BaseModel

from intarsia.errors import IntarsiaError
from intarsia.graph.structure import digest
from intarsia.jobs import Outcome, Progress, StageName
from intarsia.measure.retakes import waits_for_quiet
from intarsia.tuning.advice import advisor
from intarsia.tuning.building import PlanBuilder
from intarsia.tuning.cost_store import CostStore, usable_costs
from intarsia.tuning.first_covers import FirstCovers
from intarsia.tuning.judge import Judge
from intarsia.tuning.measuring import Measurer
from intarsia.tuning.other_precisions import OtherPrecisions
from intarsia.tuning.plan_bench import PlanBench
from intarsia.tuning.planner import Planner
from intarsia.tuning.records import (
    DISTURBED,
    Batch,
    Costs,
    Implementation,
    Partitioning,
    Round,
    Summary,
    Tuned,
    TunedBody,
    Verdict,
)
from intarsia.tuning.revalidation import revalidate
from intarsia.tuning.scheduler import InProcess, Scheduler
from intarsia.tuning.survey import survey
from intarsia.tuning.workload import WorkloadHost

_ROUNDS = (Round.FIRST_COVERS, Round.RIVALS, Round.GAPS, Round.GAPS, Round.GAPS, Round.GAPS)
_MOST_REPAIRS = 3
_HOPELESS = 2  # times a baseline's cost; such a plan is not worth building
_MOST_UNMEASURED_KEYS = 8  # with more, compiling them would overrun a budget, and a baseline is the safer bet
_PASSING_FAILURES = (Outcome.CRASHED, Outcome.HUNG, Outcome.OUT_OF_MEMORY)


class TunerState(BaseModel):
    """How far a tuner has come. One that is made from it carries on there."""

    summary: Summary | None = None
    rounds_left: list[Round] = list(_ROUNDS)
    awaited_keys: list[str] = []  # of the round that was handed out last
    merged: list[Implementation] = []  # spans of a runtime that have joined the candidates
    earlier_keys: list[str] = []  # what the job had measured before this tuner began
    best_us: float | None = None
    budget_exhausted: bool = False
    ready_to_race: bool = False


class Tuner:
    """`budget` is the reading of the scheduler's measuring time at which measuring stops."""

    def __init__(
        self,
        workload: WorkloadHost,
        store: CostStore,
        scheduler: Scheduler | None = None,
        state: TunerState | None = None,
        budget: float | None = None,
        label: str = "",
        bodies: Sequence[TunedBody] = (),
    ) -> None:
        self._bodies = bodies
        self._workload, self._store, self._scheduler = workload, store, scheduler or InProcess()
        self._state, self._budget, self._label = state or TunerState(), budget, label
        self._judge = Judge(workload, lambda message: self._say("race", message))

    def tune(self) -> Tuned:
        if self._state.summary is None:
            self._prepare()
            if repeated := self._repeat_earlier_verdict():
                return repeated
            self._enumerate()
        self._measure()
        self._judge.check_baselines(self.costs())
        covers = self._search()
        best = self._refine(covers) if covers else None
        return self._race(best)

    def measure_batch(self, batch: Batch) -> None:
        self._measurer().measure(batch)

    def costs(self) -> Costs:
        """All that a search may use."""
        return usable_costs(self._store, self._planner.search_keys(self._state.merged), self._summary.tolerance)

    def _prepare(self) -> None:
        self._say("prepare", "importing the model and running the reference")
        self._state.summary = survey(self._workload)
        self._state.earlier_keys = sorted(self._store.measured_keys())

    def _repeat_earlier_verdict(self) -> Tuned | None:
        """Rebuild the plan of an earlier job on the same structure, if there was one and its plan is right here too."""
        stored = self._store.verdict(self._own_verdict_key) or self._store.verdict(self._summary.verdict_key)
        if stored is None:
            return None
        verdict = Verdict.model_validate(stored)
        self._state.merged = verdict.merged
        if verdict.graph_id != self._store.graph_id:
            verdict = verdict.model_copy(update={"notes": []})  # they may name the other model's nodes and tensors
        self._say("race", "rebuilding the plan that won an earlier race")
        return self._tuned(verdict, measured=0, raced=False) if self._judge.check(verdict.winner).passed else None

    def _enumerate(self) -> None:
        """List every candidate. A backend's refusal is a cost like any other."""
        self._say("prepare", f"enumerating candidates for {self._summary.nodes} nodes")
        revalidate(self._store, self._planner.search_keys(self._state.merged), self._planner.unchanged_keys)
        self._store.record(self._planner.refusals(self.costs()))

    def _measure(self) -> None:
        """Each round's costs decide what the next one measures."""
        while batches := self._next_round():
            self._scheduler.measure(batches, self.measure_batch)
        if not self._state.ready_to_race:
            self._state.ready_to_race = True
            self._scheduler.checkpoint("race")

    def _search(self) -> list[Partitioning]:
        """The cheapest covers that are right end to end. If none is, a partition is ruled out, and we search again."""
        self._say("race", "checking and profiling whole plans")
        for _ in range(_MOST_REPAIRS + 1):
            covers = self._cheapest_covers({})
            right = [cover for cover in covers if self._judge.check(cover, profile=True).passed]
            if right or not covers:
                return right
            try:
                self._store.record(self._workload.open(PlanBench).blame(covers[0]))
            except IntarsiaError:
                break
        self._judge.notes.append(f"No partitioned plan was right: {self._judge.check(covers[0]).detail}.")
        return []

    def _refine(self, covers: list[Partitioning]) -> Partitioning:
        """Costs measured alone do not quite add up, so whole plans are compared, with what only a whole plan can do."""
        judge = self._judge
        in_plan_us = {key: cost for cover in covers for key, cost in judge.check(cover).in_plan_us.items()}
        corrected = [new for new in self._cheapest_covers(in_plan_us)[-1:] if not any(map(new.same_as, covers))]
        best = covers[0]
        for challenger in covers[1:] + corrected:
            best = judge.duel(best, challenger)
        for holder in (part.nodes for part in best.partitions if len(part.nodes) == 1):
            if own := [body for body in self._bodies if (body.place.node,) == holder]:
                best = judge.duel(best, replace(best, bodies=(*best.bodies, *own)))
        if in_place := self._workload.open(PlanBuilder).with_concats_in_place(best):
            best = judge.duel(in_place, best)
        if wide := self._workload.open(PlanBuilder).with_wide_products(best):
            best = judge.duel(best, wide)
        if early := self._workload.open(PlanBuilder).with_early_launches(best):
            best = judge.duel(best, early)
        return judge.duel(best, replace(best, side_by_side=True)) if judge.check(best).has_branches else best

    def _race(self, best: Partitioning | None) -> Tuned:
        """Time the plan against the runtimes alone, and store the verdict if a repeat would have nothing to add."""
        state, store, summary = self._state, self._store, self._summary
        race = self._judge.race(best, state.budget_exhausted)
        if race.baselines.get("openvino"):
            with suppress(IntarsiaError):  # the plan stands, whatever becomes of this comparison
                self._judge.notes += self._workload.open(OtherPrecisions).lower_default(race.timing.median_us)
        recorded = store.measured_keys().difference(state.earlier_keys)
        keys = {*self._planner.candidate_keys(state.merged), *recorded, *(step.key for step in race.winner.steps)}
        costs = usable_costs(store, list(keys), summary.tolerance)
        verdict = Verdict(
            winner=race.winner,
            timing=race.timing,
            in_plan_us=race.in_plan_us,
            copies_us=race.copies_us,
            baselines=race.baselines,
            candidates=len(keys),
            outcomes=Counter(cost.outcome for cost in costs.values()),
            merged=state.merged,
            graph_id=store.graph_id,
            first_cover=self._workload.open(FirstCovers).cost(self.costs()),
            notes=[*self._judge.notes, *_remarks(race.winner, race.timing.disturbed, costs)],
        )
        doubtful = race.timing.disturbed and waits_for_quiet()
        if not (
            doubtful or state.budget_exhausted or any(failure in verdict.outcomes for failure in _PASSING_FAILURES)
        ):
            key = self._own_verdict_key if store.verdict(summary.verdict_key) else summary.verdict_key
            store.keep_verdict(key, verdict.model_dump(mode="json"))
        return self._tuned(verdict, measured=len(recorded), raced=True)

    def _next_round(self) -> list[Batch]:
        """Empty once the cheapest covers lack no cost, or the budget is spent."""
        state, measurer = self._state, self._measurer()
        if state.awaited_keys and state.rounds_left:
            self._say("search", "searching for the cheapest partitions and layouts")
        while state.rounds_left:
            kind, costs = state.rounds_left.pop(0), self.costs()
            wanted = self._planner.next_round(kind, state.merged, costs)
            state.best_us = wanted.best_us
            if measurer.over_budget() and (wanted.missing or any(key not in costs for key in state.awaited_keys)):
                state.budget_exhausted, state.rounds_left = True, []
            elif wanted.new_spans:  # their costs were not among those looked up, so the round is planned again
                state.merged += wanted.new_spans
                state.rounds_left.insert(0, kind)
            elif missing := self._promising(wanted.missing, costs) if kind is Round.RIVALS else wanted.missing:
                state.awaited_keys = [item.key for item in missing]
                return measurer.batches(kind, missing)
            elif kind is Round.GAPS:
                state.rounds_left = []
        return []

    def _promising(self, rivals: list[Implementation], costs: Costs) -> list[Implementation]:
        informed = advisor(self._workload, self._store, (item.backend for item in rivals))
        return informed.promising(rivals, costs, not self._state.awaited_keys)

    def _cheapest_covers(self, corrections: Mapping[str, float]) -> list[Partitioning]:
        baselines = [plan.partitions[0] for plan in self._judge.eligible_baselines]
        limit = _HOPELESS * min((baseline.cost_us for baseline in baselines if baseline.measured), default=math.inf)
        most_unmeasured = _MOST_UNMEASURED_KEYS if baselines and self._state.budget_exhausted else math.inf
        return [
            cover
            for cover in self._planner.cheapest_covers(self._state.merged, self.costs(), corrections)
            if sum(step.cost_us for step in cover.steps) <= limit
            and len({step.key for step in cover.steps if not step.measured}) <= most_unmeasured
        ]

    def _tuned(self, verdict: Verdict, measured: int, raced: bool) -> Tuned:
        check = self._judge.check(verdict.winner)
        # A verdict is shared by models with other weights, so it does not hold these notes.
        notes = self._workload.open(OtherPrecisions).against_float_model(verdict.winner)
        return Tuned(
            summary=self._summary.model_copy(update={"notes": self._summary.notes + notes}),
            verdict=verdict,
            error=check.error if check.compared else None,
            measured=measured,
            raced=raced,
            budget_exhausted=self._state.budget_exhausted,
        )

    @property
    def _planner(self) -> Planner:
        return self._workload.open(Planner)

    @property
    def _summary(self) -> Summary:
        assert self._state.summary is not None
        return self._state.summary

    @property
    def _own_verdict_key(self) -> str:
        """For a model on whose weights the shared verdict's plan is wrong. It must not displace that verdict."""
        return digest([self._summary.verdict_key, self._store.graph_id])

    def _measurer(self) -> Measurer:
        return Measurer(self._workload, self._store, self._scheduler, self._summary.tolerance, self._budget, self._say)

    def _say(self, stage: StageName, message: str, done: int | None = None, total: int | None = None) -> None:
        progress = Progress(stage=stage, message=message + self._label, done=done, total=total)
        self._scheduler.report(progress.model_copy(update={"best_us": self._state.best_us}))


def _remarks(winner: Partitioning, race_disturbed: bool, costs: Costs) -> Sequence[str]:
    keys = {step.key for step in winner.steps}
    spoilt = sum(key in costs and costs[key].detail == DISTURBED for key in keys)
    busy = ["the race"] * race_disturbed + [f"the timing of {spoilt} of the plan's {len(keys)} kernels"] * bool(spoilt)
    remarks = {
        f"The tuned bodies of {len(winner.holders)} If, Loop or Scan node(s) measured faster.": bool(winner.bodies),
        "Concat is written in place.": winner.in_place,
        "Sibling products run as one wide product, which measured faster.": winner.wide_products,
        "Independent branches run side by side, which measured faster.": winner.side_by_side,
        f"Other work disturbed {' and '.join(busy)}; with the device idle, --fresh may find a faster plan.": bool(busy),
    }
    return [remark for remark, holds in remarks.items() if holds]
