"""`intarsia export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

from intarsia_cli.arguments import check_output_file, readable_file
from intarsia_cli.terminal import say


def export(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="From `intarsia tune`.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the graph.")],
    file_format: Annotated[Literal["onnx", "stablehlo"], typer.Option("--format")] = "onnx",
) -> None:
    """Write the graph with the plan's decisions on it."""
    from intarsia.export.onnx import export_onnx
    from intarsia.export.stablehlo import export_stablehlo
    from intarsia.runtime.file import read_plan

    check_output_file(output, readable_file(plan, "the plan"))
    data = read_plan(plan)
    if file_format == "stablehlo":
        export_stablehlo(data, output)
        say(f"Saved the module, with its memory orders and shardings, to {output}")
    else:
        export_onnx(data, output)
        say(f"Saved {len(data.variants[0].partitions)} partitions to {output} as {file_format}")
