"""The values that a tuner passes around and stores. None holds a tensor, and all can be written as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from intarsia.devices.device import Precision, Target
from intarsia.frontend.dimensions import Dimension
from intarsia.jobs import JobResult, Measurement, Outcome, TensorLayout
from intarsia.measure.timing import Timing

_NEAR_TIE = 1.005  # closer schedules are taken in a fixed order, so that noise does not choose among them
DISTURBED = "timed while other work used the device"

Json = Mapping[str, Any]
Orders = tuple[tuple[int, ...] | None, ...]  # None is row-major


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


@dataclass(frozen=True)
class Implementation:
    """Whatever has a cost key: a candidate in one backend and layout, a conversion, or a whole-model baseline."""

    kind: Literal["partition", "conversion", "baseline"]
    backend: str
    rule_name: str
    nodes: tuple[int, ...]
    layouts: Orders  # of its inputs and then its outputs
    key: str
    tensor: str = ""  # the one that a conversion copies


@dataclass(frozen=True)
class Partition:
    """An implementation that a search chose, at its best schedule."""

    implementation: Implementation
    schedule: dict[str, Any] | None = None  # None: the default
    cost_us: float = 0.0
    measured: bool = False

    @property
    def key(self) -> str:
        return self.implementation.key

    @property
    def backend(self) -> str:
        return self.implementation.backend

    @property
    def nodes(self) -> tuple[int, ...]:
        return self.implementation.nodes


class BodyPlace(NamedTuple):
    node: int  # an If, a Loop or a Scan
    attribute: str


@dataclass(frozen=True)
class TunedBody:
    place: BodyPlace
    partitioning: Partitioning


@dataclass(frozen=True)
class Partitioning:
    """A plan before it is compiled, in terms that hold for any copy of the model."""

    partitions: tuple[Partition, ...]  # in an order in which they can run
    conversions: tuple[Partition, ...] = ()
    orders: Orders = ()  # of the graph's inputs and outputs; empty if all are row-major
    in_place: bool = False  # whether Concats are written in place
    wide_products: bool = False  # whether sibling products run as one wide product, and not as a batch
    side_by_side: bool = False  # whether an accelerator runs independent steps at once
    bodies: tuple[TunedBody, ...] = ()  # which run in place of the runtime that has their node

    @property
    def steps(self) -> tuple[Partition, ...]:
        return self.partitions + self.conversions

    @property
    def baseline(self) -> str | None:
        """The runtime's name, if that runs the whole model."""
        first = self.partitions[0].implementation if self.partitions else None
        return first.backend if first and first.kind == "baseline" else None

    @property
    def holders(self) -> set[tuple[int, ...]]:
        """The nodes of each partition whose bodies are tuned."""
        return {(body.place.node,) for body in self.bodies}

    def same_as(self, other: Partitioning) -> bool:
        return {part.implementation for part in self.partitions} == {part.implementation for part in other.partitions}


@dataclass(frozen=True)
class Cost:
    """What the measurements of one key come to."""

    outcome: Outcome
    cost_us: float = 0.0
    schedule: Json | None = None
    detail: str = ""

    @staticmethod
    def of(rows: Sequence[Measurement]) -> Cost:
        wrong = {row.schedule for row in rows if row.outcome == Outcome.WRONG}
        good = [row for row in rows if row.outcome == Outcome.OK and row.schedule not in wrong]
        if not good:
            failure = next((row for row in rows if row.outcome == Outcome.WRONG), rows[0])
            return Cost(failure.outcome, detail=failure.detail)
        least = min(row.cost_us or 0.0 for row in good)
        best = min((row for row in good if (row.cost_us or 0.0) <= least * _NEAR_TIE), key=lambda row: row.schedule)
        return Cost(Outcome.OK, least, json.loads(best.schedule), best.detail)


Costs = Mapping[str, Cost]


class CostSample(NamedTuple):
    """As much of a timed row as a cost model learns from."""

    key: str
    schedule: str
    job_id: str | None
    ops: str
    shapes: list[list[int]]
    features: Mapping[str, float]
    cost_us: float


def at_best_schedule(implementation: Implementation, costs: Costs, estimate_us: float = 0) -> Partition | None:
    """None if it is known to fail."""
    cost = costs.get(implementation.key)
    if cost is None:
        return Partition(implementation, cost_us=estimate_us)
    if cost.outcome != Outcome.OK:
        return None
    return Partition(implementation, dict(cost.schedule or {}), cost.cost_us, measured=True)


class Round(StrEnum):
    """A round of measuring, by what its progress calls it."""

    SHARDS = "ops at their shard shapes"
    FIRST_COVERS = "baselines and fused kernels"
    RIVALS = "rivals"
    GAPS = "merged spans and conversions"


class Batch(Record):
    """A part of a round, which any worker with the device can measure."""

    round: Round
    implementations: list[Implementation]
    round_keys: list[str]
    tensors: list[str] | None  # whose reference values the whole round needs; None for only the batch's own


class Band(Record):
    """The ends, both included, of the product of some dimensions."""

    names: tuple[str, ...]
    low: int
    high: int


class SizeChoice(Record):
    """What one variant of a plan is tuned for."""

    dims: dict[str, Dimension]
    band: Band | None = None

    def __str__(self) -> str:
        if band := self.band:
            return f"{'*'.join(band.names)}={band.low}" + f"..{band.high}" * (band.high > band.low)
        return ", ".join(f"{name}={size}" for name, size in self.dims.items())


class Summary(Record):
    """What importing a model and running its reference found out."""

    target: Target
    dims: dict[str, int]
    band: Band | None = None
    nodes: int
    tolerance: float
    verdict_key: str
    backend_versions: dict[str, str]
    notes: list[str]


class FirstCoverCost(Record):
    identity: str
    threads: int
    precision: Precision
    total_us: float


class Verdict(Record):
    """What a race decided. Only its notes hold names, so the rest is good for any copy of the model."""

    winner: Partitioning
    timing: Timing
    in_plan_us: dict[str, float]  # by key, as timed inside the winner between the race's turns
    copies_us: float | None = None  # to and from an accelerator, which `timing` leaves out
    baselines: dict[str, Timing | None]
    candidates: int
    outcomes: dict[Outcome, int]
    merged: list[Implementation]
    graph_id: str
    notes: list[str]
    first_cover: FirstCoverCost | None = None


class Tuned(Record):
    """A model at one combination of sizes, with a winner that has been checked on its own weights."""

    summary: Summary
    verdict: Verdict
    error: float | None  # None if no value could be compared
    measured: int
    raced: bool
    budget_exhausted: bool


@dataclass(frozen=True)
class JobFiles:
    model: Path  # with its weight files beside it, as ordinary files
    inputs: Sequence[Path]
    scratch: Path  # this worker's folder for the job; it may be empty again at the next task


@dataclass(frozen=True)
class SavedPlan:
    result: JobResult
    plan: Path
    explanation: Path  # an `Explanation`, as JSON
    layouts: Sequence[TensorLayout]


def schedule_text(schedule: Json) -> str:
    return json.dumps(schedule, sort_keys=True, separators=(",", ":"))
