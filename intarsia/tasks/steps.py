"""Runs a tuner as a chain of tasks. Each starts it from the job's checkpoint, and ends where it would have to wait."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from intarsia.errors import IntarsiaError
from intarsia.isolation.child import ChildFailedError
from intarsia.jobs import Progress
from intarsia.tasks.contract import Advance, Finish, JobContext, TaskKind
from intarsia.tasks.driver import Checkpoint, first_request, tuner_for
from intarsia.tasks.remote import RemoteWorkload
from intarsia.tuning.records import Batch, Json
from intarsia.tuning.scheduler import Resumption


def run_task(kind: TaskKind, payload: Json, context: JobContext) -> Advance | Finish | None:
    checkpoint = Checkpoint.model_validate(context.state)
    if kind == "measure" and checkpoint == Checkpoint():
        return None  # an older release began the job. It starts again, from the costs that it has stored.
    request, scheduler = first_request(context.files, context.options, context.device), _TaskScheduler(context, kind)
    try:
        tuner = tuner_for(request, lambda each: RemoteWorkload(context, each), context, scheduler, checkpoint)
        if kind == "measure":
            tuner.measure_batch(Batch.model_validate(payload))
            return None
        saved = tuner.tune()
    except _Suspended as suspended:
        batches = [batch.model_dump(mode="json") for batch in suspended.batches]
        return Advance(checkpoint.model_dump(mode="json"), suspended.then, batches, context.new_verdict)
    except ChildFailedError as error:
        raise IntarsiaError(f"the worker's child process failed in {' '.join(error.__notes__)}: {error}") from error
    return Finish(saved.result, saved.plan, saved.explanation, saved.layouts, context.new_verdict)


@dataclass
class _Suspended(Exception):
    then: Resumption
    batches: Sequence[Batch] = ()


@dataclass(frozen=True)
class _TaskScheduler:
    context: JobContext
    kind: TaskKind

    @property
    def measuring_seconds(self) -> float:
        return self.context.measuring_seconds + (self.context.working_seconds if self.kind == "measure" else 0)

    def measure(self, batches: Sequence[Batch], measure_one: Callable[[Batch], None]) -> None:
        raise _Suspended("search", batches)

    def checkpoint(self, then: Resumption) -> None:
        raise _Suspended(then)

    def report(self, progress: Progress) -> None:
        self.context.report(progress)
