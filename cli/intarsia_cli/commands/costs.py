"""`intarsia costs`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from intarsia.errors import BadInputError
from intarsia_cli.arguments import JsonOption
from intarsia_cli.listing import LimitOption, ServerOption, listed, print_json
from intarsia_cli.terminal import console, errors_as_json, printable, say, table

if TYPE_CHECKING:
    from intarsia.api.costs import StoredCost


def costs(
    op: Annotated[str | None, typer.Option(metavar="TYPE", help="An op that the partition contains.")] = None,
    shape: Annotated[
        str | None, typer.Option(metavar="1,64,56,56", help="The shape of an input, a weight or an output.")
    ] = None,
    dtype: Annotated[str | None, typer.Option(metavar="float32", help="The type of an input or an output.")] = None,
    backend: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    device: Annotated[str | None, typer.Option(metavar="TEXT", help="cpu, cuda or a fingerprint.")] = None,
    outcome: Annotated[
        str | None, typer.Option(metavar="NAME", help="ok, unsupported, wrong, crashed, hung or out_of_memory.")
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="COST_KEY")] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="The job that measured it.")] = None,
    limit: LimitOption = 20,
    server: ServerOption = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV. Add --limit 0 for every row.")] = False,
) -> None:
    """List stored costs, one for each schedule tried, newest first."""
    from intarsia.api.cost_csv import cost_lines

    filters = {"op": op, "shape": shape, "dtype": dtype, "backend": backend, "device": device, "outcome": outcome}
    filters |= {"key": key, "job_id": job}
    with errors_as_json(as_json):
        if as_json and as_csv:
            raise BadInputError("--json and --csv both say what to print; keep one")
        rows = listed("costs", server, limit, filters)
        if as_json:
            print_json(rows)
        elif as_csv:
            sys.stdout.writelines(cost_lines(rows))
        elif found := list(rows):
            _print_table(found)
        else:
            say("No cost matches." if any(filters.values()) else "No costs yet; `intarsia tune MODEL` measures some.")


def _print_table(found: list[StoredCost]) -> None:
    from intarsia_cli.report import duration

    figures = ("Time", "GFLOP/s")
    rows = table("Ops", "Boundary", "Backend", "Schedule", "Device", *figures, "Source", figures=figures)
    for cost in found:
        rows.add_row(
            *map(printable, (cost.ops, cost.signature, cost.backend, cost.schedule, cost.device_fingerprint)),
            cost.outcome.replace("_", " ") if cost.cost_us is None else duration(cost.cost_us),
            f"{cost.flops / cost.cost_us / 1000:.1f}" if cost.flops and cost.cost_us else "",
            cost.source,
        )
    console().print(rows)
