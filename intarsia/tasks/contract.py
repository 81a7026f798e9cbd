"""The boundary between a job's logic and the worker that hosts it.

`intarsia.tasks.steps.run_task` does one task, given a `JobContext`, and says what comes next. A task may run twice, on
any worker with the job's device fingerprint.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from intarsia.devices.device import Device
from intarsia.jobs import JobOptions, JobResult, Progress, TensorLayout
from intarsia.tuning.cost_store import CostStore
from intarsia.tuning.records import JobFiles, Json

TaskKind = Literal["prepare", "measure", "search", "race"]
KeyedVerdict = tuple[str, Json]
T = TypeVar("T")


class JobContext(CostStore, Protocol):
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
    def new_verdict(self) -> KeyedVerdict | None:
        """What `keep_verdict` was given. It is stored with the task's outcome."""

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

    def report(self, progress: Progress) -> None: ...


@dataclass(frozen=True)
class Advance:
    """Store the state and queue a `measure` task for each batch, in order. When all have ended, queue `then`."""

    state: Json
    then: TaskKind
    batches: Sequence[Json] = ()
    verdict: KeyedVerdict | None = None


@dataclass(frozen=True)
class Finish:
    """The job succeeded. All of this is stored in one transaction, after its files have reached the blob store."""

    result: JobResult
    plan: Path
    explanation: Path  # an `Explanation`, as JSON
    layouts: Sequence[TensorLayout]
    verdict: KeyedVerdict | None  # replaces any other under its key
