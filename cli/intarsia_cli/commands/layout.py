"""`intarsia layout`."""

from __future__ import annotations

import re
from typing import Annotated

import typer

from intarsia.errors import BadInputError
from intarsia_cli.arguments import JsonOption
from intarsia_cli.terminal import errors_as_json, printable

_NOTATIONS = "relax-placement, xla-layout-mode, dtensor-mesh, dtensor-layout, hlo-sharding, sdy or onnx."


def layout(
    notation: Annotated[str, typer.Argument(metavar="NOTATION", help=_NOTATIONS)],
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The layout, such as 'S[0], R'.")],
    shape: Annotated[str | None, typer.Option(metavar="4,8", help="The whole tensor's; '' for a scalar.")] = None,
    mesh: Annotated[
        str | None,
        typer.Option(metavar="x=2,y=4", help="Or with device ids, x=2,y=2@3,1,0,2; or a Shardy or DTensor mesh."),
    ] = None,
    to: Annotated[str | None, typer.Option(metavar="NOTATION", help="Convert it to this notation.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Check a layout and print its canonical text, or convert it. --json adds each device's slice."""
    from intarsia.api.layout_answers import answer_layout
    from intarsia.api.layouts import LayoutRequest

    with errors_as_json(as_json):
        sizes = None if shape is None else _parse_shape(shape)
        if not all(each.isprintable() or each.isspace() for each in text + (mesh or "")):
            raise BadInputError("the text holds a control character, or is not UTF-8; type it again")
        answer = answer_layout(LayoutRequest(notation=notation, text=text, shape=sizes, mesh=mesh, to=to))
    print(answer.model_dump_json() if as_json else printable(answer.canonical))


def _parse_shape(text: str) -> list[int]:
    if not re.fullmatch(r"\s*([0-9]{1,18}\s*(,\s*[0-9]{1,18}\s*)*)?", text):
        raise BadInputError(f"--shape is {text!r}; give sizes with commas between them, as in --shape 4,8")
    return [int(size) for size in re.findall("[0-9]+", text)]
