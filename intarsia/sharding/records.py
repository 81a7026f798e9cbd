"""What passes between a sharded tuner and its child process, and what a later job may reuse."""

from __future__ import annotations

from intarsia.measure.timing import Timing
from intarsia.tuning.records import Record

Probe = tuple[int, int]  # a node, and one of its strategies


class ShardCostKeys(Record):
    verdict_key: str
    probes: dict[str, Probe]  # one for each distinct cost key, with the strategies of a node side by side
    collective_keys: list[str]


class StoredAssignment(Record):
    """An `Assignment`, with tensors by number, so that it holds for any copy of the model."""

    strategies: list[int]
    homes: dict[int, str]
    delivered: dict[int, str]
    moves: dict[int, list[tuple[str, str]]]
    cost_us: float
    gap: float
    seconds: float
    notes: list[str]


class ShardedTimings(Record):
    plan: Timing | None
    baselines: dict[str, Timing | None]  # of the whole model on one device


class ShardedVerdict(Record):
    placing: StoredAssignment
    timings: ShardedTimings
