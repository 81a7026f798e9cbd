"""Spreads a segment's steps over lanes, so that independent branches of the model run side by side."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from intarsia.runtime.engine import StreamSlot
from intarsia.runtime.program import Step

_MOST_LANES = 4  # as wide as an Inception block


@dataclass(frozen=True)
class StreamAssignment:
    slots: list[StreamSlot]
    horizons: list[int]  # for each step, the last one that may start before it has ended, or else itself

    @property
    def branched(self) -> bool:
        return any(slot.lane for slot in self.slots)


def assign_streams(steps: Sequence[Step]) -> StreamAssignment:
    """A step takes a lane in which it waits for nothing that it does not need, for as long as there is one."""
    writers: dict[int, list[int]] = defaultdict(list)  # several steps may each write a part
    before: list[int] = []  # for each step, the set of those that have ended when it starts
    tails: list[int] = []  # the last step of each lane
    slots: list[StreamSlot] = []
    for number, step in enumerate(steps):
        needed = sorted({writer for value in step.inputs for writer in writers[value]})
        ended = _with_ancestors(needed, before)
        free = [tail for tail in tails if ended >> tail & 1]
        if not free and len(tails) < _MOST_LANES:
            lane, waits = len(tails), needed
            tails.append(number)
        else:
            previous = max(free, default=min(tails))
            lane, waits = tails.index(previous), [*needed, previous]
            tails[lane] = number
        implied = _with_ancestors(waits, before, inclusive=False)
        slots.append(StreamSlot(lane, tuple(n for n in needed if slots[n].lane != lane and not implied >> n & 1)))
        before.append(_with_ancestors(waits, before))
        for value in step.outputs:
            writers[value].append(number)
    horizons = [next(n for n in reversed(range(len(steps))) if not before[n] >> own & 1) for own in range(len(steps))]
    return StreamAssignment(slots, horizons)


def _with_ancestors(steps: Sequence[int], before: Sequence[int], inclusive: bool = True) -> int:
    found = 0
    for step in steps:
        found |= before[step] | inclusive << step
    return found
