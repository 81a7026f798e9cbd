"""What passes between a job's tasks and its child process. Nothing here holds a tensor, and all of it is JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from intarsia.devices.device import Device, Target
from intarsia.jobs import JobOptions, Measurement, Outcome
from intarsia.measure.timing import Timing
from intarsia.tuning.contract import JobFiles

_NEAR_TIE = 1.005  # closer schedules are taken in a fixed order, so that noise does not choose among them
DISTURBED = "timed while other work used the device"


@dataclass(frozen=True)
class Job:
    id: str
    options: JobOptions
    device: Device
    files: JobFiles
    variant: int = 0  # which of the options' combinations of sizes


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Survey(Record):
    """What import found out."""

    target: Target
    dims: dict[str, int]
    nodes: int
    tolerance: float
    verdict_key: str
    backend_versions: dict[str, str]
    notes: list[str]


class Proposal(Record):
    """Something with a cost key: a candidate in one backend and layout, a conversion, or a whole-model baseline."""

    kind: Literal["partition", "conversion", "baseline"]
    backend: str
    rule_name: str
    nodes: tuple[int, ...]
    layouts: tuple[tuple[int, ...] | None, ...]  # of its inputs and then its outputs; None is row-major
    key: str
    tensor: str = ""  # the one that a conversion copies


class Pick(Record):
    proposal: Proposal
    schedule: dict[str, Any] | None  # None: the default
    cost_us: float
    measured: bool


class Finalist(Record):
    """A plan, in terms that hold for any copy of the model."""

    partitions: tuple[Pick, ...]  # in an order in which they can run
    conversions: tuple[Pick, ...] = ()
    orders: tuple[tuple[int, ...] | None, ...] = ()  # of the graph's inputs and outputs; empty if all are row-major
    in_place: bool = False  # whether Concats are written in place
    side_by_side: bool = False  # as in a route

    @property
    def picks(self) -> tuple[Pick, ...]:
        return self.partitions + self.conversions

    @property
    def baseline(self) -> str | None:
        first = self.partitions[0].proposal if self.partitions else None
        return first.backend if first and first.kind == "baseline" else None

    def same_as(self, other: Finalist) -> bool:
        return {pick.proposal for pick in self.partitions} == {pick.proposal for pick in other.partitions}


class Verdict(Record):
    """What a race decided. Only its notes hold names, so the rest is good for any copy of the model."""

    winner: Finalist
    timing: Timing
    in_context_us: dict[str, float]  # by key, as seen inside the winner between the race's turns
    baselines: dict[str, Timing | None]
    candidates: int
    outcomes: dict[Outcome, int]
    merged: list[Proposal]
    graph_id: str
    notes: list[str]


class Settled(Record):
    """One combination of sizes, with its plan checked."""

    survey: Survey
    verdict: Verdict
    error: float
    measured: int
    raced: bool
    budget_exhausted: bool


class Wave(Record):
    """Proposals to measure, one for each key."""

    proposals: list[Proposal]
    tensors: list[str]  # whose reference values they need
    best_us: float | None  # the cheapest baseline or first cover whose costs are all known


@dataclass(frozen=True)
class Known:
    """What the rows of one key come to."""

    outcome: Outcome
    cost_us: float = 0.0
    schedule: Mapping[str, Any] | None = None
    detail: str = ""

    @staticmethod
    def of(rows: Sequence[Measurement]) -> Known:
        wrong = {row.schedule for row in rows if row.outcome == Outcome.WRONG}
        good = [row for row in rows if row.outcome == Outcome.OK and row.schedule not in wrong]
        if not good:
            failure = next((row for row in rows if row.outcome == Outcome.WRONG), rows[0])
            return Known(failure.outcome, detail=failure.detail)
        least = min(row.cost_us or 0.0 for row in good)
        best = min((row for row in good if (row.cost_us or 0.0) <= least * _NEAR_TIE), key=lambda row: row.schedule)
        return Known(Outcome.OK, least, json.loads(best.schedule), best.detail)


Costs = Mapping[str, Known]


def schedule_text(schedule: Mapping[str, Any]) -> str:
    return json.dumps(schedule, sort_keys=True, separators=(",", ":"))
