"""All that a plan holds. These types are the schema of `plan.json`, which pydantic writes and validates."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import ConfigDict, Discriminator

from intarsia.devices.device import Target
from intarsia.layout.order import Order
from intarsia.runtime.encoding import StoredArray, StoredBytes, StoredType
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
    program: Annotated[DeviceProgram | ShardedProgram, Discriminator("kind")]
    partitions: tuple[PartitionRecord, ...]
    # These take the place of the plan's constants of the same names. They were folded from this variant's shapes.
    constants: dict[str, StoredArray] = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    __pydantic_config__ = ConfigDict(ser_json_inf_nan="constants")  # a kernel's settings may hold an infinity

    target: Target
    inputs: dict[str, StoredType]  # as the model declares them, symbols and all
    outputs: tuple[str, ...]
    optional: tuple[str, ...]  # the inputs whose defaults are among the constants
    constants: dict[str, StoredArray]
    variants: tuple[Variant, ...]  # a run takes the first whose guard admits its inputs
    fallback: DeviceProgram  # the model as written, in ONNX Runtime, for any other run
    model: StoredBytes  # as written, with its large weights left in `constants`
    team_library: StoredBytes = b""  # `cpu/team.c`, compiled
    module: StoredBytes = b""  # the caller's file, if it was StableHLO
    orders: dict[str, Order] = field(default_factory=dict)  # of the inputs and outputs that were given a mode
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)  # the ends of each dimension that has a range
    state: tuple[StatePair, ...] = ()
