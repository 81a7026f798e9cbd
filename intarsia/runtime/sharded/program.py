"""What every rank of a sharded plan does: stages of computation, and moves between them.

Steps pass numbered *values*, each a tensor in one placement. Ranks differ only in the shards that they hold.
"""

from __future__ import annotations

from functools import cached_property

from pydantic import BaseModel, ConfigDict

from intarsia.errors import BadInputError
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import Placement, parse_placement

FORMAT_VERSION = 1


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Value(_Frozen):
    tensor: str
    placement: str

    @cached_property
    def parsed(self) -> Placement:
        return parse_placement(self.placement, partial=True)


class Step(_Frozen):
    stage: int | None  # which of the plan's stages it runs; None moves its one input to its one output
    inputs: list[int]
    outputs: list[int]


class Program(_Frozen):
    format: int = FORMAT_VERSION
    mesh: str
    dtensor_mesh: str = ""  # as the model's DTensor annotations spelt it, so that an export can answer in them
    placements: dict[str, str]  # by tensor, for reports and exports
    values: list[Value]
    inputs: list[int]
    outputs: list[int]
    stored: list[int]  # the constants that steps take as values
    weights: dict[str, Value]  # the stages' constants that are shards of the plan's
    steps: list[Step]

    @cached_property
    def grid(self) -> Mesh:
        return Mesh.parse(self.mesh)

    @cached_property
    def parsed_placements(self) -> dict[str, Placement]:
        return {name: parse_placement(text, partial=True) for name, text in self.placements.items()}

    @cached_property
    def spent(self) -> list[list[int]]:
        """For each step, the values that nothing needs after it."""
        last = {value: number for number, step in enumerate(self.steps) for value in step.inputs}
        return [
            [value for value in dict.fromkeys(step.inputs) if last[value] == number and value not in self.outputs]
            for number, step in enumerate(self.steps)
        ]

    @staticmethod
    def read(stored: object) -> Program:
        if isinstance(stored, dict) and stored["format"] > FORMAT_VERSION:
            raise BadInputError(f"the plan has sharding format {stored['format']}; upgrade Intarsia to read it")
        return Program.model_validate(stored)
