"""All that a plan holds. These types are the schema of `plan.json`."""

from __future__ import annotations

from dataclasses import dataclass, field

from intarsia.devices.device import Target
from intarsia.graph.declarations import ModelDeclarations
from intarsia.graph.types import Array, ValueType
from intarsia.layout.order import Order
from intarsia.runtime.guards import SizeGuard
from intarsia.runtime.program import DeviceProgram
from intarsia.runtime.sharded.program import ShardedProgram


@dataclass(frozen=True)
class StatePair:
    """An output that a session feeds to an input in the next run."""

    input: str
    output: str
    axis: int | None = None  # along which it grows
    capacity: int = 0  # the longest that the input may be along it
    longest: int = 0  # and the output


@dataclass(frozen=True)
class PartitionRecord:
    """What the tuner decided for one partition. Exports show it, and running does not need it."""

    backend: str
    rule_name: str
    nodes: list[str]
    layouts: dict[str, list[int]]  # of the boundary tensors that are not row-major


@dataclass(frozen=True)
class Variant:
    """The model as it was tuned for the sizes that its guard admits."""

    guard: SizeGuard
    program: DeviceProgram | ShardedProgram
    partitions: tuple[PartitionRecord, ...]
    # These take the place of the plan's constants of the same names. They were folded from this variant's shapes.
    constants: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class MeasuredLatency:
    """What the job's race found at one size, in microseconds."""

    dims: dict[str, int]
    latency_us: float
    baselines: dict[str, float | None]  # None for a runtime that failed or was wrong


@dataclass(frozen=True)
class Manifest:
    target: Target
    inputs: dict[str, ValueType]  # as the model declares them, symbols and all
    outputs: tuple[str, ...]
    optional: tuple[str, ...]  # the inputs whose defaults are among the constants
    constants: dict[str, Array]
    variants: tuple[Variant, ...]  # a run takes the first whose guard admits its inputs
    fallback: DeviceProgram  # the model as written, in ONNX Runtime, for any other run
    model: bytes  # as written, with its large weights left in `constants`
    team_library: bytes = b""  # `cpu/team.c`, compiled
    module: bytes = b""  # the caller's file, if it was StableHLO
    orders: dict[str, Order] = field(default_factory=dict)  # of the inputs and outputs that were given a mode
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)  # the ends of each dimension that has a range
    state: tuple[StatePair, ...] = ()
    declared: ModelDeclarations = field(default_factory=ModelDeclarations)
    latencies: tuple[MeasuredLatency, ...] = ()  # of each variant

    @property
    def result_names(self) -> tuple[str, ...]:
        """As callers know the outputs. StableHLO's results have positions, and no names."""
        return tuple(map(str, range(len(self.outputs)))) if self.module else self.outputs

    @property
    def output_types(self) -> dict[str, ValueType]:
        """As the model declares them, by the callers' names. Format 1 kept only their element types."""
        ends = zip(self.result_names, self.outputs, self.fallback.outputs, strict=True)
        return {name: self.declared.outputs.get(tensor, self.fallback.values[value]) for name, tensor, value in ends}
