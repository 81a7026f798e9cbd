"""`intarsia serve`."""

from __future__ import annotations

import time
from contextlib import suppress
from itertools import cycle, islice
from typing import Annotated

import typer

from intarsia_cli.signals import Interrupted, interruptible
from intarsia_cli.terminal import say


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    workers: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Local workers. Default: one for each device.")
    ] = None,
    allowed_hosts: Annotated[
        list[str] | None,
        typer.Option("--allowed-host", metavar="NAME", help="A Host name to accept beside loopback's. Repeatable."),
    ] = None,
    require_token: Annotated[
        bool, typer.Option("--require-token", help="Require a token from this account and root too.")
    ] = False,
) -> None:
    """Run the API and local workers, until Ctrl-C or SIGTERM."""
    from intarsia_cli.embedded import running_service
    from intarsia_service.listener import listen, on_loopback, url_of
    from intarsia_store.queue.routing import SHARED_POOL
    from intarsia_store.settings import Settings
    from intarsia_worker.logs import log_to_stderr
    from intarsia_worker.spec import WorkerSpec

    log_to_stderr()
    with suppress(Interrupted), interruptible(), listen(host, port) as listener:
        specs = [WorkerSpec(device) for device in _worker_devices(workers)]
        settings = Settings.from_environment()
        with running_service(
            settings, listener, SHARED_POOL, specs, allowed_hosts=allowed_hosts or (), require_token=require_token
        ):
            if require_token or not on_loopback(listener):
                say("Requests need a token; `intarsia token create --role read|submit|admin` makes one")
            say(f"Serving at {url_of(listener)} with {len(specs)} local worker(s); Ctrl-C stops it")
            while True:
                time.sleep(0.5)  # a signal may land on another thread, which would not end a longer wait


def _worker_devices(count: int | None) -> list[str]:
    """The GPUs and then the CPU, in turn."""
    from intarsia_worker.bench import find_devices

    if count == 0:
        return []
    _, *cards = find_devices()
    devices = [*(f"cuda:{card.device.index}" for card in cards), "cpu"]
    return list(islice(cycle(devices), count or len(devices)))
