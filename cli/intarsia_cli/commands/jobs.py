"""`intarsia jobs`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from intarsia_cli.arguments import JsonOption
from intarsia_cli.listing import LimitOption, ServerOption, listed, print_json
from intarsia_cli.terminal import console, errors_as_json, printable, say, table

if TYPE_CHECKING:
    from intarsia.api.jobs import Job


def jobs(
    model: Annotated[str | None, typer.Option(metavar="TEXT", help="Part of the model's name.")] = None,
    state: Annotated[Literal["queued", "running", "succeeded", "failed", "cancelled"] | None, typer.Option()] = None,
    device: Annotated[
        str | None, typer.Option(metavar="TEXT", help="cpu, cuda, a fingerprint, or part of the device's name.")
    ] = None,
    sort: Annotated[Literal["created", "model", "latency", "speedup"], typer.Option()] = "created",
    order: Annotated[Literal["asc", "desc"], typer.Option()] = "desc",
    limit: LimitOption = 20,
    server: ServerOption = None,
    as_json: JsonOption = False,
) -> None:
    """List tuning jobs, newest first."""
    filters = {"model": model, "state": state, "device": device, "sort": sort, "order": order}
    with errors_as_json(as_json):
        found: list[Job] = list(listed("jobs", server, limit, filters))
    if as_json:
        print_json(found)
    elif found:
        _print_table(found)
    else:
        say("No job matches." if model or state or device else "No jobs yet; `intarsia tune MODEL` runs one.")


def _print_table(found: list[Job]) -> None:
    from intarsia_cli.report import duration

    figures = ("Latency", "Speed-up", "Cache hits")
    rows = table("Job", "Model", "Device", "State", *figures, "Submitted", figures=figures)
    rows.collapse_padding = True
    for whole in (0, 3):  # an id is there to be copied
        rows.columns[whole].no_wrap = True
    for job in found:
        rows.add_row(
            job.id,
            printable(job.graph_name or job.graph_id[:8]),
            printable(job.device_name or job.device_kind or ""),
            job.state,
            "" if job.latency_us is None else duration(job.latency_us),
            "" if job.speedup is None else f"{job.speedup:.2f}x",
            "" if job.cached is None else f"{job.cached} of {job.cached + (job.measured or 0)}",
            f"{job.created_at.astimezone():%b %d %H:%M}",
        )
    console().print(rows)
