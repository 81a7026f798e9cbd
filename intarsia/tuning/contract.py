"""The boundary between a job's logic and the worker that hosts it.

A job is a chain of short tasks. `intarsia.tuning.tasks.run_task` does one, given a `JobContext`, and says what
comes next. It may run twice, on any worker with the job's device fingerprint. It never opens the user's model
itself: that happens in functions sent to the child process.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from intarsia.devices.device import Device
from intarsia.jobs import JobOptions, JobResult, Measurement, Progress, TensorLayout

TaskKind = Literal["prepare", "measure", "search", "race"]
Json = Mapping[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class JobFiles:
    model: Path  # with its weight files beside it, as ordinary files
    inputs: Path | None
    scratch: Path  # this worker's folder for the job; it may be empty again at the next task


class JobContext(Protocol):
    @property
    def job_id(self) -> str: ...

    @property
    def graph_id(self) -> str: ...

    @property
    def options(self) -> JobOptions: ...

    @property
    def device(self) -> Device: ...

    @property
    def files(self) -> JobFiles: ...

    @property
    def state(self) -> Json:
        """As the last `Advance` left it; empty at first."""

    @property
    def measuring_seconds(self) -> float:
        """The total duration of the job's finished `measure` tasks."""

    @property
    def working_seconds(self) -> float:
        """This task's duration so far. Like `measuring_seconds`, it leaves out waits for the timing lock."""

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float) -> T:
        """Run a module-level function in the child, holding the device's timing lock.

        An `IntarsiaError` is raised again here, and the child lives on. Any other exception is a crash, since a
        CUDA context may be spoilt: the child is replaced, and `ChildFailedError` is raised.
        """

    def costs(self, keys: Sequence[str]) -> dict[str, list[Measurement]]:
        """The rows that hold for this job's graph and have not expired. A key without rows has no entry."""

    def winners(self, family: str) -> Sequence[Measurement]:
        """The fastest row of each recent key of the family on this device."""

    def reserve(self, key: str) -> None:
        """Call before measuring a key. If another worker is measuring it, the task ends here and runs again later."""

    def record(self, measurements: Sequence[Measurement]) -> None:
        """Commit at once. A row replaces an expired one for its key and schedule, and otherwise the first stays.

        A WRONG row is kept apart, for this job's graph alone, so it can stand beside an OK row. It replaces
        one that was wrong by a stricter tolerance.
        """

    def measured_keys(self) -> set[str]:
        """The keys for which this job has recorded a row."""

    def verdict(self, key: str) -> Json | None: ...

    def report(self, progress: Progress) -> None: ...


@dataclass(frozen=True)
class Advance:
    """Store the state and queue a `measure` task for each batch, in order. When all have ended, queue `then`."""

    state: Json
    then: TaskKind
    batches: Sequence[Json] = ()
    verdict: tuple[str, Json] | None = None  # as in `Finish`, for one of several sizes


@dataclass(frozen=True)
class Finish:
    """The job succeeded. All of this is stored in one transaction, after its files have reached the blob store."""

    result: JobResult
    plan: Path
    explanation: Path  # an `Explanation`, as JSON
    layouts: Sequence[TensorLayout]
    verdict: tuple[str, Json] | None  # replaces any other under its key
