"""Arguments that several commands share, and their checks."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from intarsia.errors import BadInputError

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="An ONNX file, or hf://OWNER/REPO/PATH.")]
DimsOption = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=SIZE", help="The size of a symbolic dimension. Repeatable.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value on standard output.")]


def parse_dims(texts: list[str] | None) -> dict[str, int]:
    dims: dict[str, int] = {}
    for text in texts or []:
        if not (match := re.fullmatch("(.+)=([0-9]{1,10})", text, re.DOTALL)):
            raise BadInputError(f"--dim is {text!r}; give a name and one whole number, as in --dim batch=1")
        name, size = match[1], int(match[2])
        if dims.setdefault(name, size) != size:
            raise BadInputError(f"--dim gives {name!r} two sizes; keep one")
    return dims


def model_file(model: str) -> Path:
    if model.startswith("hf://"):
        from intarsia_cli.hub import download_model

        return download_model(model)
    return readable_file(Path(model), "the model")


def readable_file(path: Path, role: str) -> Path:
    if not os.path.isfile(path):
        found = "is not a file" if os.path.exists(path) else "does not exist"
        raise BadInputError(f"{role}, {path}, {found}; check the path")
    if not os.access(path, os.R_OK):
        raise BadInputError(f"{role}, {path}, cannot be read; check its permissions")
    return path


def check_output_file(path: Path, *sources: Path | None) -> None:
    """Before the work, so that a slip in the path costs nothing."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise BadInputError(f"the output, {path}, is not an ordinary file; give -o a file name")
    if not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
        raise BadInputError(f"cannot write {path}, as its folder is missing or read-only; create it, or change -o")
    if path.exists() and any(source and path.samefile(source) for source in sources):
        raise BadInputError(f"the output, {path}, is also an input; give -o another name")
