"""The `measure` task. Whatever a candidate does to the child process becomes a stored outcome."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import BaseModel

from intarsia.backends.protocol import Schedule, ScheduleSpace
from intarsia.errors import IntarsiaError
from intarsia.isolation.child import ChildFailedError
from intarsia.jobs import Measurement, Outcome
from intarsia.tuning import calls
from intarsia.tuning.records import Proposal
from intarsia.tuning.stage import Stage, kernel_seconds
from intarsia.tuning.trials import outcome_of
from intarsia.tuning.warm_start import shortlist

_INHERITED_SCHEDULES = 2
_STAGE_NAMES = {
    0: "measuring ops at their shard shapes",
    1: "measuring baselines and fused kernels",
    2: "measuring rivals",
}


class Batch(BaseModel):
    proposals: list[Proposal]
    most_schedules: int | None = None


def measure_batch(stage: Stage, batch: Batch) -> None:
    context = stage.context
    settled = set(stage.known(stage.state.wave_keys))
    if stage.over_budget():
        return
    # Without values for its operands a partition stays unmeasured. The end-to-end check still covers it.
    has_values = stage.call(calls.ready, stage.state.tensors)
    proposals = [item for item in batch.proposals if has_values or item.kind == "baseline"]
    spaces = {item: space for item in proposals if item.key not in settled and (space := _space(stage, item))}
    leaders = {space.family or item.key: item for item, space in reversed(spaces.items())}
    if context.options.budget is None:  # under a budget, this might spend it all before anything is timed
        work = [
            (item, schedule) for item in leaders.values() for schedule in spaces[item].schedules[: batch.most_schedules]
        ]
        with suppress(ChildFailedError):  # each is compiled again when it is measured, and the culprit found then
            stage.attempt(calls.compile_ahead, work, timeout=kernel_seconds() * max(len(leaders), 1))
    winners: dict[str, list[Schedule]] = {}
    for proposal, space in spaces.items():
        if stage.over_budget(context.working_seconds):
            return
        context.reserve(proposal.key)
        if not stage.known([proposal.key]):  # another job may have measured it meanwhile
            rows = _measure(stage, proposal, winners.get(space.family) or space.schedules[: batch.most_schedules])
            context.record(rows)
            timed = sorted((row.cost_us, row.schedule) for row in rows if row.cost_us is not None)
            if space.family and space.family not in winners:
                winners[space.family] = [json.loads(schedule) for _, schedule in timed[:_INHERITED_SCHEDULES]]
        settled.add(proposal.key)
        message = _STAGE_NAMES.get(stage.state.waves, "measuring merged spans and conversions")
        stage.say("measure", message, len(settled), len(stage.state.wave_keys))


def _space(stage: Stage, proposal: Proposal) -> ScheduleSpace | None:
    try:
        space = stage.attempt(calls.schedule_space, proposal, timeout=kernel_seconds())
    except IntarsiaError as error:
        stage.context.record([_failure(stage, proposal, {}, error)])
        return None
    if len(space.schedules) <= _INHERITED_SCHEDULES:
        return space
    family, shapes = stage.call(calls.kinship, proposal)
    return replace(space, schedules=tuple(shortlist(space.schedules, shapes, stage.context.winners(family))))


def _measure(stage: Stage, proposal: Proposal, schedules: Sequence[Schedule]) -> list[Measurement]:
    stage.call(calls.ready, stage.state.tensors)
    try:
        patience = 5 if proposal.kind == "baseline" else 1
        return stage.attempt(calls.measure, proposal, schedules, timeout=kernel_seconds() * patience)
    except IntarsiaError as error:
        if len(schedules) == 1:
            return [_failure(stage, proposal, schedules[0], error)]
    rows: list[Measurement] = []
    for schedule in schedules:
        rows += _measure(stage, proposal, [schedule])
        if rows[-1].outcome == Outcome.HUNG:
            break  # waiting out every other schedule would cost more than one of them could save
    return rows


def _failure(stage: Stage, proposal: Proposal, schedule: Schedule, error: IntarsiaError) -> Measurement:
    outcome = error.outcome if isinstance(error, ChildFailedError) else outcome_of(error)
    return stage.call(calls.failure, proposal, schedule, outcome, str(error))
