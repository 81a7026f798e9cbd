"""Turns a size that depends on values, such as the frames of an utterance, into a run-time size.

A small tensor is added that holds the size, and a plan reads it as soon as it has been computed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper

from intarsia.errors import BadInputError
from intarsia.frontend.importer import size_constant, specialize
from intarsia.graph.ir import RESHAPE_OPS, Array, Graph, Node, ValueType, loops_of
from intarsia.graph.ort_session import RuntimeRefusalError
from intarsia.graph.protos import node_from_proto
from intarsia.graph.session import evaluate
from intarsia.graph.sizes import Symbol, symbols_of

_MOST_LENGTHS = 8
_MOST_ELEMENTS = 8  # of an operand that states a shape
_HEADROOM, _LEAST_HIGH = 64, 4096  # a length may be this many times the sample's, or this long
_LOWER_ENDS = (1, 0, 2, 4, 16, 64)  # a window that is not padded needs more than 1
_ARITHMETIC = frozenset({*RESHAPE_OPS, "Add", "Cast", "Concat", "Equal", "Identity", "Mul", "Sub", "Where"})
_HEAVY = ("Conv", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN")
_INT64 = np.dtype(np.int64)


def with_computed_lengths(graph: Graph, sample: Mapping[str, Array]) -> Graph:
    """Only lengths that products or convolutions depend on are worth reading. `sample` gives their typical values."""
    found, tried = _Lengths(graph, {}), set[str]()
    while len(tried) < _MOST_LENGTHS and (tensor := next((n for n in _origins(found.graph) if n not in tried), "")):
        tried.add(tensor)
        with suppress(RuntimeRefusalError):  # the reference will say what is wrong with the sample
            found = found.resolving(tensor, sample)
    return found.finished(graph.outputs) if found.symbols else graph


def _origins(graph: Graph) -> Iterator[str]:
    """The first tensors of unknown size on the way to heavy nodes."""
    needed = set[str]()
    for node in reversed(graph.nodes):
        if any(op in node.op for op in _HEAVY) or not needed.isdisjoint(node.writes):
            needed.update(name for name in node.reads if not graph.types[name].static)
    for node in graph.nodes:
        if all(graph.types[name].static for name in node.reads):
            yield from (name for name in node.writes if name in needed)


def _stated_sizes(graph: Graph, node: Node) -> list[str]:
    """The whole numbers, computed in each run, from which shape arithmetic makes a node's shape operands."""

    def counts(name: str) -> bool:
        known = graph.types[name]
        small = known.static and not known.ranged and math.prod(known.dims) <= _MOST_ELEMENTS
        return name in graph.constants or (small and known.element.kind in "ib")

    every = node.kind in ("Range", "ConstantOfShape")
    pending = [name for at, name in enumerate(node.inputs) if name and (every or node.is_shape_parameter(at))]
    stated = []
    for name in pending:
        source = graph.nodes[graph.producer[name]] if name in graph.producer else None
        if source and source.kind in _ARITHMETIC and all(map(counts, source.reads)):
            pending += [operand for operand in source.reads if operand not in pending]
        elif name not in graph.constants:
            stated.append(name)
    return stated if all(counts(name) and graph.types[name].element.kind == "i" for name in stated) else []


@dataclass(frozen=True)
class _Lengths:
    graph: Graph  # with the tensors that hold lengths among its outputs
    symbols: Mapping[str, tuple[Symbol, ...]]  # by the tensor that holds them

    def resolving(self, tensor: str, sample: Mapping[str, Array]) -> _Lengths:
        """A length that the model states may serve several tensors. Any other is read from the tensor's own shape."""
        graph = self.graph
        stated = _stated_sizes(graph, graph.nodes[graph.producer[tensor]])
        upstream = replace(graph, outputs=(*stated, tensor)).without_dead_nodes()
        if loops_of(upstream) or graph.types[tensor].shape is None:
            return self
        values = evaluate(upstream, sample)
        ways = [(self._stating, {name: values[name] for name in stated})] * bool(stated)
        for rewrite, seen in (*ways, (self._measuring, {tensor: np.array(values[tensor].shape)})):
            fitting: list[_Lengths] = []
            for low in _LOWER_ENDS:
                if fitting and low:
                    break
                with suppress(BadInputError):
                    fitting += [new for new in [rewrite(seen, low)] if new.graph.types[tensor].static]
            if fitting:
                return min(reversed(fitting), key=lambda new: sum(not new.graph.is_static(n) for n in new.graph.nodes))
        return self

    def _new_symbols(self, label: str, typical: Sequence[int], low: int, taken: int = 0) -> tuple[Symbol, ...]:
        if min(typical) < max(low, 1):
            raise BadInputError("the sample gives no size to tune at")
        first = taken + 1 + max((symbol.number for symbol in self.graph.symbols), default=-1)
        return tuple(
            Symbol(first + number, low, max(_HEADROOM * size, _LEAST_HIGH), size, label)
            for number, size in enumerate(typical)
        )

    def _stating(self, values: Mapping[str, Array], low: int) -> _Lengths:
        """Whatever read these tensors now reads their sizes."""
        graph, symbols = self.graph, dict[str, tuple[Symbol, ...]]()
        for name, value in values.items():
            holder, flat, sizes = (f"{name} ({role})" for role in ("length", "flat", "size"))
            symbols[holder] = self._new_symbols(name, value.ravel().tolist(), low, sum(map(len, symbols.values())))
            contents = np.array([symbol.size for symbol in symbols[holder]], object).reshape(value.shape)
            graph = _with_constant(_with_constant(graph, sizes, contents, value.dtype), flat, [-1], _INT64)
            earlier = set(replace(graph, outputs=(*self.symbols, *symbols)).without_dead_nodes().nodes)
            nodes = [
                node if node in earlier else replace(node, inputs=tuple(sizes if n == name else n for n in node.inputs))
                for node in graph.nodes
            ]
            nodes.insert(graph.producer.get(name, -1) + 1, _node(graph, "Reshape", [name, flat], holder))
            types = {**graph.types, holder: ValueType(value.dtype, (value.size,))}
            graph = replace(graph, nodes=tuple(nodes), types=types)
        return self._settled(graph, symbols, {f"{name} (size)" for name in values})

    def _measuring(self, shapes: Mapping[str, Array], low: int) -> _Lengths:
        """A runtime makes the tensor, and then a copy of it whose type has the new sizes."""
        graph, ((name, seen),) = self.graph, shapes.items()
        raw, shape, axes, holder, sizes = (f"{name} ({role})" for role in ("raw", "shape", "axes", "length", "size"))
        known, index = graph.types[name], graph.producer[name]
        extents: list[object] = list(known.shape or ())
        unknown = [axis for axis, extent in enumerate(extents) if extent is None]
        symbols = self._new_symbols(name, seen[unknown].tolist(), low)
        for axis, symbol in zip(unknown, symbols, strict=True):
            extents[axis] = symbol.size
        graph = _with_constant(_with_constant(graph, sizes, extents, _INT64), axes, unknown, _INT64)
        source = graph.nodes[index]
        added = (
            replace(source, outputs=tuple(raw if output == name else output for output in source.outputs)),
            _node(graph, "Shape", [raw], shape),
            _node(graph, "Gather", [shape, axes], holder),
            _node(graph, "Reshape", [raw, sizes], name),
        )
        types = {
            raw: known,
            shape: ValueType(_INT64, (len(extents),)),
            holder: ValueType(_INT64, (len(unknown),)),
            name: ValueType(known.dtype, graph.types[sizes].contents),
        }
        nodes = (*graph.nodes[:index], *added, *graph.nodes[index + 1 :])
        return self._settled(replace(graph, nodes=nodes, types={**graph.types, **types}), {holder: symbols}, {name})

    def _settled(self, graph: Graph, symbols: Mapping[str, tuple[Symbol, ...]], changed: set[str]) -> _Lengths:
        stale = graph.reached_from(lambda node: not changed.isdisjoint(node.reads))
        typed = {node for node in graph.nodes if stale.isdisjoint(node.writes)}
        return _Lengths(
            specialize(replace(graph, outputs=(*graph.outputs, *symbols)), typed=typed), {**self.symbols, **symbols}
        )

    def finished(self, outputs: tuple[str, ...]) -> Graph:
        """The first nodes to use a length capture the tensor that holds it, so that they are ordered after it."""
        graph, holders = self.graph, {symbol: name for name, symbols in self.symbols.items() for symbol in symbols}

        def used(names: Sequence[str]) -> set[Symbol]:
            types = (graph.types[name] for name in names)
            return set(symbols_of(n for known in types for n in (*(known.shape or ()), *known.contents)))

        def ordered(node: Node) -> Node:
            new = used(node.reads + node.writes) - used([name for name in node.reads if name not in graph.constants])
            awaited = sorted({holders[symbol] for symbol in new if symbol in holders})
            return replace(node, captures=(*node.captures, *awaited)) if awaited else node

        marked = {
            name: replace(graph.types[name], lengths=tuple(symbol.size for symbol in symbols))
            for name, symbols in self.symbols.items()
        }
        nodes = tuple(map(ordered, graph.nodes))
        return replace(graph, nodes=nodes, outputs=outputs, types={**graph.types, **marked}).without_dead_nodes()


def _with_constant(graph: Graph, name: str, sizes: Sequence[object] | Array, dtype: np.dtype) -> Graph:
    items = np.array(sizes, object)
    value, known = size_constant(items, ValueType(dtype, items.shape))
    return replace(graph, constants={**graph.constants, name: value}, types={**graph.types, name: known})


def _node(graph: Graph, op: str, operands: Sequence[str], result: str) -> Node:
    return node_from_proto(helper.make_node(op, operands, [result]), f"{op} of {result}", graph.opsets)
