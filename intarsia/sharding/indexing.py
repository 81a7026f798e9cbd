"""Finds the ways to share one node among devices, from the index expressions that its lowering gives.

A loop of extent n is written as `device * (n / count) + i`. The node can be cut along that loop if `device` then
does nothing but pick one block of some operands, and if the same op on those blocks computes what is left.
Cutting a result's axis splits the result. Cutting a sum leaves each device a term of it.

A result's axis that does not divide is cut into blocks that are rounded up. What lies past its end is computed from
padding, and never used. A sum is cut only evenly.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import helper

from intarsia.errors import BadInputError, UnsupportedError
from intarsia.frontend.importer import specialize
from intarsia.graph.ir import Graph, Shape, ValueType
from intarsia.graph.sizes import Extent, fixed, typical
from intarsia.kernels.expr import Const, Expr, Operation, Reduce, compute_type, reduce
from intarsia.kernels.index import Axis, flatten, indices_of, new_axes, new_axis
from intarsia.kernels.lowering import LOWERERS, einsum, resize, scans, sequential, transposed
from intarsia.kernels.lowering.builder import LazyTensor, Point, ProgramBuilder
from intarsia.kernels.terms import Term, find, rewrite, substitute
from intarsia.layout.placement import PARTIAL, REPLICATED, Entry, Split
from intarsia.runtime.sharded.moves import may_split

_GIVEN_THEIR_RESULT_SHAPE = ("Reshape", "Expand")

# Their elements depend on their positions, or come from stored passes, in ways that a trace does not show.
_UNTRACED = {kind for module in (einsum, resize, scans, sequential, transposed) for kind in module.LOWERERS}


@dataclass(frozen=True)
class AxisSplit:
    entries: Mapping[str, Entry]  # by tensor; one that is left out is replicated
    local: Graph  # what each device runs


@dataclass(frozen=True, eq=False)
class _TensorRead(Expr):
    tensor: str
    point: Point

    @property
    def children(self) -> tuple[Term, ...]:
        return self.point

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return _TensorRead(self.dtype, self.tensor, children)


class _Tracer(ProgramBuilder):
    """Stores nothing, and keeps the coordinates of every read apart."""

    def tensor(self, name: str) -> LazyTensor:
        known = self.region.types[name]
        if name in self.region.constants and not known.dims:
            return super().tensor(name)
        return LazyTensor(
            known.dims, known.element, lambda point: _TensorRead(compute_type(known.element), name, point)
        )

    def store(self, tensor: LazyTensor) -> LazyTensor:
        return tensor


def cuts(single: Graph, count: int, uneven: bool = False) -> Iterator[AxisSplit]:
    """The ways to share a graph of one node among `count` devices, other than to repeat it on each."""
    (node,) = single.nodes
    if node.kind not in LOWERERS or node.kind in _UNTRACED or not single.is_static(node) or not single.inputs:
        return
    if any(single.types[name].element.kind == "O" or not single.types[name].nbytes for name in single.outputs):
        return
    try:
        results = _results(single)
        found = [_cut_result(single, results, axis, count, uneven) for axis in range(len(results[0].shape))]
        found += _cut_sum(single, results[0], count) if len(results) == 1 else []
    except UnsupportedError:
        return
    yield from filter(None, found)


def _results(single: Graph) -> list[LazyTensor]:
    (node,) = single.nodes
    lowered = LOWERERS[node.kind](_Tracer(single, {}, False), node)
    by_name = dict(zip(node.outputs, [lowered] if isinstance(lowered, LazyTensor) else lowered, strict=False))
    if not by_name.keys() >= set(single.outputs):
        raise UnsupportedError(f"the optional results of {node.kind} have no loops")
    return [by_name[name] for name in single.outputs]


def _cut_result(single: Graph, results: Sequence[LazyTensor], axis: int, count: int, uneven: bool) -> AxisSplit | None:
    if any(
        len(result.shape) <= axis or not may_split(typical(result.shape[axis]), count, uneven) for result in results
    ):
        return None
    device = new_axis(count)
    points = [indices_of(new_axes(_divided(tuple(map(fixed, result.shape)), axis, count))) for result in results]
    values = [
        result.at(*point[:axis], point[axis] + device.index * _block(result.shape[axis], count), *point[axis + 1 :])
        for result, point in zip(results, points, strict=True)
    ]
    return _proven(single, values, points, device, dict.fromkeys(single.outputs, Split(axis)))


def _cut_sum(single: Graph, result: LazyTensor, count: int) -> list[AxisSplit | None]:
    point = indices_of(new_axes(result.shape))
    value = result.at(*point)
    terms = list(_terms(value))
    sums = [term for term in terms if isinstance(term, Reduce) and term.fold == "add"]
    addends = [term.tensor for term in terms if isinstance(term, _TensorRead)]
    if len(sums) != 1 or len(terms) != 1 + len(addends) or result.dtype.kind == "b":
        return []
    (total,) = sums
    found = []
    for position, axis in enumerate(total.axes):
        if axis.extent % count == 0:
            device, part = new_axis(count), new_axis(axis.extent // count)
            moved = {axis: device.index * part.extent + part.index}
            loops = (*total.axes[:position], part, *total.axes[position + 1 :])
            share = reduce("add", loops, substitute(total.body, moved), [substitute(t, moved) for t in total.tests])
            entries = dict.fromkeys([*single.outputs, *addends], PARTIAL)
            found.append(_proven(single, [substitute(value, {total: share})], [point], device, entries))
    return found


def _terms(value: Expr) -> Iterator[Expr]:
    """What is left of a linear combination without its constant factors."""
    if isinstance(value, Operation) and value.name == "add":
        for operand in value.operands:
            yield from _terms(operand)
    elif isinstance(value, Operation) and value.name.endswith("mul") and isinstance(value.operands[1], Const):
        yield from _terms(value.operands[0])
    else:
        yield value


def _proven(
    single: Graph, values: Sequence[Expr], points: Sequence[Point], device: Axis, given: Mapping[str, Entry]
) -> AxisSplit | None:
    """`values` are one device's elements at `points`. `given` places the results, and any addends."""
    entries = dict(given)

    def within_block(term: Term) -> Term:
        if not isinstance(term, _TensorRead):
            return term
        point, entry = list(term.point), given.get(term.tensor, REPLICATED)
        for axis, extent in enumerate(single.types[term.tensor].dims):
            rest = point[axis] - device.index * _block(extent, device.extent)
            if may_split(extent, typical(device.extent), True) and device not in rest.free and entry == REPLICATED:
                point[axis], entry = rest, Split(axis)
                if rest.bounds[0] < 0 or rest.bounds[1] >= _block(extent, device.extent):
                    return term
        return term.rebuild(tuple(point)) if entries.setdefault(term.tensor, entry) == entry else stray

    stray = _TensorRead(values[0].dtype, "", (device.index,))
    ours = [rewrite(value, within_block) for value in values]
    if any(device in value.free for value in ours):
        return None
    try:
        local = _localised(single, entries, fixed(device.extent))
        inferred = specialize(local).types
        theirs = [result.at(*point) for result, point in zip(_results(local), points, strict=True)]
    except (BadInputError, UnsupportedError):
        return None
    if any(inferred[name] != local.types[name] for name in local.outputs):
        return None
    local = replace(local, types=inferred)  # results that nothing reads have shrunk too
    return AxisSplit(entries, local) if _spelling(ours, local) == _spelling(theirs, local) else None


def _block(extent: Extent, count: Extent) -> int:
    return -(-typical(extent) // typical(count))


def _divided(shape: Shape, axis: int, count: int) -> Shape:
    return (*shape[:axis], _block(shape[axis], count), *shape[axis + 1 :])


def _localised(single: Graph, entries: Mapping[str, Entry], count: int) -> Graph:
    """The node at shard shapes. Only parameters that restate a size need to be rewritten."""
    (node,) = single.nodes
    types, constants = dict(single.types), dict(single.constants)
    for name, entry in entries.items():
        if isinstance(entry, Split):
            types[name] = ValueType(types[name].dtype, _divided(types[name].dims, entry.axis, count))
            if name in constants:
                constants[name] = constants[name][tuple(map(slice, types[name].dims))]
    if node.kind in _GIVEN_THEIR_RESULT_SHAPE:
        constants[node.inputs[1]] = np.array(types[node.outputs[0]].dims, np.int64)
        types[node.inputs[1]] = ValueType.of(constants[node.inputs[1]])
    if node.kind == "Conv":
        image, filters = (types[name].dims for name in node.inputs[:2])
        sizes = {"group": max(image[1] // filters[1], 1), "kernel_shape": filters[2:]}
        restated = {name: helper.make_attribute(name, size) for name, size in sizes.items() if name in node.attributes}
        node = replace(node, attributes={**node.attributes, **restated})
    return replace(single, nodes=(node,), types=types, constants=constants)


def _spelling(values: Sequence[Expr], local: Graph) -> list[Term]:
    """Values that differ only in the names of their loops, or in how they reach an address, become one term."""

    def respell(term: Term) -> Term:
        if isinstance(term, _TensorRead):
            return _TensorRead(term.dtype, term.tensor, (flatten(term.point, local.types[term.tensor].dims),))
        if not isinstance(term, Reduce):
            return term
        height = len(find(Reduce, term.body))
        loops = {axis: Axis(axis.extent, (height, position)) for position, axis in enumerate(term.axes)}
        renamed = {old: new.index for old, new in loops.items()}
        tests = [substitute(test, renamed) for test in term.tests]
        return reduce(term.fold, list(loops.values()), substitute(term.body, renamed), tests)

    return [rewrite(value, respell) for value in values]
