"""A move changes a tensor's placement along one mesh axis. Any resharding is a chain of moves.

In an uneven split, every shard has the size rounded up, as in XLA, and the last is padded with its last element.
So all ranks run one program, and the padding causes no fault that the data would not. No sum runs along such an axis.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Literal

from intarsia.graph.types import Shape, ValueType
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import PARTIAL, REPLICATED, Entry, Placement, Split, replicated

Kind = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "slice", "zero_fill"]
SILENT: tuple[Kind, ...] = ("slice", "zero_fill")  # these send nothing
_SHORTEST_PADDED_SHARD = 16


@dataclass(frozen=True)
class Exchange:
    """A move as one device sees it, which is all that its cost depends on."""

    mesh_axis: int
    before: Entry
    after: Entry
    operand: ValueType

    @property
    def kind(self) -> Kind:
        if self.before == REPLICATED:
            return "zero_fill" if self.after == PARTIAL else "slice"
        if self.before == PARTIAL:
            return "all_reduce" if self.after == REPLICATED else "reduce_scatter"
        return "all_gather" if self.after == REPLICATED else "all_to_all"

    def group_bytes(self, mesh: Mesh) -> int:
        """The size of the whole that the devices along the axis hold."""
        return self.operand.nbytes * (mesh.shape[self.mesh_axis] if isinstance(self.before, Split) else 1)


@dataclass(frozen=True)
class Reshard:
    source: Placement
    target: Placement

    @property
    def mesh_axis(self) -> int:
        return next(axis for axis, entry in enumerate(self.source) if entry != self.target[axis])

    def exchange(self, whole: ValueType, mesh: Mesh) -> Exchange:
        axis = self.mesh_axis
        return Exchange(axis, self.source[axis], self.target[axis], shard_type(whole, self.source, mesh))


def shard_counts(shape: Shape, placement: Placement, mesh: Mesh) -> list[int]:
    along = list(zip(placement, mesh.shape, strict=True))
    return [math.prod(count for entry, count in along if entry == Split(axis)) for axis in range(len(shape))]


def shard_type(whole: ValueType, placement: Placement, mesh: Mesh) -> ValueType:
    if not whole.static:
        return whole
    counts = shard_counts(whole.dims, placement, mesh)
    return ValueType(whole.dtype, tuple(-(-size // count) for size, count in zip(whole.dims, counts, strict=True)))


def padded_axes(shape: Shape, placement: Placement, mesh: Mesh) -> dict[int, int]:
    """The size of each axis that is split unevenly."""
    counts = shard_counts(shape, placement, mesh)
    return {axis: size for axis, size in enumerate(shape) if size % counts[axis]}


def may_split(size: int, count: int, uneven: bool) -> bool:
    """Padding is allowed only where it is a small share of the work, and leaves no shard without data."""
    return not size % count or (uneven and size >= count * max(count, _SHORTEST_PADDED_SHARD))


def can_place(shape: Shape, placement: Placement, mesh: Mesh, uneven: bool) -> bool:
    """An uneven split is along one mesh axis, since a second cut would scatter the padding."""
    counts = shard_counts(shape, placement, mesh)
    return all(
        placement.count(Split(axis)) == 1 and may_split(size, counts[axis], uneven)
        for axis, size in padded_axes(shape, placement, mesh).items()
    )


def placements_of(whole: ValueType, mesh: Mesh, partial: bool, uneven: bool = False) -> list[Placement]:
    """The first is the replicated one."""
    if not whole.static or whole.element.kind == "O" or not whole.exchangeable or not whole.nbytes:
        return [replicated(mesh)]
    entries: list[Entry] = [REPLICATED, *map(Split, range(len(whole.dims)))]
    entries += [PARTIAL] * (partial and whole.element.kind != "b")
    return [
        placement
        for placement in itertools.product(*(entries if count > 1 else entries[:1] for count in mesh.shape))
        if can_place(whole.dims, placement, mesh, uneven)
    ]


def moves_among(placements: list[Placement]) -> list[Reshard]:
    """A split that a later mesh axis cuts further cannot change: its blocks would have to cross between groups."""
    possible, entries = set(placements), dict.fromkeys(entry for placement in placements for entry in placement)
    return [
        Reshard(source, target)
        for source in placements
        for axis, before in enumerate(source)
        for after in entries
        if after != before
        and (after != PARTIAL or before == REPLICATED)
        and (target := (*source[:axis], after, *source[axis + 1 :])) in possible
        and not any(isinstance(entry, Split) and entry in source[axis + 1 :] for entry in (before, after))
    ]
