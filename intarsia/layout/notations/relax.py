"""TVM Relax's placements, such as `S[0], R`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from intarsia.layout.notations.context import NotationContext
from intarsia.layout.placement import REPLICATED, Placement, Split, check_placement, parse_placement, placement_text
from intarsia.layout.sharding import Sharding
from intarsia.layout.syntax import InexpressibleError

NAME = "relax-placement"


@dataclass(frozen=True)
class RelaxPlacement:
    entries: Placement

    @staticmethod
    def parse(text: str) -> RelaxPlacement:
        return RelaxPlacement(parse_placement(text))

    @staticmethod
    def of(sharding: Sharding) -> RelaxPlacement:
        """One device is a mesh of size 1."""
        sharding.refuse_guidance(NAME)
        if sharding.axes.open:
            raise InexpressibleError(NAME, "a tensor axis that is left to the compiler")
        if sharding.axes.unreduced:
            raise InexpressibleError(NAME, "a partial sum")
        return RelaxPlacement(sharding.closed_placement(NAME) or (REPLICATED,))

    def check(self, context: NotationContext) -> None:
        check_placement(self.entries, context.mesh, None if context.shape is None else len(context.shape))
        if context.mesh and context.shape is not None:
            self.sharding(context).check_shape(context.shape)

    def sharding(self, context: NotationContext) -> Sharding:
        return Sharding.of(self.entries, context.need_mesh(), context.need_rank())

    def describe(self) -> dict[str, Any]:
        return {"tensor_axis_by_mesh_axis": [each.axis if isinstance(each, Split) else None for each in self.entries]}

    def __str__(self) -> str:
        return placement_text(self.entries)
