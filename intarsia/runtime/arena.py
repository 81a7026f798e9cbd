"""Places blocks in one arena, so that those whose lives do not overlap share memory."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from intarsia.runtime.engine import aligned


@dataclass(frozen=True)
class Allocation:
    nbytes: int
    first: int  # the steps during which it must be intact, both included
    last: int


Stacking = Sequence[tuple[int, Sequence[int]]]
"""From the lowest block up, each one's number and those of the blocks that it must lie above."""


def stack(blocks: Sequence[Allocation]) -> Stacking:
    """The lowest gap is taken, as the likeliest to be in cache. The result holds at any other sizes of the blocks."""
    spans: list[tuple[int, int, int]] = []  # start, end, number
    live: list[tuple[int, int, int]] = []
    below: list[list[int]] = [[] for _ in blocks]
    for number in sorted(range(len(blocks)), key=lambda i: (blocks[i].first, -blocks[i].nbytes)):
        block = blocks[number]
        needed = aligned(block.nbytes)
        live = [span for span in live if blocks[span[2]].last >= block.first]
        offset = 0
        for start, end, _ in live:
            if offset + needed <= start:
                break
            if end > offset:
                offset = end
        spans.append(own := (offset, offset + needed, number))
        # The live blocks form a chain, so two links order this one against them all.
        live.insert(at := bisect(live, own), own)
        for lower, upper in pairwise(live[max(at - 1, 0) : at + 2]):
            below[upper[2]].append(lower[2])
    return [(number, below[number]) for *_, number in sorted(spans)]


def place(stacking: Stacking, nbytes: Sequence[int]) -> tuple[list[int], int]:
    """Each block's offset when the blocks have these sizes, and the arena's size."""
    offsets, ends = [0] * len(nbytes), [0] * len(nbytes)
    for number, below in stacking:
        offsets[number] = max(map(ends.__getitem__, below), default=0)
        ends[number] = offsets[number] + aligned(nbytes[number])
    return offsets, max(ends, default=0)
