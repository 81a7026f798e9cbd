"""`intarsia worker`."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated

import typer

from intarsia_cli.signals import Interrupted, interruptible


def worker(
    device: Annotated[
        str | None, typer.Option(metavar="cpu|cuda|cuda:INDEX", help="Default: a GPU, or else the CPU.")
    ] = None,
    device_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Part of the device's model name, among mixed cards.")
    ] = None,
) -> None:
    """Run one worker for one device, until Ctrl-C or SIGTERM."""
    from intarsia.tasks.steps import run_task
    from intarsia_store.settings import Settings
    from intarsia_worker.logs import log_to_stderr
    from intarsia_worker.spec import WorkerSpec
    from intarsia_worker.worker import run_worker

    log_to_stderr()
    with suppress(Interrupted), interruptible():
        run_worker(Settings.from_environment(), WorkerSpec(device, device_model=device_model), run_task)
