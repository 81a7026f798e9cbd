"""`intarsia tune`."""

from __future__ import annotations

import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from intarsia.devices.device import DeviceKind, Precision
from intarsia.errors import BadInputError, IntarsiaError
from intarsia_cli.arguments import (
    JsonOption,
    ModelArgument,
    assignments,
    check_output_file,
    model_file,
    one_each,
    parse_sizes,
    readable_file,
)
from intarsia_cli.signals import Interrupted, interruptible
from intarsia_cli.terminal import errors_as_json, say

if TYPE_CHECKING:
    from intarsia.api.jobs import Job
    from intarsia.client.client import Client
    from intarsia.jobs import JobOptions


def tune(
    model: ModelArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PLAN", help="Default: <model stem>.plan.")
    ] = None,
    dims: Annotated[
        list[str] | None,
        typer.Option(
            "--dim", metavar="NAME=SIZE", help="As in 8, or 1,8,32, or the range 1..512, or past+seq. Repeatable."
        ),
    ] = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.npz", help="A typical request, by tensor name. Repeatable. Default: a seeded one."),
    ] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT=OUTPUT", help="What a session keeps, as in 'past.*=present.*'. Repeatable."),
    ] = None,
    device: Annotated[DeviceKind | None, typer.Option(help="Default: CUDA if present.")] = None,
    device_model: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Part of the model name, to pick among mixed devices.")
    ] = None,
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
    layouts: Annotated[
        list[str] | None,
        typer.Option(
            "--layout", metavar="TENSOR=MODE", help="An input's or output's order: default, auto or {0,1}. Repeatable."
        ),
    ] = None,
    mesh: Annotated[str | None, typer.Option(metavar="x=2,y=4", help="Shard the model over these devices.")] = None,
    placements: Annotated[
        list[str] | None,
        typer.Option("--place", metavar="TENSOR=PLACEMENT", help="As in 'w=S[0], R'. Needs --mesh. Repeatable."),
    ] = None,
    memory_limit: Annotated[int | None, typer.Option(metavar="BYTES", help="On each device of the mesh.")] = None,
    links: Annotated[
        list[str] | None,
        typer.Option("--link", metavar="AXIS=US,GB/S", help="A mesh axis's latency and bandwidth. Repeatable."),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Measure again, and replace the stored costs.")] = False,
    server: Annotated[
        str | None, typer.Option(metavar="URL", help="A running service. Default: start one for this call.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find the fastest plan for a model, and save it."""
    from intarsia.api.jobs import SucceededJob
    from intarsia.client.tuning import job_failure
    from intarsia.rules import read_spec
    from intarsia_cli.report import print_report

    with errors_as_json(as_json):
        options = _job_options(
            dims=parse_sizes(dims),
            state=state or [],
            device=device,
            device_model=device_model,
            threads=threads,
            precision=precision,
            tolerance=tolerance,
            budget=budget,
            backends=backends or [],
            specs=[read_spec(path).to_data() for path in specs or []],
            pins=one_each("--pin", pins, "op:Conv=c"),
            excludes=assignments("--exclude", excludes, "op:Conv=c"),
            layouts=one_each("--layout", layouts, "image=auto"),
            mesh=mesh,
            placements=one_each("--place", placements, "'weight=S[0], R'"),
            memory_limit=memory_limit,
            links={axis: _link(text) for axis, text in one_each("--link", links, "x=5,300").items()},
            fresh=fresh,
        )
        samples = [readable_file(each, "--inputs") for each in inputs or []]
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


def _link(text: str) -> dict[str, str]:
    latency, comma, bandwidth = text.partition(",")
    if not comma:
        raise BadInputError(f"--link gives {text!r}; give microseconds and gigabytes a second, as in --link x=5,300")
    return {"latency_us": latency.strip(), "gigabytes_per_second": bandwidth.strip()}


def _job_options(**fields: Any) -> JobOptions:
    from pydantic import ValidationError

    from intarsia.jobs import JobOptions

    try:
        return JobOptions(**fields)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            message = re.sub(
                "^dims |^state ", lambda word: f"--{word[0]}".replace("dims", "dim"), str(first["ctx"]["error"])
            )
            raise BadInputError(message) from None
        flag = str(first["loc"][0]).replace("_", "-")
        flag = flag[:-1] if flag in ("dims", "backends", "specs", "links") else flag
        raise BadInputError(f"--{flag} is {first['input']!r}: {first['msg'].lower()}") from None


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
