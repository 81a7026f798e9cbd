"""Claims a task, runs it and stores what came of it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable

from intarsia.errors import BadInputError, IntarsiaError
from intarsia.tuning.contract import Advance, Finish, JobContext, Json, TaskKind
from intarsia_store.errors import StoreUnavailableError
from intarsia_store.routing import choose_offer
from intarsia_store.store import Store
from intarsia_store.tasks import Claim, LeaseLost
from intarsia_worker.bench import Bench
from intarsia_worker.context import TaskContext, WorkerStopping
from intarsia_worker.workspace import Workspace

TaskFunction = Callable[[TaskKind, Json, JobContext], Advance | Finish | None]

_SMALL_CHILD_BYTES = 512 << 20

_log = logging.getLogger(__name__)


class TaskRunner:
    """`run` is for the main thread. `renew_lease` and `forget_ended_jobs` may be called from another meanwhile."""

    def __init__(
        self,
        worker_id: str,
        store: Store,
        bench: Bench,
        workspace: Workspace,
        run_task: TaskFunction,
        stopping: Callable[[], bool],
    ) -> None:
        self._worker_id = worker_id
        self._store = store
        self._bench = bench
        self._workspace = workspace
        self._run_task = run_task
        self._stopping = stopping
        self._busy = threading.Lock()
        self._claim: Claim | None = None

    def run(self, task_id: int) -> None:
        try:
            with self._busy:
                self._claim_and_run(task_id)
            self.forget_ended_jobs()
        except StoreUnavailableError as error:
            _log.warning("task %d is left for the sweep: %s", task_id, error)

    def renew_lease(self) -> None:
        if (claim := self._claim) is not None:
            self._store.tasks.renew(claim)

    def forget_ended_jobs(self) -> None:
        """Remove their files, and end the child if it holds much. A small one saves the next job its start."""
        if not self._busy.acquire(blocking=False):
            return
        try:
            if known := self._workspace.job_ids:
                for job_id in known - self._store.jobs.unfinished(known):
                    if self._bench.offer.device.kind != "cpu" or self._bench.child.resident_bytes > _SMALL_CHILD_BYTES:
                        self._bench.child.close()
                    self._workspace.remove(job_id)
        finally:
            self._busy.release()

    def _claim_and_run(self, task_id: int) -> None:
        claim = self._claim = self._store.tasks.claim(task_id, self._worker_id, self._bench.offer.device)
        if claim is None:
            return
        try:
            self._settle(claim)
        except LeaseLost:
            _log.info("job %s: its %s task was cancelled or has gone to another worker", claim.job_id, claim.kind)
        finally:
            self._claim = None

    def _settle(self, claim: Claim) -> None:
        tasks = self._store.tasks
        try:
            self._execute(claim)
        except WorkerStopping:
            tasks.release(claim)
        except StoreUnavailableError:
            raise
        except (IntarsiaError, OSError) as error:
            _log.info("job %s failed: %s", claim.job_id, error)
            tasks.fail(claim, str(error), bad_input=isinstance(error, BadInputError))
        except Exception as error:
            _log.exception("job %s failed in its %s task", claim.job_id, claim.kind)
            message = f"internal error ({type(error).__name__}: {error}); the worker's log has the details"
            tasks.fail(claim, message, bad_input=False)

    def _execute(self, claim: Claim) -> None:
        if self._stopping():
            raise WorkerStopping
        _log.info("job %s: %s task %d, attempt %d", claim.job_id, claim.kind, claim.task_id, claim.attempt)
        # The service cannot check this for a job that it accepts while no worker is up.
        choose_offer([self._bench.offer], claim.options.device, claim.options.backends)
        context = TaskContext(self._store, self._bench, claim, self._workspace.files(claim), self._stopping)
        match self._run_task(claim.kind, claim.payload, context):
            case Advance() as advance:
                self._store.tasks.advance(claim, advance)
            case Finish() as finish:
                self._store.tasks.succeed(claim, finish, *map(self._store.blobs.add, (finish.plan, finish.explanation)))
                _log.info("job %s succeeded", claim.job_id)
            case None if claim.kind == "measure":
                self._store.tasks.finish_batch(claim, context.working_seconds)
            case other:
                raise TypeError(f"a {claim.kind} task returned {other!r}")
