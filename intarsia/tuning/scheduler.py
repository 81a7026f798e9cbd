"""Decides where and when a tuner's batches are measured: here and now, or by a fleet of workers.

A job's scheduler ends the running task at `measure` and at `checkpoint`. The job's next task starts the tuner again
from its state, so the state must say by then what has been done.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from intarsia.jobs import Progress
from intarsia.tuning.records import Batch

Resumption = Literal["prepare", "search", "race"]


class Scheduler(Protocol):
    @property
    def measuring_seconds(self) -> float:
        """Spent on batches so far, the one in hand included."""

    def measure(self, batches: Sequence[Batch], measure_one: Callable[[Batch], None]) -> None: ...

    def checkpoint(self, then: Resumption) -> None: ...

    def report(self, progress: Progress) -> None: ...


class InProcess:
    def __init__(self) -> None:
        self._spent = 0.0
        self._began: float | None = None

    @property
    def measuring_seconds(self) -> float:
        return self._spent + (0 if self._began is None else time.monotonic() - self._began)

    def measure(self, batches: Sequence[Batch], measure_one: Callable[[Batch], None]) -> None:
        self._began = time.monotonic()
        for batch in batches:
            measure_one(batch)
        self._spent, self._began = self.measuring_seconds, None

    def checkpoint(self, then: Resumption) -> None:
        """The state stays in memory."""

    def report(self, progress: Progress) -> None:
        """Nobody is watching."""
