"""Tunes a model for a mesh of devices. Start at `ShardedTuner.tune`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pydantic import BaseModel, Field

from intarsia.jobs import Progress, StageName
from intarsia.sharding.model import ShardedModel
from intarsia.sharding.plan_writer import ShardedPlanWriter
from intarsia.sharding.records import Probe, ShardCostKeys, ShardedVerdict, StoredAssignment
from intarsia.tuning.cost_store import CostStore, usable_costs
from intarsia.tuning.measuring import Measurer
from intarsia.tuning.records import Batch, Costs, Round, SavedPlan, Summary, Tuned
from intarsia.tuning.request import ModelRequest, Opener, Request, WorkloadCache
from intarsia.tuning.revalidation import revalidate
from intarsia.tuning.saving import PlanWriter
from intarsia.tuning.scheduler import Scheduler
from intarsia.tuning.survey import survey
from intarsia.tuning.tuner import Tuner, TunerState
from intarsia.tuning.workload import Workload

_BATCH_SIZE = 16


class ShardedState(BaseModel):
    summary: Summary | None = None
    outline: ShardCostKeys | None = None
    placing: StoredAssignment | None = None
    rank: TunerState = Field(default_factory=TunerState)
    rank_tuned: Tuned | None = None


@dataclass(frozen=True)
class _ProbeRequest:
    parent: Request
    probes: list[Probe]
    tensors: list[str]

    def load(self, opened: WorkloadCache) -> Workload:
        return opened(self.parent).open(ShardedModel).probe_workload(self.probes, self.tensors)


@dataclass(frozen=True)
class _RankRequest:
    parent: Request
    placing: StoredAssignment

    def load(self, opened: WorkloadCache) -> Workload:
        return opened(self.parent).open(ShardedModel).rank_workload(self.placing)


class ShardedTuner:
    def __init__(
        self, request: ModelRequest, opener: Opener, store: CostStore, scheduler: Scheduler, state: ShardedState
    ) -> None:
        self._request, self._open, self._store, self._scheduler, self._state = request, opener, store, scheduler, state

    def tune(self) -> SavedPlan:
        state = self._state
        if state.outline is None:
            self._find_strategies()
            if not self._earlier_verdict() and (batches := self._batches()):
                self._scheduler.measure(batches, self.measure_batch)
        if state.placing is None:
            self._say("search", "searching for the cheapest placements")
            earlier = self._earlier_verdict()
            state.placing = earlier.placing if earlier else self._model().place(self._costs())
        if state.rank_tuned is None:
            state.rank_tuned = self._rank_tuner().tune()
            self._scheduler.checkpoint("race")
        return self._save(state.placing, state.rank_tuned)

    def measure_batch(self, batch: Batch) -> None:
        if batch.round is not Round.SHARDS:
            return self._rank_tuner().measure_batch(batch)
        probes, budget, tensors = self._outline.probes, self._request.options.budget, batch.tensors or []
        workload = self._open(_ProbeRequest(self._request, [probes[i.key] for i in batch.implementations], tensors))
        measurer = Measurer(workload, self._store, self._scheduler, self._summary.tolerance, budget, self._say)
        if batch.implementations:
            measurer.measure(batch.model_copy(update={"tensors": None}))
        elif not measurer.over_budget():
            self._say("measure", "measuring collectives")
            known = self._costs()
            self._store.record(self._model().time_collectives([key for key in batch.round_keys if key not in known]))

    def _find_strategies(self) -> None:
        self._say("prepare", "running the reference, and finding each node's strategies on the mesh")
        self._state.summary = survey(self._open(self._request))
        self._state.outline = self._model().outline(self._state.summary.verdict_key)
        revalidate(self._store, self._keys, self._model().unchanged_keys)

    def _batches(self) -> list[Batch]:
        """Of the collectives, which have no implementations, and then of ops at their shard shapes."""
        outline, known = self._outline, self._costs()
        collectives = [key for key in outline.collective_keys if key not in known]
        keys = [key for key in outline.probes if key not in known]
        tensors = self._model().operands_of([outline.probes[key] for key in keys])
        batches = [Batch(round=Round.SHARDS, implementations=[], round_keys=collectives, tensors=[])] * bool(
            collectives
        )
        for start in range(0, len(keys), _BATCH_SIZE):
            probes = self._model().implementations([outline.probes[key] for key in keys[start : start + _BATCH_SIZE]])
            batches.append(Batch(round=Round.SHARDS, implementations=probes, round_keys=keys, tensors=tensors))
        return batches

    def _save(self, placing: StoredAssignment, rank: Tuned) -> SavedPlan:
        own = self._open(self._rank_request).open(PlanWriter).save(rank, self._rank_tuner().costs())
        self._say("race", "checking the plan on all its ranks")
        summary, costs, earlier = self._summary, self._costs(), self._earlier_verdict()
        known_timings = earlier.timings if earlier and not rank.raced else None
        saved, timings = self._open(self._request).open(ShardedPlanWriter).save(placing, own, costs, known_timings)
        result, keys = saved.result, self._keys
        measured, cut_short = self._store.measured_keys(), result.budget_exhausted or any(k not in costs for k in keys)
        settled = result.candidates - result.unmeasured + len(costs)
        changes = {
            "candidates": settled + result.unmeasured + len(keys) - len(costs),
            "measured": len(measured),
            "cached": max(settled - len(measured), 0),
            "unmeasured": result.unmeasured + len(keys) - len(costs),
            "dims": summary.dims,
            "budget_exhausted": cut_short,
            "notes": summary.notes + [note for note in result.notes if not note.endswith(tuple(summary.notes))],
        }
        if result.raced and not cut_short:
            verdict = ShardedVerdict(placing=placing, timings=timings)
            self._store.keep_verdict(self._outline.verdict_key, verdict.model_dump(mode="json"))
        return replace(saved, result=result.model_copy(update=changes))

    def _earlier_verdict(self) -> ShardedVerdict | None:
        stored = self._store.verdict(self._outline.verdict_key)
        return ShardedVerdict.model_validate(stored) if stored else None

    def _model(self) -> ShardedModel:
        return self._open(self._request).open(ShardedModel)

    def _rank_tuner(self) -> Tuner:
        budget = self._request.options.budget
        return Tuner(self._open(self._rank_request), self._store, self._scheduler, self._state.rank, budget)

    def _costs(self) -> Costs:
        return usable_costs(self._store, self._keys, self._summary.tolerance)

    def _say(self, stage: StageName, message: str, done: int | None = None, total: int | None = None) -> None:
        self._scheduler.report(Progress(stage=stage, message=message, done=done, total=total))

    @property
    def _rank_request(self) -> Request:
        assert self._state.placing is not None
        return _RankRequest(self._request, self._state.placing)

    @property
    def _keys(self) -> list[str]:
        return [*self._outline.probes, *self._outline.collective_keys]

    @property
    def _summary(self) -> Summary:
        assert self._state.summary is not None
        return self._state.summary

    @property
    def _outline(self) -> ShardCostKeys:
        assert self._state.outline is not None
        return self._state.outline
