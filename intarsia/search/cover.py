"""What the search takes and returns. A layout is any hashable value, and None is the default one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

ConversionCost = Callable[[str, Hashable, Hashable], float | None]
"""The cost of converting a tensor from a source to a target layout, or None if that is impossible."""


@dataclass(frozen=True, slots=True)
class Choice:
    """A candidate at one choice of boundary layouts. A tensor that is not listed has the default layout."""

    nodes: int
    cost: float
    layouts: Mapping[str, Hashable] = field(default_factory=dict)


@dataclass(frozen=True)
class Conversion:
    tensor: str
    source: Hashable
    target: Hashable
    cost: float


@dataclass(frozen=True)
class Cover:
    chosen: tuple[int, ...]  # indices into the choices, in an order that can run
    conversions: tuple[Conversion, ...]  # in order of first use
    total_cost: float
    gap: float  # the share of the total that a better cover might save; 0 once it is proved cheapest


@dataclass(frozen=True)
class NoCover:
    """`uncovered` are the nodes that no usable choice holds, or else the fewest that the choices must leave out."""

    uncovered: tuple[int, ...]
