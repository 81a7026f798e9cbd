"""A device mesh arranges devices in a grid with named axes. Ids fill the grid in row-major order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from intarsia.errors import BadInputError
from intarsia.layout.syntax import Grammar, commas, items, repeated

MAX_DEVICES = 1 << 16
MAX_AXES = 32

_GRAMMAR = Grammar(
    "mesh",
    "x=2,y=4",
    r"""
    start: axes [ids]
    axes: axis ("," axis)*
    axis: [NAME "="] INT
    ids: "@" INT ("," INT)*
    NAME: /[A-Za-z_][A-Za-z0-9_]*/
    %ignore /\s+/
    """,
)


def default_axis_name(position: int) -> str:
    return "xyz"[position] if position < 3 else f"axis{position}"


def check_device_count(count: int) -> None:
    if count > MAX_DEVICES:
        raise BadInputError(f"the layout spans more than {MAX_DEVICES} devices, which is the limit; use fewer")


@dataclass(frozen=True)
class Mesh:
    """A mesh with no axes is one device."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    device_ids: tuple[int, ...] = ()  # left out, they are 0..n-1

    def __post_init__(self) -> None:
        if len(self.names) != len(self.shape) or self.rank > MAX_AXES:
            raise BadInputError(f"a mesh needs one name for each axis, and at most {MAX_AXES} axes")
        if (name := repeated(self.names)) is not None:
            raise BadInputError(f"the mesh has two axes named {name!r}; rename one")
        if any(size < 1 for size in self.shape):
            raise BadInputError(f"the mesh has the sizes {commas(self.shape)}; give each axis at least 1 device")
        check_device_count(self.size)
        object.__setattr__(self, "device_ids", tuple(self.device_ids or range(self.size)))
        if len(self.device_ids) != self.size:
            raise BadInputError(f"the mesh has {self.size} places but {len(self.device_ids)} device ids; give one each")
        if repeated(self.device_ids) is not None or min(self.device_ids) < 0:
            raise BadInputError("the mesh has a repeated or negative device id; list each device once")

    @staticmethod
    def of(shape: Sequence[int], device_ids: Sequence[int] = ()) -> Mesh:
        """With axes named x, y, z, axis3 and so on."""
        return Mesh(tuple(map(default_axis_name, range(len(shape)))), tuple(shape), tuple(device_ids))

    @staticmethod
    def parse(text: str) -> Mesh:
        """Reads `x=2,y=4`, or `2,4`. Device ids may follow, as in `x=2,y=2@3,1,0,2`."""
        parsed = _GRAMMAR.parse(text)
        listed, ids = parsed.parts
        axes = [axis.children for axis in items(listed)]
        names = tuple(str(name or default_axis_name(position)) for position, (name, _) in enumerate(axes))
        return Mesh(names, tuple(parsed.number(size) for _, size in axes), parsed.numbers(ids))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def in_order(self) -> bool:
        return self.device_ids == tuple(range(self.size))

    @cached_property
    def coordinates(self) -> dict[int, tuple[int, ...]]:
        """Where each device stands, by its id."""
        return dict(zip(self.device_ids, itertools.product(*map(range, self.shape)), strict=True))

    def __str__(self) -> str:
        axes = ",".join(f"{name}={size}" for name, size in zip(self.names, self.shape, strict=True))
        return axes if self.in_order else f"{axes}@{commas(self.device_ids)}"
