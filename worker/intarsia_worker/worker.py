"""The worker's main loop: Celery's solo pool, with a heartbeat beside it."""

from __future__ import annotations

import logging
import signal
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress

from celery.worker import state

from intarsia.errors import IntarsiaError
from intarsia_store.errors import StoreUnavailableError
from intarsia_store.periodic import periodically
from intarsia_store.queue.broker import TASK_NAME
from intarsia_store.queue.lease import heartbeat_seconds
from intarsia_store.queue.reservations import Reservations
from intarsia_store.queue.routing import SHARED_POOL, profile_of, queue_name
from intarsia_store.scratch import scratch_folder
from intarsia_store.settings import Settings
from intarsia_store.store import Store, open_store
from intarsia_worker.bench import open_bench
from intarsia_worker.resources import WorkerResources
from intarsia_worker.runner import TaskFunction, TaskRunner
from intarsia_worker.spec import WorkerSpec
from intarsia_worker.workspace import Workspace

_log = logging.getLogger(__name__)


def run_worker(
    settings: Settings, spec: WorkerSpec, run_task: TaskFunction, on_ready: Callable[[str], None] = lambda _: None
) -> None:
    """Work until SIGTERM or SIGINT, then hand back the task in progress. `on_ready` gets the worker's id."""
    worker_id = uuid.uuid4().hex
    with ExitStack() as stack:
        store = stack.enter_context(open_store(settings))
        scratch = stack.enter_context(scratch_folder(settings.home))
        workspace = Workspace(store, scratch)
        bench = stack.enter_context(open_bench(spec.device, spec.backends, scratch, spec.device_model))
        resources = WorkerResources(
            worker_id, spec.pool, store, bench, Reservations(store.database, worker_id), _stop_requested
        )
        runner = TaskRunner(resources, workspace, run_task)
        queue = queue_name(spec.pool, profile_of(bench.offer))

        def heartbeat() -> None:
            (scratch / "heartbeat").touch()  # for a container's probe
            runner.heartbeat()

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, _request_stop)
        heartbeat()
        stack.callback(_leave, store, worker_id, [] if spec.pool == SHARED_POOL else [queue])
        stack.enter_context(periodically(heartbeat, heartbeat_seconds()))
        _log.info("worker %s is ready on %s (%s)", worker_id, bench.offer.device.model, bench.offer.device.kind)
        on_ready(worker_id)
        runner.work()  # no message announces what was queued before this worker came
        if not _stop_requested():
            _consume(store, queue, runner)


def _consume(store: Store, queue: str, runner: TaskRunner) -> None:
    def run(task_id: int) -> None:
        _log.debug("woken for task %d", task_id)
        runner.work()

    app = store.broker.app
    app.set_current()  # where the pool looks tasks up
    app.task(run, name=TASK_NAME, shared=False)
    # Not `app.Worker`, which takes over logging and signals, and re-executes the process on SIGHUP.
    app.WorkController(
        queues=[queue],
        pool_cls="solo",
        concurrency=1,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    ).start()
    if not _stop_requested():
        raise IntarsiaError("the worker stopped taking tasks; its log gives the cause")


def _request_stop(*_: object) -> None:
    state.should_stop = 0  # Celery's own flag for a warm shutdown, which holds the exit status


def _stop_requested() -> bool:
    return state.should_stop is not None


def _leave(store: Store, worker_id: str, private_queues: list[str]) -> None:
    with suppress(StoreUnavailableError):  # its heartbeats will be missed soon enough
        store.workers.retire(worker_id)
        if private_queues:
            store.broker.purge(private_queues)
