"""What a plan holds. Steps pass numbered *values*: a tensor in one memory order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from intarsia.backends.protocol import Kernel
from intarsia.devices.device import Target
from intarsia.graph.ir import Array, ValueType


@dataclass(frozen=True)
class Step:
    backend: str
    kernel: Kernel
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Route:
    """One way from the model's inputs to its outputs."""

    values: tuple[ValueType, ...]  # with the axes in memory order
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    steps: tuple[Step, ...]
    fixed: Mapping[int, str]  # the outputs that are constants


@dataclass(frozen=True)
class Decision:
    """One partition, for export."""

    backend: str
    rule_name: str
    nodes: Sequence[str]
    layouts: Mapping[str, Sequence[int]]  # of the boundary tensors that are not row-major


@dataclass(frozen=True)
class PlanData:
    target: Target
    inputs: Mapping[str, ValueType]  # as the model declares them, symbols and all
    outputs: Sequence[str]
    optional: Sequence[str]  # inputs whose defaults are among the constants
    constants: Mapping[str, Array]
    tuned: Route
    fallback: Route  # the model as written, in ONNX Runtime
    model: bytes  # as written, with its large weights left in `constants`
    decisions: Sequence[Decision]
    team_library: bytes = b""
    sharding: Mapping[str, Any] | None = None  # an `intarsia.sharding.program.Program`, as JSON
    stages: Sequence[Route] = ()  # what each rank runs between its collectives, in place of `tuned`
