"""Arguments that several commands share, and their checks."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from intarsia.errors import BadInputError
from intarsia_cli.terminal import say

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="An ONNX or StableHLO file, or hf://OWNER/REPO[@REVISION]/PATH.")
]
DimsOption = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=SIZE", help="A size, a range such as 1..512, or past+seq. Repeatable."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value on standard output.")]


def parse_sizes(texts: list[str] | None) -> dict[str, int | list[int] | str]:
    """A range or a formula stays text."""
    from intarsia.frontend.dimensions import parse_dimension

    dims: dict[str, int | list[int] | str] = {}
    for text in texts or []:
        name, _, value = text.rpartition("=")
        if not name:
            raise BadInputError(f"--dim is {text!r}; give a name and a whole number, as in --dim batch=1")
        size: int | list[int] | str = value.strip()
        if re.fullmatch(r"[0-9]{1,10}(?:, *[0-9]{1,10})*", value):
            sizes = list(map(int, value.split(",")))
            size = sizes if len(sizes) > 1 else sizes[0]
        else:
            parse_dimension(name, value)
        if dims.setdefault(name, size) != size:
            raise BadInputError(f"--dim gives {name!r} two sizes; keep one, or list them in one flag")
    return dims


def parse_dims(texts: list[str] | None) -> dict[str, int | str]:
    """For the commands that work on one set of kernels."""
    dims = parse_sizes(texts)
    if listed := [name for name, size in dims.items() if isinstance(size, list)]:
        raise BadInputError(
            f"--dim gives {listed[0]!r} several sizes, which only `tune` takes; keep one, or give a range"
        )
    return {name: size for name, size in dims.items() if not isinstance(size, list)}


def assignments(flag: str, texts: list[str] | None, example: str) -> dict[str, list[str]]:
    """The values of a repeated `NAME=VALUE` flag. A name may itself hold an equals sign."""
    values: dict[str, list[str]] = {}
    for text in dict.fromkeys(texts or []):
        name, _, value = text.rpartition("=")
        if not name or not value:
            raise BadInputError(f"{flag} is {text!r}; give a name and a value, as in {flag} {example}")
        values.setdefault(name, []).append(value)
    return values


def one_each(flag: str, texts: list[str] | None, example: str) -> dict[str, str]:
    assigned = assignments(flag, texts, example)
    for name, values in assigned.items():
        if len(values) > 1:
            raise BadInputError(f"{flag} gives {name!r} both {values[0]} and {values[1]}; drop one")
    return {name: value for name, (value,) in assigned.items()}


def model_file(model: str) -> Path:
    if model.startswith("hf://"):
        from intarsia.client.hub import download_model

        return download_model(model, say)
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
