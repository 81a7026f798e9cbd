"""`intarsia tune`."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from intarsia.errors import BadInputError, IntarsiaError
from intarsia_cli.arguments import (
    JsonOption,
    ModelArgument,
    check_output_file,
    model_file,
)
from intarsia_cli.job_flags import JobFlags, with_job_flags
from intarsia_cli.signals import Interrupted, interruptible
from intarsia_cli.terminal import errors_as_json, say

if TYPE_CHECKING:
    from intarsia.api.jobs import Job
    from intarsia.client.client import Client
    from intarsia.jobs import JobOptions


@with_job_flags
def tune(
    model: ModelArgument,
    flags: JobFlags,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PLAN", help="Default: <model stem>.plan.")
    ] = None,
    server: Annotated[
        str | None, typer.Option(metavar="URL", help="A running service. Default: start one for this call.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find the fastest plan for a model, and save it."""
    from intarsia.api.jobs import SucceededJob
    from intarsia.client.tuning import job_failure
    from intarsia.jobs import JobOptions
    from intarsia_cli.report import print_report

    with errors_as_json(as_json):
        options, samples = flags.options(JobOptions), flags.samples()
        file = model_file(model)
        plan = output or Path(f"{file.stem}.plan")
        check_output_file(plan, file, *samples)
        try:
            with interruptible():
                job = _tune(file, samples, options, server, plan)
        except Interrupted:
            raise IntarsiaError("interrupted; whatever was measured is kept") from None
    if as_json:
        print(job.model_dump_json())
    if not isinstance(job, SucceededJob):
        raise job_failure(job)
    if not as_json:
        print_report(job, file.name, plan)


def _tune(model: Path, samples: list[Path], options: JobOptions, server: str | None, plan: Path) -> Job:
    from intarsia.api.jobs import JobState
    from intarsia.client.client import Client
    from intarsia.client.tuning import submit_model
    from intarsia.frontend.files import read_arrays

    for file in samples:
        read_arrays(file)  # here, a complaint can name the user's own file
    with _embedded_service(options) if server is None else nullcontext(server) as url, Client(url) as client:
        job = _follow(client, submit_model(client, model, samples, options).id)
        if job.state is JobState.SUCCEEDED:
            client.download_plan(job.id, plan)
        return job


def _embedded_service(options: JobOptions) -> AbstractContextManager[str]:
    from intarsia_cli.embedded import service_for_job

    say("Starting the service and a worker")
    return service_for_job(options)


def _follow(client: Client, job_id: str) -> Job:
    from intarsia_cli.progress import progress_display

    try:
        say(f"Submitted job {job_id}")
        with progress_display() as show:
            return client.wait(job_id, show)
    except Interrupted:
        say("Cancelling the job")
        try:
            return client.cancel(job_id)
        except BadInputError:  # it ended first
            return client.job(job_id)
