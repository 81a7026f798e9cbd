"""`intarsia export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

from intarsia.errors import BadInputError
from intarsia_cli.arguments import check_output_file, readable_file
from intarsia_cli.terminal import say


def export(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="From `intarsia tune`.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="The file, or for C the folder.")],
    file_format: Annotated[Literal["onnx", "stablehlo", "c"], typer.Option("--format")] = "onnx",
    name: Annotated[str | None, typer.Option(help="What starts each name in C. Default: the plan's stem.")] = None,
) -> None:
    """Write the graph with the plan's decisions on it, or the plan as C."""
    from intarsia.export.c.folder import default_name, export_c
    from intarsia.export.onnx import export_onnx
    from intarsia.export.stablehlo import export_stablehlo
    from intarsia.runtime.file import read_plan

    if file_format == "c":
        name = default_name(plan) if name is None else name
        export_c(read_plan(readable_file(plan, "the plan")), output, name)
        say(f"Saved the plan as C to {output}. Run `make` there, and include {name}.h")
        return
    if name is not None:
        raise BadInputError("--name applies only to --format c")
    check_output_file(output, readable_file(plan, "the plan"))
    data = read_plan(plan)
    if file_format == "stablehlo":
        export_stablehlo(data, output)
        say(f"Saved the module, with its memory orders and shardings, to {output}")
    else:
        export_onnx(data, output)
        say(f"Saved {len(data.variants[0].partitions)} partitions to {output} as {file_format}")
