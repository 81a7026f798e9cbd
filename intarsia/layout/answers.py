"""What `intarsia layout` and its route answer."""

from __future__ import annotations

from intarsia.api.layouts import LayoutAnswer, LayoutRequest
from intarsia.layout.convert import parse_layout


def answer_layout(request: LayoutRequest) -> LayoutAnswer:
    layout = parse_layout(request.notation, request.text, request.shape, request.mesh)
    layout = layout if request.to is None else layout.to(request.to)
    slices = layout.slices()
    return LayoutAnswer(
        notation=layout.notation,
        canonical=str(layout),
        parsed=layout.describe(),
        mesh=None if layout.mesh is None else str(layout.mesh),
        devices=None if slices is None else list(slices),
        slices=None if slices is None else list(map(list, slices.values())),
    )
