"""Places blocks in one arena, so that those whose lives do not overlap share memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from intarsia.runtime.engine import aligned


@dataclass(frozen=True)
class Allocation:
    nbytes: int
    first: int  # the steps during which it must be intact, both included
    last: int


def place(blocks: Sequence[Allocation]) -> tuple[list[int], int]:
    """Each block's offset, and the arena's size. The lowest gap is taken, as the likeliest to be in cache."""
    offsets = [0] * len(blocks)
    live: list[tuple[int, int, int]] = []  # start, end, last step
    size = 0
    for number in sorted(range(len(blocks)), key=lambda i: (blocks[i].first, -blocks[i].nbytes)):
        block = blocks[number]
        needed = aligned(block.nbytes)
        live = sorted(span for span in live if span[2] >= block.first)
        offset = 0
        for start, end, _ in live:
            if offset + needed <= start:
                break
            offset = max(offset, end)
        offsets[number] = offset
        live.append((offset, offset + needed, block.last))
        size = max(size, offset + needed)
    return offsets, size
