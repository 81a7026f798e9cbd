"""A job's tasks: prepare, then waves of measuring with a search before each, then the race."""

from __future__ import annotations

from collections.abc import Sequence

from intarsia.sharding import tasks as sharded
from intarsia.tuning import calls
from intarsia.tuning.contract import Advance, Finish, JobContext, Json, TaskKind
from intarsia.tuning.judging import Judge
from intarsia.tuning.measuring import Batch, measure_batch
from intarsia.tuning.records import Proposal
from intarsia.tuning.stage import Stage

_MOST_WAVES = 6
_BATCH_SIZE = 8
_RIVAL_SCHEDULES = 2


def run_task(kind: TaskKind, payload: Json, context: JobContext) -> Advance | Finish | None:
    return sharded.run_task(kind, payload, context, unsharded=_run_task)


def _run_task(kind: TaskKind, payload: Json, context: JobContext) -> Advance | Finish | None:
    stage = Stage(context)
    if kind == "prepare":
        return _prepare(stage)
    if kind == "search":
        return _search(stage)
    if kind == "race":
        return Judge(stage).decide()
    measure_batch(stage, Batch.model_validate(payload))
    return None


def _prepare(stage: Stage) -> Advance | Finish:
    stage.say("prepare", "importing the model and running the reference")
    stage.state.survey = stage.survey()
    if finish := Judge(stage).repeat():
        return finish
    stage.say("prepare", f"enumerating candidates for {stage.state.survey.nodes} nodes")
    stage.context.record(stage.call(calls.refusals, stage.all_costs()[1]))
    return _search(stage)


def _search(stage: Stage) -> Advance:
    state = stage.state
    if state.waves:
        stage.say("search", "searching for the cheapest partitions and layouts")
    while state.waves < _MOST_WAVES:
        costs = stage.all_costs()[1]
        unfinished = any(key not in costs for key in state.wave_keys)
        wave, merged = stage.call(calls.next_wave, state.waves, state.merged, costs)
        state.best_us = wave.best_us
        if stage.over_budget() and (unfinished or wave.proposals):
            state.budget_exhausted = True
            break
        new_spans = [proposal for proposal in merged if proposal not in state.merged]
        state.merged += new_spans
        state.waves += 1
        proposals = wave.proposals
        if new_spans:  # their keys were not among those looked up
            known = stage.known([proposal.key for proposal in new_spans])
            proposals = [proposal for proposal in proposals if proposal.key not in known]
        if proposals:
            state.wave_keys, state.tensors = [proposal.key for proposal in proposals], wave.tensors
            return stage.advance("search", [batch.model_dump(mode="json") for batch in _batches(stage, proposals)])
        if state.waves > 2 and not new_spans:
            break
    return stage.advance("race")


def _batches(stage: Stage, proposals: Sequence[Proposal]) -> list[Batch]:
    """A family stays in one batch, so that its first member's best schedules serve the rest."""
    groups: dict[str, list[Proposal]] = {}
    for proposal, family in zip(proposals, stage.call(calls.families, proposals), strict=True):
        groups.setdefault(family or proposal.key, []).append(proposal)
    batches: list[list[Proposal]] = [[]]
    for group in groups.values():
        if len(batches[-1]) >= _BATCH_SIZE:
            batches.append([])
        batches[-1] += group
    most = _RIVAL_SCHEDULES if stage.state.waves == 2 else None
    return [Batch(proposals=batch, most_schedules=most) for batch in batches]
