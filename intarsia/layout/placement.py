"""A placement says, for each mesh axis, what the devices along it hold of a tensor. This is how Relax sees it.

Where several mesh axes split one tensor axis, the earlier mesh axis is the major one. Relax splits evenly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from intarsia.errors import BadInputError
from intarsia.layout.mesh import Mesh
from intarsia.layout.syntax import Grammar, items

Slices = tuple[tuple[int, int], ...]
"""The [start, stop) range of each tensor axis."""


@dataclass(frozen=True)
class Split:
    axis: int  # of the tensor

    def __str__(self) -> str:
        return f"S[{self.axis}]"


@dataclass(frozen=True)
class Replicated:
    def __str__(self) -> str:
        return "R"


@dataclass(frozen=True)
class Partial:
    """Each device holds a term of a sum that is still to be taken."""

    def __str__(self) -> str:
        return "P"


Entry = Split | Replicated | Partial
Placement = tuple[Entry, ...]

REPLICATED = Replicated()
PARTIAL = Partial()

_RULES = r"""
    start: (entry | ",")*
    ?entry: "R" -> replicated | "S" "[" INT _BRACKET_RIGHT_AFTER_THE_AXIS -> split {partial}
    _BRACKET_RIGHT_AFTER_THE_AXIS: /(?<=[0-9])\]/
    %ignore /\s+/
"""
_RELAX = Grammar("Relax placement", "'S[0], R'", _RULES.format(partial=""))
_WITH_PARTIAL = Grammar("placement", "'S[0], R'", _RULES.format(partial='| "P" -> partial'))


def parse_placement(text: str, *, partial: bool = False) -> Placement:
    """Reads Relax text. With `partial`, it also takes `P`, which plans and reports use but Relax lacks."""
    parsed = (_WITH_PARTIAL if partial else _RELAX).parse(text)
    plain: dict[str, Entry] = {"replicated": REPLICATED, "partial": PARTIAL}
    return tuple(plain.get(entry.data) or Split(parsed.number(entry.children[0])) for entry in items(parsed.tree))


def placement_text(placement: Placement) -> str:
    return ", ".join(map(str, placement))


def replicated(mesh: Mesh) -> Placement:
    return (REPLICATED,) * mesh.rank


def check_placement(placement: Placement, mesh: Mesh | None, rank: int | None) -> None:
    """Checks it against whichever of the mesh and the tensor's rank is known."""
    if mesh is not None and len(placement) != mesh.rank:
        raise BadInputError(
            f"the placement {placement_text(placement)!r} has {len(placement)} entries, but the mesh {mesh} has "
            f"{mesh.rank} axes; give one entry for each mesh axis"
        )
    for entry in placement:
        if isinstance(entry, Split) and rank is not None and not 0 <= entry.axis < rank:
            raise BadInputError(f"{entry} splits an axis that a tensor of rank {rank} lacks; count axes from 0")


def shard_shape(shape: Sequence[int], counts: Sequence[int]) -> tuple[int, ...]:
    """What is left of each axis when it is cut into that many shards."""
    for axis, (size, count) in enumerate(zip(shape, counts, strict=True)):
        if size % count:
            raise BadInputError(
                f"axis {axis} has size {size}, which {count} shards do not divide evenly; pad it, or split another axis"
            )
    return tuple(size // count for size, count in zip(shape, counts, strict=True))


@dataclass(frozen=True)
class DistributedType:
    """A whole tensor's type, and where its parts live. Making one checks that the three agree."""

    shape: tuple[int, ...]
    mesh: Mesh
    placement: Placement
    dtype: str = "float32"

    def __post_init__(self) -> None:
        check_placement(self.placement, self.mesh, len(self.shape))
        shard_shape(self.shape, self.shard_counts)

    @property
    def shard_counts(self) -> tuple[int, ...]:
        along = list(zip(self.placement, self.mesh.shape, strict=True))
        return tuple(math.prod(n for entry, n in along if entry == Split(axis)) for axis in range(len(self.shape)))

    @property
    def shard_shape(self) -> tuple[int, ...]:
        return shard_shape(self.shape, self.shard_counts)

    def slices(self, device: int) -> Slices:
        index = [0] * len(self.shape)
        for entry, size, at in zip(self.placement, self.mesh.shape, self.mesh.coordinates[device], strict=True):
            if isinstance(entry, Split):
                index[entry.axis] = index[entry.axis] * size + at
        return tuple((at * size, (at + 1) * size) for at, size in zip(index, self.shard_shape, strict=True))
