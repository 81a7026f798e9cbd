"""What every rank of a sharded plan does: it runs device programs, called stages, and reshards tensors between them.

Steps pass numbered *values*, each a tensor in one placement. Ranks differ only in the shards that they hold.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from intarsia import layout  # its names load on first use, which spares every plan that is not sharded
from intarsia.runtime.program import DeviceProgram

if TYPE_CHECKING:
    from intarsia.layout.placement import Placement


@dataclass(frozen=True)
class PlacedValue:
    tensor: str
    placement: str
    padded: dict[int, int] = field(default_factory=dict)  # the size of each axis that is split unevenly

    @cached_property
    def parsed(self) -> Placement:
        return layout.parse_placement(self.placement, partial=True)


@dataclass(frozen=True)
class RankStep:
    stage: int | None  # which stage it runs; None reshards its one input to its one output
    inputs: list[int]
    outputs: list[int]


@dataclass(frozen=True)
class ShardedProgram:
    mesh: str
    dtensor_mesh: str  # as the model's DTensor annotations spelt it, so that an export can answer in them
    placements: dict[str, str]  # by tensor, for reports and exports
    values: list[PlacedValue]
    inputs: list[int]
    outputs: list[int]
    stored: list[int]  # the constants that steps take as values
    weights: dict[str, PlacedValue]  # the stages' constants that are shards of the plan's
    steps: list[RankStep]
    stages: tuple[DeviceProgram, ...] = ()  # empty until they have been tuned
    kind: Literal["sharded"] = "sharded"

    @cached_property
    def grid(self) -> layout.Mesh:
        return layout.Mesh.parse(self.mesh)

    @cached_property
    def parsed_placements(self) -> dict[str, Placement]:
        return {name: layout.parse_placement(text, partial=True) for name, text in self.placements.items()}

    @cached_property
    def spent(self) -> list[list[int]]:
        """For each step, the values that nothing needs after it."""
        last = {value: number for number, step in enumerate(self.steps) for value in step.inputs}
        return [
            [value for value in dict.fromkeys(step.inputs) if last[value] == number and value not in self.outputs]
            for number, step in enumerate(self.steps)
        ]
