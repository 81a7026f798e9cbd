"""What one device runs. Steps pass numbered *values*, each a tensor in one memory order."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from intarsia.graph.sizes import Symbol, symbols_of
from intarsia.graph.types import ValueType
from intarsia.layout.order import Order
from intarsia.runtime.kernel import Kernel


@dataclass(frozen=True)
class Step:
    backend: str
    kernel: Kernel
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class DeviceProgram:
    values: tuple[ValueType, ...]  # with the axes in memory order
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    steps: tuple[Step, ...]
    fixed: dict[int, str]  # the outputs that are constants, and the folded sizes that a runtime reads
    side_by_side: bool = False  # whether an accelerator runs independent steps at once
    orders: dict[int, Order] = field(default_factory=dict)  # of the inputs and outputs that are not row-major
    kind: Literal["device"] = "device"

    @property
    def symbols(self) -> list[Symbol]:
        """Of the sizes that each run gives."""
        extents = [extent for known in self.values for extent in (*(known.shape or ()), *known.contents)]
        return symbols_of([*extents, *(size for step in self.steps for size in step.kernel.sizes)])

    @property
    def constants(self) -> list[str]:
        """The names of those that it reads."""
        return [*(name for step in self.steps for name in step.kernel.constants), *self.fixed.values()]
