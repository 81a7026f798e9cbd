"""Inputs for checking and timing: the user's, or seeded ones like those the model is meant for."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from intarsia.frontend.model import Model
from intarsia.frontend.sizing import misfit_of, point_of, resized, sizes_at, sizes_in
from intarsia.graph.dims import conform
from intarsia.graph.ir import VIEW_OPS, Array, Graph, is_float
from intarsia.graph.sizes import Assignment, Symbol, value_at

_VALUE_KEEPERS = frozenset({*VIEW_OPS, "Cast", "Concat", "Expand", "Identity", "Slice"})
_LARGEST_CHECKED_BYTES = 1 << 29  # of one tensor
_SMALL_INTEGERS = (1, 4)  # not 0, which may be a divisor or a length


def first_sample(graph: Graph, given: Mapping[str, Array]) -> dict[str, Array]:
    random = np.random.default_rng(0)
    return {
        name: conform(name, graph.types[name], given[name]) if name in given else _seeded(graph, name, random)
        for name in graph.inputs
    }


def second_sample(
    graph: Graph, first: Mapping[str, Array], fixed: Mapping[str, Array], seed: int = 1
) -> dict[str, Array]:
    """The same values in other places, so that they stay within whatever range the model needs. Masks hide a third."""
    random = np.random.default_rng(seed)
    sample = dict(first)
    for name, value in first.items():
        if name in fixed or value.size < 2:
            continue
        if _is_mask(graph, name) and value.all():
            sample[name] = value.copy()
            sample[name][..., max(value.shape[-1] * 2 // 3, 1) :] = 0
        elif is_float(value.dtype) or _table_size(graph, name):
            sample[name] = random.permutation(value.reshape(-1)).reshape(value.shape)
    return sample


def left_padded(graph: Graph, first: Mapping[str, Array], fixed: Mapping[str, Array]) -> dict[str, Array] | None:
    """Masks and rows of tokens start with zeros, so a causal model has rows that are masked whole. None without any."""
    padded = {}
    for name, value in first.items():
        sequence = _is_mask(graph, name) or (value.ndim > 1 and _table_size(graph, name))
        if sequence and name not in fixed and value.shape[-1] > 1:
            padded[name] = np.flip(value, -1).copy()  # whatever padding it had is now on the left
            padded[name][..., : max(value.shape[-1] // 3, 1)] = 0
    return {**first, **padded} if padded else None


def other_sizes(model: Model, first: Mapping[str, Array]) -> list[dict[str, Array]]:
    """The user's other requests, and the first sample at each end of each range and at odd sizes."""
    source, extents, symbols = model.source, model.extents, model.graph.input_symbols
    least = {symbol: symbol.low for symbol in symbols}
    odd = {symbol: min((symbol.typical + 1 + 2 * symbol.number) | 1, symbol.high) for symbol in symbols}
    points = [least, *(_far_end(model.graph, least, symbol) for symbol in symbols), odd] if symbols else []
    samples = [resized(source, first, sizes_at(extents, point)) for point in points]
    for request in model.requests if len(model.requests) > 1 else ():
        sizes = sizes_in(source, request)
        if not misfit_of(sizes, extents):
            given = {name: conform(name, source.types[name], array) for name, array in request.items()}
            samples.append(resized(source, first, sizes_at(extents, point_of(sizes, extents))) | given)
    return [sample for sample in samples if len(sample) == len(first)]


def _far_end(graph: Graph, least: Assignment, symbol: Symbol) -> Assignment:
    """The upper end of one range, or as near it as memory allows."""
    sizes = {known.size_in_bytes for known in graph.types.values() if known.static and known.ranged}
    point = {**least, symbol: symbol.high}
    while point[symbol] > symbol.typical and any(value_at(size, point) > _LARGEST_CHECKED_BYTES for size in sizes):
        point[symbol] = max(point[symbol] // 2, symbol.typical)
    return point


def _seeded(graph: Graph, name: str, random: np.random.Generator) -> Array:
    shape, dtype = graph.types[name].dims, graph.types[name].element
    if _is_mask(graph, name):
        return np.ones(shape, dtype)
    if dtype.kind == "O":
        return np.asarray(random.choice(["the", "a", "tensor", "graph"], shape), object)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind not in "iu":
        return np.asarray(random.standard_normal(shape, np.float32)).astype(dtype)
    limits = np.iinfo(dtype)
    if rows := _table_size(graph, name):
        return np.asarray(random.integers(0, min(rows, limits.max), shape, dtype))
    low, high = (limits.min, limits.max) if dtype.itemsize == 1 else _SMALL_INTEGERS
    return np.asarray(random.integers(low, high, shape, dtype))


def _is_mask(graph: Graph, name: str) -> bool:
    return "mask" in name.lower() and graph.types[name].dims != ()


def _table_size(graph: Graph, name: str) -> int | None:
    """The length of the shortest axis that the tensor indexes."""
    sizes, pending = [], [name]
    for tensor in pending:
        for node in (graph.nodes[index] for index in graph.consumers.get(tensor, ())):
            if node.kind in _VALUE_KEEPERS:
                pending += [result for result in node.writes if result not in pending]
            elif node.op.startswith("Gather") and node.operand(1) == tensor and graph.types[node.inputs[0]].static:
                table = graph.types[node.inputs[0]].dims
                sizes.append(min(table) if node.op == "GatherND" else table[node.attr("axis", 0)])
    return min(sizes, default=None)
