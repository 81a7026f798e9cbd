"""What `intarsia layout` and the routes under /v1/layouts answer."""

from __future__ import annotations

from intarsia.api.layouts import LayoutAnswer, LayoutRequest, TensorNotation, TunedLayout
from intarsia.errors import BadInputError
from intarsia.layout.convert import LAYOUT_MODE, parse_layout, spell
from intarsia.layout.mesh import Mesh
from intarsia.layout.modes import LayoutMode
from intarsia.layout.placement import parse_placement
from intarsia.layout.sharding import Sharding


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


def in_notation(layouts: list[TunedLayout], notation: TensorNotation) -> list[TunedLayout]:
    """Each with its text, or with the reason why it has none."""
    spelled: dict[object, dict[str, str]] = {}
    keys = [(each.mesh, each.placement, *each.order, *each.shape) for each in layouts]
    for key, layout in zip(keys, layouts, strict=True):
        try:
            spelled[key] = spelled.get(key) or {"text": _text(layout, notation)}
        except BadInputError as error:
            spelled[key] = {"refusal": str(error)}
    return [layout.model_copy(update=spelled[key]) for key, layout in zip(keys, layouts, strict=True)]


def _text(layout: TunedLayout, notation: TensorNotation) -> str:
    if notation == LAYOUT_MODE:
        return str(LayoutMode.of(tuple(layout.order)))
    if layout.mesh is None or layout.placement is None:
        raise BadInputError(f"its job had no mesh, so it has only a memory order; ask for {LAYOUT_MODE}")
    placement = parse_placement(layout.placement, partial=True)
    return str(spell(Sharding.of(placement, Mesh.parse(layout.mesh), len(layout.shape)), notation, tuple(layout.shape)))
