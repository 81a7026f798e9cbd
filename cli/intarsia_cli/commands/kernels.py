"""`intarsia kernels`."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from intarsia.devices.device import DeviceKind, Precision
from intarsia.errors import BadInputError, IntarsiaError
from intarsia_cli.arguments import DimsOption, JsonOption, ModelArgument, model_file, parse_dims
from intarsia_cli.terminal import console, errors_as_json, printable

_TIMEOUT_SECONDS = 600


def kernels(
    model: ModelArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Default: <model stem>-kernels.")
    ] = None,
    device: Annotated[DeviceKind, typer.Option(help="It need not be present.")] = "cpu",
    precision: Annotated[Precision | None, typer.Option(help="Default: the model's own.")] = None,
    dims: DimsOption = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE.npz", exists=True, dir_okay=False, help="Sample inputs, for their sizes. Repeatable."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a model's generated kernels as source files that compile alone."""
    from intarsia.isolation.child import Child, ChildFailedError
    from intarsia.isolation.memory import child_memory_limit
    from intarsia.tuning.sources import write_kernel_sources
    from intarsia_cli.report import outside_table

    with errors_as_json(as_json), closing(Child(child_memory_limit())) as child:
        sizes = parse_dims(dims)
        file = model_file(model)
        folder = output or Path(f"{file.stem}-kernels")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInputError(f"cannot make the folder {folder}: {error.strerror}; change -o") from None
        try:
            # Importing a model runs its constant parts, which may crash or never end.
            listing = child.call(
                write_kernel_sources, file, device, sizes, folder, precision, inputs or [], timeout=_TIMEOUT_SECONDS
            )
        except ChildFailedError as error:
            raise IntarsiaError(f"writing the kernels of {file} failed: {error}") from error
    if as_json:
        print(listing.model_dump_json())
        return
    for kernel in listing.kernels:
        print(printable(f"{kernel.file}: {', '.join(kernel.nodes)}"))
    print(printable(f"Wrote {len(listing.kernels)} kernels to {folder}"))
    print(f"Nodes left to the fallback: {len(listing.unsupported) or 'none'}")
    if listing.outside:
        console().print(outside_table(listing.outside, "Estimated share"))
