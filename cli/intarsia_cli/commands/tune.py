"""`intarsia tune`."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from intarsia.devices.device import DeviceKind, Precision
from intarsia.errors import BadInputError, IntarsiaError
from intarsia_cli.arguments import (
    DimsOption,
    JsonOption,
    ModelArgument,
    check_output_file,
    model_file,
    parse_dims,
    readable_file,
)
from intarsia_cli.signals import Interrupted, interruptible
from intarsia_cli.terminal import errors_as_json, say

if TYPE_CHECKING:
    from intarsia.api.jobs import Job
    from intarsia.client import Client
    from intarsia.jobs import JobOptions


def tune(
    model: ModelArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PLAN", help="Default: <model stem>.plan.")
    ] = None,
    dims: DimsOption = None,
    inputs: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Sample inputs, by tensor name. Default: seeded ones.")
    ] = None,
    device: Annotated[DeviceKind | None, typer.Option(help="Default: CUDA if present.")] = None,
    threads: Annotated[int | None, typer.Option(metavar="N", help="Default: the usable cores.")] = None,
    precision: Annotated[Precision | None, typer.Option(help="Default: the model's own.")] = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="ERROR", help="The largest output error allowed. Default: by precision.")
    ] = None,
    budget: Annotated[float | None, typer.Option(metavar="SECONDS", help="Of measuring. Default: no limit.")] = None,
    backends: Annotated[
        list[str] | None, typer.Option("--backend", metavar="NAME", help="Only these compete. Repeatable.")
    ] = None,
    specs: Annotated[
        list[Path] | None, typer.Option("--spec", metavar="FILE", help="A spec to use for its backend. Repeatable.")
    ] = None,
    pins: Annotated[
        list[str] | None,
        typer.Option("--pin", metavar="NODE=BACKEND", help="NODE is a name, a glob or op:TYPE. Repeatable."),
    ] = None,
    excludes: Annotated[
        list[str] | None, typer.Option("--exclude", metavar="NODE=BACKEND", help="The opposite of --pin. Repeatable.")
    ] = None,
    server: Annotated[
        str | None, typer.Option(metavar="URL", help="A running service. Default: start one for this call.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find the fastest plan for a model, and save it."""
    from intarsia.api.jobs import SucceededJob
    from intarsia.rules import read_spec
    from intarsia_cli.report import print_report

    with errors_as_json(as_json):
        options = _job_options(
            dims=parse_dims(dims),
            device=device,
            threads=threads,
            precision=precision,
            tolerance=tolerance,
            budget=budget,
            backends=backends or [],
            specs=[read_spec(path).to_data() for path in specs or []],
            pins=_pins(pins),
            excludes=_assignments("--exclude", excludes),
        )
        if inputs is not None:
            readable_file(inputs, "--inputs")
        file = model_file(model)
        plan = output or Path(f"{file.stem}.plan")
        check_output_file(plan, file, inputs)
        try:
            with interruptible():
                job = _tune(file, inputs, options, server, plan)
        except Interrupted:
            raise IntarsiaError("interrupted; whatever was measured is kept") from None
    if as_json:
        print(job.model_dump_json())
    if not isinstance(job, SucceededJob):
        cancelled = f"job {job.id} was cancelled; its measurements are kept, so the same command carries on from them"
        raise (BadInputError if job.bad_input else IntarsiaError)(job.error or cancelled)
    if not as_json:
        print_report(job, file.name, plan)


def _assignments(flag: str, texts: list[str] | None) -> dict[str, list[str]]:
    backends: dict[str, list[str]] = {}
    for text in dict.fromkeys(texts or []):
        selector, _, backend = text.rpartition("=")
        if not selector or not backend:
            raise BadInputError(f"{flag} is {text!r}; give nodes and a backend, as in {flag} op:Conv=c")
        backends.setdefault(selector, []).append(backend)
    return backends


def _pins(texts: list[str] | None) -> dict[str, str]:
    assigned = _assignments("--pin", texts)
    for selector, backends in assigned.items():
        if len(backends) > 1:
            raise BadInputError(f"{selector!r} cannot be pinned to both {backends[0]} and {backends[1]}; drop one pin")
    return {selector: backend for selector, (backend,) in assigned.items()}


def _job_options(**fields: Any) -> JobOptions:
    from pydantic import ValidationError

    from intarsia.jobs import JobOptions

    try:
        return JobOptions(**fields)
    except ValidationError as error:
        first = error.errors()[0]
        flag = str(first["loc"][0]).replace("dims", "dim").replace("backends", "backend")
        raise BadInputError(f"--{flag} is {first['input']!r}: {first['msg'].lower()}") from None


def _tune(model: Path, inputs: Path | None, options: JobOptions, server: str | None, plan: Path) -> Job:
    from intarsia.api.jobs import JobState
    from intarsia.client import Client
    from intarsia.graph.files import read_arrays

    if inputs is not None:
        read_arrays(inputs)  # here, a complaint can name the user's own file
    with ExitStack() as stack:
        if server is None:
            from intarsia_cli.embedded import private_service
            from intarsia_store.settings import Settings

            say("Starting the service and a worker")
            server = stack.enter_context(
                private_service(Settings.from_environment(), options.device, options.required_backends)
            )
        client = stack.enter_context(Client(server))
        graph = client.upload_graph(model)
        if inputs is not None:
            options = options.model_copy(update={"inputs": client.upload_blob(inputs)})
        job = _follow(client, client.submit(graph.id, options).id)
        if job.state is JobState.SUCCEEDED:
            client.download_plan(job.id, plan)
        return job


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
