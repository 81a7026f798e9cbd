"""What a plan holds. Steps pass numbered *values*: a tensor in one memory order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from intarsia.devices.device import Target
from intarsia.graph.types import Array, ValueType
from intarsia.layout.order import Order, inverse
from intarsia.runtime.kernel import Kernel


@dataclass(frozen=True)
class Step:
    backend: str
    kernel: Kernel
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class DeviceProgram:
    """One way from the model's inputs to its outputs."""

    values: tuple[ValueType, ...]  # with the axes in memory order
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    steps: tuple[Step, ...]
    fixed: Mapping[int, str]  # the outputs that are constants
    side_by_side: bool = False  # whether an accelerator runs independent steps at once
    orders: Mapping[int, Order] = field(default_factory=dict)  # of the inputs and outputs that are not row-major
    aliases: Mapping[str, str] = field(default_factory=dict)  # the plan's names for constants of this route alone

    @property
    def input_types(self) -> list[ValueType]:
        """With the axes in the model's own order."""
        return [
            self.values[value].transposed(inverse(self.orders[value])) if value in self.orders else self.values[value]
            for value in self.inputs
        ]


@dataclass(frozen=True)
class PartitionRecord:
    """One partition, for export."""

    backend: str
    rule_name: str
    nodes: Sequence[str]
    layouts: Mapping[str, Sequence[int]]  # of the boundary tensors that are not row-major


@dataclass(frozen=True)
class Manifest:
    target: Target
    inputs: Mapping[str, ValueType]  # as the model declares them, symbols and all
    outputs: Sequence[str]
    optional: Sequence[str]  # inputs whose defaults are among the constants
    constants: Mapping[str, Array]
    tuned: DeviceProgram
    fallback: DeviceProgram  # the model as written, in ONNX Runtime
    model: bytes  # as written, with its large weights left in `constants`
    decisions: Sequence[PartitionRecord]
    team_library: bytes = b""
    module: bytes = b""  # the caller's file, if it was StableHLO
    other_sizes: Sequence[DeviceProgram] = ()  # `tuned` and `decisions` are the first size's
    orders: Mapping[str, Order] = field(default_factory=dict)  # of the inputs and outputs that were given a mode
    sharding: Mapping[str, Any] | None = None  # an `intarsia.runtime.sharded.program.Program`, as JSON
    stages: Sequence[DeviceProgram] = ()  # what each rank runs between its collectives, in place of `tuned`
