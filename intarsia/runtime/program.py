"""What one device runs. Steps pass numbered *values*, each a tensor in one memory order."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from intarsia.layout.order import Order
from intarsia.runtime.encoding import StoredType
from intarsia.runtime.kernel import Kernel


@dataclass(frozen=True)
class Step:
    backend: str
    kernel: Kernel
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class DeviceProgram:
    values: tuple[StoredType, ...]  # with the axes in memory order
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    steps: tuple[Step, ...]
    fixed: dict[int, str]  # the outputs that are constants
    side_by_side: bool = False  # whether an accelerator runs independent steps at once
    orders: dict[int, Order] = field(default_factory=dict)  # of the inputs and outputs that are not row-major
    kind: Literal["device"] = "device"

    @property
    def constants(self) -> list[str]:
        """The names of those that it reads."""
        return [*(name for step in self.steps for name in step.kernel.constants), *self.fixed.values()]
