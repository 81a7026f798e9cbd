"""An engine holds memory on one device and runs launches there. The plan runtime and the timers use only this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from intarsia.graph.types import Array, ValueType
from intarsia.runtime.formulas import Sizes

ALIGNMENT = 256  # cuBLASLt's heuristics assume it

Launch = Any
"""One piece of work with its pointers filled in. What it is stays between an engine and its backends."""


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class Memory(Protocol):
    """Device bytes, aligned to `ALIGNMENT` and freed when collected."""

    @property
    def pointer(self) -> int: ...

    def view(self, offset: int, value_type: ValueType) -> Any:
        """A row-major array of the device's own kind (NumPy or CuPy) over part of this memory."""


class Segment(Protocol):
    """Launches that run in order with no return to Python: a list of native calls, or a CUDA graph."""

    def run(self) -> None:
        """Start the work. `Engine.read` and `Engine.clone` come after it."""

    def profile(self) -> list[float]:
        """Run once, and give each step's time in microseconds."""


class Engine(Protocol):
    """An accelerator's engine serves one run at a time. Memory may be shared among the engines of one device."""

    def allocate(self, nbytes: int) -> Memory: ...

    def upload(self, array: Array) -> Memory:
        """A constant's row-major bytes. They are never written, so a CPU need not copy them."""

    def write(self, view: Any, array: Any) -> None:
        """Copy a host or device array of the same shape and dtype into a view."""

    def read(self, view: Any) -> Array:
        """A view's contents on the host, valid until the next segment runs."""

    def owns(self, array: Any) -> bool:
        """Whether this is an array on an accelerator, as opposed to the host's."""

    def clone(self, view: Any, on_device: bool) -> Any:
        """A copy that the caller keeps. One on the device may also be made of a host array."""

    def segment(self, steps: Sequence[Sequence[Launch]]) -> Segment: ...

    def stopwatch(
        self, launches: Sequence[Launch], inputs: Sequence[Any], model_bytes: int, sizes: Sizes = ()
    ) -> Callable[[], float]:
        """A function that takes one timing sample of the launches at their typical `sizes`, in microseconds.

        The caches are left as a model with `model_bytes` of weights would leave them: the views in `inputs` are
        warm, and weights are only as warm as that much other data allows.
        """


@dataclass(frozen=True)
class StreamSlot:
    """Where a step of a segment runs: behind the earlier steps of its lane, and behind the steps in `after`."""

    lane: int
    after: tuple[int, ...] = ()


class FaultReport(Protocol):
    """Brings the steps' status words to the host, with no copy to wait for."""

    def closing(self, results: Sequence[Any]) -> Sequence[Launch]:
        """Launches that end a segment. If a word is set, they fill the views with NaN, report it, and clear it."""

    def take(self) -> tuple[int, int] | None:
        """A step's number and status, if one was reported since the last call."""


@runtime_checkable
class Accelerator(Protocol):
    """What an engine offers besides, if its device works through queues."""

    def current(self) -> AbstractContextManager[object]:
        """Within it, this thread uses the engine's device."""

    def callers_stream(self) -> AbstractContextManager[None]:
        """Within it, copies and segments join the caller's own queue of work. A caller's array is read only here."""

    def branches(
        self, steps: Sequence[Sequence[Launch]], slots: Sequence[StreamSlot], closing: Sequence[Launch] = ()
    ) -> Segment:
        """A segment whose lanes run side by side. `closing` follows them all, and is no step."""

    def fault_report(self, status: Any) -> FaultReport: ...

    def wait(self) -> None:
        """For all that was queued."""

    def disturbed(self, since: float) -> bool:
        """Whether another process is known to have computed on the device since that `time.time()`."""
