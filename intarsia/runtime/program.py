"""What one device runs. Steps pass numbered *values*, each a tensor in one memory order."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from intarsia.graph.sizes import Symbol, symbols_of
from intarsia.graph.types import ValueType
from intarsia.layout.order import Order
from intarsia.runtime.kernel import Kernel


@dataclass(frozen=True)
class Body:
    program: DeviceProgram  # whose inputs are a Loop's turn, the carried values, the scanned items and the captures
    captures: tuple[str, ...]


@dataclass(frozen=True)
class ScanAxis:
    axis: int
    step: int  # 1 or -1


@dataclass(frozen=True)
class ControlFlow:
    """An If, a Loop or a Scan with programs for its bodies. Tensors have the model's names."""

    op: str
    operands: tuple[str, ...]
    inputs: tuple[str, ...]  # of the step
    constants: tuple[str, ...]  # the operands that are not among those
    results: tuple[int, ...]  # the positions among the node's outputs of those that the step gives
    bodies: dict[str, Body]  # by the node's attribute
    input_axes: tuple[ScanAxis, ...] = ()
    output_axes: tuple[ScanAxis, ...] = ()


@dataclass(frozen=True)
class Step:
    backend: str
    kernel: Kernel
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    control: ControlFlow | None = (
        None  # with it, the kernel is the whole node, for the runs that the bodies do not take
    )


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
        names = [*(name for step in self.steps for name in step.kernel.constants), *self.fixed.values()]
        for flow in (step.control for step in self.steps if step.control):
            names += [*flow.constants, *(name for body in flow.bodies.values() for name in body.program.constants)]
        return names
