"""Runs sibling products, such as Q, K and V, as one wide product. Their readers then take columns of its result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx.helper import make_attribute

from intarsia.backends.registry import get_backend
from intarsia.devices.device import Target
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Graph, Node, ValueType
from intarsia.tuning.assembly import PlacedRegion
from intarsia.tuning.catalog import is_runtime
from intarsia.tuning.in_place import TensorWindow, with_windows


def with_wide_products(graph: Graph, parts: Sequence[PlacedRegion], target: Target) -> list[PlacedRegion]:
    result = list(parts)
    for number, part in enumerate(parts):
        outputs = part.region.outputs
        if part.partition.backend != "cublas" or len(outputs) < 2 or not set(graph.outputs).isdisjoint(outputs):
            continue
        known, whole = graph.types[outputs[0]], f"{outputs[0]}\0wide"
        *rows, width = known.extents
        wide = ValueType(known.element, (*rows, width * len(outputs)))
        windows = {
            name: TensorWindow(whole, (*(0,) * len(rows), place * known.dims[-1])) for place, name in enumerate(outputs)
        }
        readers = {n: each for n, each in enumerate(result) if not windows.keys().isdisjoint(each.region.inputs)}
        if not isinstance(width, int) or any(
            each.wholes or windows.keys() & each.layouts.keys() for each in (result[number], *readers.values())
        ):
            continue
        changed = {n: with_windows({whole: wide}, each, windows) for n, each in readers.items()}
        changed[number] = _joined(part, whole, wide)
        if all(_is_taken(each, target) for each in changed.values()):
            result = [changed.get(n, each) for n, each in enumerate(result)]
    return result


def _joined(part: PlacedRegion, whole: str, wide: ValueType) -> PlacedRegion:
    """The algorithm that was chosen for the batch does not carry over, so the library's favourite is used."""
    region = part.region
    concat = Node("wide", "Concat", region.outputs, (whole,), {"axis": make_attribute("axis", -1)})
    joined = replace(region, nodes=(*region.nodes, concat), outputs=(whole,), types={**region.types, whole: wide})
    return PlacedRegion(replace(part.partition, schedule=None), joined, part.layouts, {whole: whole})


def _is_taken(part: PlacedRegion, target: Target) -> bool:
    backend = part.partition.backend
    try:
        return not is_runtime(backend) and bool(get_backend(backend).layouts(part.region, [part.layouts], target))
    except UnsupportedError:
        return False
