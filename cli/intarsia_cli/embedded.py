"""The service and its workers, started and stopped together."""

from __future__ import annotations

import socket
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from intarsia.errors import IntarsiaError
from intarsia.jobs import JobOptions
from intarsia.paths import create_home
from intarsia_service.listener import listen, url_of
from intarsia_store.periodic import periodically
from intarsia_store.queue.routing import private_pool
from intarsia_store.scratch import describe_full_disk
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from intarsia_worker.spec import WorkerSpec
from intarsia_worker.supervisor import LocalWorker

_SUPERVISE_SECONDS = 1


@contextmanager
def running_service(
    settings: Settings,
    listener: socket.socket,
    pool: str,
    specs: Sequence[WorkerSpec],
    *,
    worker_log: Path | None = None,
    allowed_hosts: Collection[str] = (),
    require_token: bool = False,
    out_of_space: threading.Event | None = None,
) -> Iterator[None]:
    """Requests are answered only once every worker has registered, so the first job finds its device."""
    with ExitStack() as stack:
        store = stack.enter_context(open_store(settings))
        workers = [stack.enter_context(closing(LocalWorker(settings, spec, worker_log))) for spec in specs]
        # FastAPI is slow to import and to set up, and the workers can start meanwhile.
        from intarsia_service.server import serving

        def replace_dead_workers() -> None:
            for worker in workers:
                if dead := worker.replace_if_dead():
                    store.workers.retire(dead)

        def supervise() -> None:
            for worker in workers:
                worker.wait_until_ready()
            stack.enter_context(periodically(replace_dead_workers, _SUPERVISE_SECONDS))

        stack.enter_context(
            serving(
                store,
                pool,
                listener,
                allowed_hosts,
                require_token=require_token,
                out_of_space=out_of_space,
                before_listening=supervise,
            )
        )
        yield


@contextmanager
def private_service(
    settings: Settings, device: str | None = None, backends: Sequence[str] = (), device_model: str | None = None
) -> Iterator[str]:
    """A service on a free port, with one worker that takes only its jobs. Yields its URL."""
    spec = WorkerSpec(device, backends, private_pool(), device_model)
    with (
        _ending_on_a_full_disk(settings) as out_of_space,
        listen("127.0.0.1", 0) as listener,
        running_service(
            settings, listener, spec.pool, [spec], worker_log=settings.home / "worker.log", out_of_space=out_of_space
        ),
    ):
        yield url_of(listener)


def service_for_job(options: JobOptions) -> AbstractContextManager[str]:
    """The service of the `tune` command, and of `intarsia.tune`, which finds this through an entry point."""
    return private_service(Settings.from_environment(), options.device, options.required_backends, options.device_model)


@contextmanager
def _ending_on_a_full_disk(settings: Settings) -> Iterator[threading.Event]:
    """A worker waits for space, and without it cannot even store its job's failure. A command must not wait."""
    create_home(settings.home)
    out_of_space = threading.Event()
    full_disk = describe_full_disk(settings.home)

    def watch() -> None:
        nonlocal full_disk
        if not full_disk and (full_disk := describe_full_disk(settings.home)):
            out_of_space.set()

    try:
        if not full_disk:
            with periodically(watch, _SUPERVISE_SECONDS):
                yield out_of_space
    finally:
        if full_disk:
            raise IntarsiaError(f"{full_disk}; free some space and try again, and whatever was measured will be reused")
