"""Claims tasks, runs them and stores what came of them."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from intarsia.errors import BadInputError, IntarsiaError
from intarsia.tasks.contract import Advance, Finish, JobContext, TaskKind
from intarsia.tuning.records import Json
from intarsia_store.queue.lease import lease_ms
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.queue.tasks import Claim, LeaseLost
from intarsia_worker.context import TaskContext
from intarsia_worker.interruptions import HandBack, WorkerFault
from intarsia_worker.logs import log_fields
from intarsia_worker.resources import WorkerResources
from intarsia_worker.workspace import Workspace

TaskFunction = Callable[[TaskKind, Json, JobContext], Advance | Finish | None]

_SMALL_CHILD_BYTES = 512 << 20

_log = logging.getLogger(__name__)


class TaskRunner:
    """`work` is for the main thread, and `heartbeat` may be called from another meanwhile."""

    def __init__(self, resources: WorkerResources, workspace: Workspace, run_task: TaskFunction) -> None:
        self._resources = resources
        self._tasks = resources.store.tasks
        self._retrying = resources.retrying
        self._workspace = workspace
        self._run_task = run_task
        self._busy = threading.Lock()
        self._claim: Claim | None = None
        self._fault: str | None = None

    def work(self) -> None:
        """Until nothing is waiting that this worker can do."""
        resources = self._resources
        with suppress(HandBack):  # it is stopping, and the sweep finds whatever it could not hand back
            while not resources.stopping():
                with self._busy:
                    claim = self._retrying(
                        self._tasks.claim, resources.worker_id, resources.pool, resources.bench.offer
                    )
                    if claim is None:
                        return
                    with log_fields(job_id=claim.job_id, task_id=claim.task_id, worker_id=resources.worker_id):
                        self._hold(claim)
                    if self._fault:
                        self._stay_out_of_service()
                self._retrying(self._forget_ended_jobs)

    def heartbeat(self) -> None:
        if (claim := self._claim) is not None:
            self._tasks.renew(claim)
            self._resources.reservations.renew()
        self._announce()
        self._forget_ended_jobs()

    def _announce(self) -> None:
        resources = self._resources
        resources.store.workers.announce(resources.worker_id, resources.pool, resources.bench.offer, self._fault)

    def _hold(self, claim: Claim) -> None:
        self._claim = claim
        _log.info("starting a %s task, attempt %d", claim.kind, claim.attempt)
        try:
            self._settle(claim)
        except LeaseLost:
            _log.info("the task was cancelled or has gone to another worker")
        finally:
            self._claim = None
        if claim.kind == "measure":
            self._retrying(self._resources.reservations.release)

    def _settle(self, claim: Claim) -> None:
        try:
            self._attempt(claim)
        except HandBack as interruption:
            self._hand_back(claim, interruption)
        except WorkerFault as fault:
            if self._resources.pool == SHARED_POOL:
                self._fault = str(fault)
                self._hand_back(claim, HandBack("the worker is unfit"))
            else:  # no other worker will come, and a command must not wait for ever
                self._fail(claim, f"the worker cannot measure, because {fault}; what it has measured is kept")

    def _attempt(self, claim: Claim) -> None:
        try:
            self._execute(claim)
        except BadInputError as error:
            self._fail(claim, str(error), bad_input=True)
        except (IntarsiaError, OSError) as error:
            if fault := self._resources.find_fault():
                raise WorkerFault(fault) from error
            self._fail(claim, str(error))
        except Exception as error:
            _log.exception("the task met an internal error")
            self._fail(claim, f"internal error ({type(error).__name__}: {error}); the worker's log has the details")

    def _execute(self, claim: Claim) -> None:
        context = TaskContext(self._resources, claim, self._retrying(self._workspace.files, claim))
        try:
            outcome = self._run_task(claim.kind, claim.payload, context)
        except HandBack as interruption:
            self._hand_back(claim, interruption, context.working_seconds if claim.kind == "measure" else 0)
            return
        match outcome:
            case Advance():
                self._retrying(self._tasks.advance, claim, outcome)
            case Finish():
                add = self._resources.store.blobs.add
                plan, explanation = (self._retrying(add, file) for file in (outcome.plan, outcome.explanation))
                self._retrying(self._tasks.succeed, claim, outcome, plan, explanation)
                _log.info("the job succeeded")
            case None if claim.kind == "measure":
                self._retrying(self._tasks.finish_batch, claim, context.working_seconds)
            case _:
                raise TypeError(f"a {claim.kind} task returned {outcome!r}")

    def _hand_back(self, claim: Claim, interruption: HandBack, measuring_seconds: float = 0) -> None:
        _log.info("handing the task back, since %s", interruption)
        self._retrying(self._tasks.release, claim, measuring_seconds, interruption.awaited_key)

    def _fail(self, claim: Claim, error: str, *, bad_input: bool = False) -> None:
        _log.info("the job failed: %s", error)
        self._retrying(self._tasks.fail, claim, error, bad_input=bad_input)

    def _stay_out_of_service(self) -> None:
        _log.error("this worker is out of service, because %s", self._fault)
        while self._fault:
            self._retrying(self._announce)
            self._retrying.sleep(lease_ms() / 1000)
            self._fault = self._resources.find_fault()
        self._retrying(self._announce)
        _log.info("this worker passed its check, and is back in service")

    def _forget_ended_jobs(self) -> None:
        """Remove their files, and end the child if it holds much. A small one saves the next job its start."""
        if not self._busy.acquire(blocking=False):
            return
        try:
            bench, known = self._resources.bench, self._workspace.job_ids
            for job_id in known and known - self._resources.store.jobs.unfinished(known):
                if bench.offer.device.kind != "cpu" or bench.child.resident_bytes > _SMALL_CHILD_BYTES:
                    bench.child.close()
                self._workspace.remove(job_id)
        finally:
            self._busy.release()
