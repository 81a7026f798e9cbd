"""`intarsia run`."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Annotated

import typer

from intarsia_cli.arguments import check_output_file, readable_file
from intarsia_cli.terminal import say


def run(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="From `intarsia tune`. It is as trusted as a program.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.npz", help="Where to write the outputs.")],
    inputs: Annotated[Path | None, typer.Option(metavar="IN.npz", help="The inputs, by tensor name.")] = None,
) -> None:
    """Run a plan once. This needs no service and no database."""
    from intarsia import load_plan
    from intarsia.frontend.files import read_arrays, write_arrays

    readable_file(plan, "the plan")
    arrays = {} if inputs is None else read_arrays(readable_file(inputs, "--inputs"))
    check_output_file(output, plan, inputs)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        outputs = load_plan(plan).run(arrays)
    write_arrays(output, outputs)
    for name, array in outputs.items():
        say(f"{name}: {array.dtype} {list(array.shape)}")
    say(f"Saved to {output}")
