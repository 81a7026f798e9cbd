"""The `race` task: checks the finalists end to end, refines them, and races the best against the baselines."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from intarsia.errors import IntarsiaError
from intarsia.graph.structure import digest
from intarsia.jobs import Outcome
from intarsia.measure.timing import Timing
from intarsia.tuning import calls
from intarsia.tuning.contract import Advance, Finish
from intarsia.tuning.finals import Check, Raced
from intarsia.tuning.finishing import conclude
from intarsia.tuning.planner import pick_for
from intarsia.tuning.records import DISTURBED, Costs, Finalist, Pick, Settled, Verdict
from intarsia.tuning.stage import Stage

_MOST_REPAIRS = 3
_HOPELESS = 2  # times a baseline's cost; such a plan is not worth building
_CLEAR_GAIN = 0.97  # a less cautious plan must be this much faster, so that noise does not choose it
_PASSING_FAILURES = (Outcome.CRASHED, Outcome.HUNG, Outcome.OUT_OF_MEMORY)
_MOST_UNMEASURED_KEYS = 8  # with more, compiling them would overrun a budget, and a baseline is the safer bet


class Judge:
    def __init__(self, stage: Stage) -> None:
        assert stage.state.survey is not None
        self._stage, self._survey = stage, stage.state.survey
        # For a model on whose weights the shared verdict's plan is wrong. It must not displace that verdict.
        self._own_key = digest([self._survey.verdict_key, stage.context.graph_id])
        self._notes: list[str] = []
        self._checked: list[tuple[Finalist, Check]] = []

    def repeat(self) -> Advance | Finish | None:
        """Rebuild the plan of an earlier job on the same structure, if there was one and its plan is right here too."""
        context = self._stage.context
        stored = context.verdict(self._own_key) or context.verdict(self._survey.verdict_key)
        if stored is None:
            return None
        verdict = Verdict.model_validate(stored)
        self._stage.state.merged = verdict.merged
        if verdict.graph_id != context.graph_id:
            verdict = verdict.model_copy(update={"notes": []})  # they may name the other model's nodes and tensors
        self._say("rebuilding the plan that won an earlier race")
        check = self._check(verdict.winner, profile=False)
        return self._finish(verdict, check, measured=0, raced=False) if check.passed else None

    def decide(self) -> Advance | Finish:
        stage = self._stage
        keys, costs = stage.all_costs()
        baselines, eligible = self._baselines(costs)
        to_beat = [plan.partitions[0] for name in eligible if (plan := baselines[name])]
        own = self._best_own_plan(to_beat)
        entrants = [*own, *(plan for plan in baselines.values() if plan)]
        if not own and not eligible:
            own = [self._last_resort()]
            entrants = own + entrants
        self._say("racing the plan against the baselines" if baselines else "timing the plan")
        raced = self._race(entrants)
        timed = [(plan, result.timing) for plan, result in raced]
        allowed = [(plan, timing) for plan, timing in timed if plan in own or plan.baseline in eligible]
        if not allowed:
            raise IntarsiaError("every plan crashed while it was being timed; see the worker's log")
        winner, timing = min(allowed, key=lambda pair: pair[1].median_us)
        in_context_us = next(result.in_context_us for plan, result in raced if plan is winner)
        check = self._check(winner, profile=False)
        if winner.baseline and not winner.partitions[0].measured:
            winner = Finalist(
                partitions=(winner.partitions[0].model_copy(update={"cost_us": timing.median_us, "measured": True}),)
            )
        if winner.baseline and winner.baseline in eligible:
            self._notes.append(f"No partitioned plan beat {winner.baseline}, so the plan runs the whole model in it.")
        for plan, lost in timed:
            if plan in own and plan is not winner:
                self._notes.append(f"The best partitioned plan took {lost.median_us:.1f} us.")
        fastest, best = min(timed, key=lambda pair: pair[1].median_us)
        if fastest.baseline and best.median_us < timing.median_us:
            self._notes.append(
                f"Passing over {fastest.baseline} costs {timing.median_us - best.median_us:.1f} us a run."
            )
        self._notes += _remarks(winner, timing, costs)
        recorded = stage.context.measured_keys().difference(stage.state.earlier_keys)
        keys = list({*keys, *recorded, *(pick.proposal.key for pick in winner.picks)})
        verdict = Verdict(
            winner=winner,
            timing=timing,
            in_context_us=in_context_us,
            baselines={name: next((t for p, t in timed if p is plan), None) for name, plan in baselines.items()},
            candidates=len(keys),
            outcomes=Counter(known.outcome for known in stage.known(keys).values()),
            merged=stage.state.merged,
            graph_id=stage.context.graph_id,
            notes=self._notes,
        )
        return self._finish(verdict, check, measured=len(recorded), raced=True)

    def _say(self, message: str) -> None:
        self._stage.say("race", message)

    def _check(self, finalist: Finalist, profile: bool) -> Check:
        for earlier, check in self._checked:
            if earlier == finalist:
                return check
        try:
            check = self._stage.attempt(calls.check, finalist, profile)
        except IntarsiaError as error:
            check = Check(math.inf, False, str(error), {})
        self._checked.append((finalist, check))
        return check

    def _baselines(self, costs: Costs) -> tuple[dict[str, Finalist | None], list[str]]:
        """Each runtime's plan if it gives the right outputs, and the names of those that may win."""
        plans: dict[str, Finalist | None] = {}
        eligible = []
        for proposal, unfit in self._stage.call(calls.baselines):
            name, pick = proposal.backend, pick_for(proposal, costs, 0)
            self._say(f"checking {name} on the whole model")
            plans[name] = None
            if pick is None:
                reason = costs[proposal.key].detail
            elif (check := self._check(Finalist(partitions=(pick,)), profile=False)).passed:
                plans[name] = Finalist(partitions=(pick,))
                reason = unfit or ""
            else:
                reason = check.detail
            if plans[name] and not unfit:
                eligible.append(name)
            else:
                self._notes.append(f"{name} {'could not be the plan' if plans[name] else 'failed'}: {reason}.")
        return plans, eligible

    def _best_own_plan(self, baselines: Sequence[Pick]) -> list[Finalist]:
        """The fastest partitioned plan that is right, if there is one."""
        stage = self._stage
        self._say("checking and profiling whole plans")
        passed: list[Finalist] = []
        for _ in range(_MOST_REPAIRS + 1):
            finalists = self._finalists({}, baselines)
            passed = [finalist for finalist in finalists if self._check(finalist, profile=True).passed]
            if passed or not finalists:
                break
            try:
                stage.context.record(stage.attempt(calls.blame, finalists[0]))
            except IntarsiaError:
                break
        if not passed:
            if finalists:
                self._notes.append(f"No partitioned plan was right: {self._check(finalists[0], True).detail}.")
            return []
        corrections = {key: cost for plan in passed for key, cost in self._check(plan, True).in_context_us.items()}
        for refined in self._finalists(corrections, baselines)[-1:]:
            if not any(map(refined.same_as, passed)) and self._check(refined, profile=False).passed:
                passed.append(refined)
        best = passed[0]
        # Two at a time, since each holds its own copy of the weights.
        for challenger in passed[1:]:
            best = self._duel(best, challenger)
        if (placed := stage.call(calls.in_place, best)) and self._check(placed, profile=False).passed:
            best = self._duel(placed, best)
        if self._check(best, profile=False).has_branches:
            branched = best.model_copy(update={"side_by_side": True})
            if self._check(branched, profile=False).passed:
                best = self._duel(best, branched)
        return [best]

    def _duel(self, holder: Finalist, challenger: Finalist) -> Finalist:
        raced = self._race([holder, challenger])
        scores = [(result.timing.median_us * (_CLEAR_GAIN if plan is holder else 1), plan) for plan, result in raced]
        return min(scores, key=lambda score: score[0], default=(0, holder))[1]

    def _finalists(self, corrections: dict[str, float], baselines: Sequence[Pick]) -> list[Finalist]:
        stage = self._stage
        found = stage.call(calls.finalists, stage.state.merged, stage.all_costs()[1], corrections)
        limit = _HOPELESS * min((pick.cost_us for pick in baselines if pick.measured), default=math.inf)
        found = [plan for plan in found if sum(pick.cost_us for pick in plan.picks) <= limit]
        if not (baselines and stage.state.budget_exhausted):
            return found
        return [f for f in found if len({p.proposal.key for p in f.picks if not p.measured}) <= _MOST_UNMEASURED_KEYS]

    def _last_resort(self) -> Finalist:
        proposal = self._stage.call(calls.last_resort)
        plan = Finalist(partitions=(Pick(proposal=proposal, schedule={"optimize": False}, cost_us=0, measured=False),))
        check = self._check(plan, profile=False)
        if not check.passed:
            raise IntarsiaError(f"no plan matches the reference: {check.detail}; a larger --tolerance may admit one")
        self._notes.append("Nothing else was right, so the plan runs the model unoptimised in ONNX Runtime.")
        return plan

    def _race(self, plans: Sequence[Finalist]) -> list[tuple[Finalist, Raced]]:
        """If the race itself fails, each plan is timed alone, and one that fails again is left out."""
        try:
            return list(zip(plans, self._stage.attempt(calls.time_plans, plans), strict=True))
        except IntarsiaError as error:
            self._notes.append(f"A race failed ({error}), so its plans were timed one by one.")
            return [pair for plan in plans for pair in self._race([plan])] if len(plans) > 1 else []

    def _finish(self, verdict: Verdict, check: Check, measured: int, raced: bool) -> Advance | Finish:
        stage, survey = self._stage, self._survey
        cut_short = stage.state.budget_exhausted
        settled = Settled(
            survey=survey,
            verdict=verdict,
            error=check.error,
            measured=measured,
            raced=raced,
            budget_exhausted=cut_short,
        )
        key = self._own_key if stage.context.verdict(survey.verdict_key) else survey.verdict_key
        final = raced and not cut_short and not any(outcome in verdict.outcomes for outcome in _PASSING_FAILURES)
        return conclude(stage, settled, key if final else None)


def _remarks(winner: Finalist, timing: Timing, costs: Costs) -> list[str]:
    keys = {pick.proposal.key for pick in winner.picks}
    spoilt = sum(key in costs and costs[key].detail == DISTURBED for key in keys)
    busy = [
        *["the race"] * timing.disturbed,
        *[f"the timing of {spoilt} of the plan's {len(keys)} kernels"] * bool(spoilt),
    ]
    remarks = {
        "Concat is written in place.": winner.in_place,
        "Independent branches run side by side, which measured faster.": winner.side_by_side,
        f"Other work disturbed {' and '.join(busy)}; with the device idle, --fresh may find a faster plan.": bool(busy),
    }
    return [remark for remark, holds in remarks.items() if holds]
