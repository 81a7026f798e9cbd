"""A compiled kernel, as a plan stores it, and the two ways in which a loaded one is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from intarsia.runtime.engine import Launch


@dataclass(frozen=True)
class Kernel:
    """A compiled region, as a plan stores it. It holds no weight values, so it suits any copy of the model."""

    binary: bytes = b""
    settings: Mapping[str, Any] = field(default_factory=dict)  # JSON
    constants: tuple[str, ...] = ()  # the region's constants that `load` needs, in order
    workspace_bytes: int = 0  # scratch memory that other kernels may overwrite between runs
    faults: tuple[str, ...] = ()  # the error for each non-zero status, from 1
    adjacent_outputs: bool = False  # whether each output must start at the first aligned byte after the one before


@runtime_checkable
class DeviceStep(Protocol):
    """A loaded kernel that works on the engine's memory, with static shapes."""

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> Sequence[Launch]:
        """Fill in the addresses. `status` points at an int32 that the kernel sets when it meets a fault.

        The step may be bound many times, and outlives its launches.
        """


class HostStep(Protocol):
    """A loaded kernel that takes and returns row-major NumPy arrays, of any shape. Safe across threads."""

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """The results belong to the caller."""
