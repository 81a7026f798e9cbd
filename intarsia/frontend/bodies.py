"""The bodies of If, Loop and Scan as graphs of their own, and what their types say of the node's results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from intarsia.frontend.expansion.control_flow import inline
from intarsia.frontend.expansion.writer import NodeWriter
from intarsia.graph.ir import Graph, Node, ValueType

BODIES = {"If": ("then_branch", "else_branch"), "Loop": ("body",), "Scan": ("body",)}


def carried_operands(node: Node) -> tuple[str, ...]:
    """The first values of what one turn hands to the next."""
    if node.kind == "Scan":
        return node.inputs[: len(node.inputs) - node.attr("num_scan_inputs")]
    return node.inputs[2:]


def scan_axes(node: Node, end: str, count: int) -> list[tuple[int, bool]]:
    """For each scanned "input" or "output", its axis and whether it runs backward."""
    axes, directions = (node.attr(f"scan_{end}_{name}") or [0] * count for name in ("axes", "directions"))
    return [(axis, bool(backward)) for axis, backward in zip(axes, directions, strict=False)]


def scanned_operands(node: Node) -> list[tuple[str, int, bool]]:
    names = node.inputs[len(carried_operands(node)) :] if node.kind == "Scan" else ()
    return [(name, *way) for name, way in zip(names, scan_axes(node, "input", len(names)), strict=False)]


def body_source(single: Graph, attribute: str) -> Graph:
    """For a graph of one node. Raises `UnsupportedError`.

    Its inputs are a Loop's turn, the carried values, the scanned items, and then the outer tensors that it reads.
    """
    (node,) = single.nodes
    w = NodeWriter(replace(single, nodes=(replace(node, name=f"{node.name}/{attribute}"),)), {})
    w.require(w.opset >= 11 and not node.random and all(single.types[name].static for name in node.reads))
    body, types = node.attr(attribute), [single.types[name] for name in carried_operands(node)]
    for name, axis, _ in scanned_operands(node):
        w.require(-len(shape := single.types[name].extents) <= axis < len(shape))
        types.append(ValueType(single.types[name].dtype, tuple(np.delete(np.array(shape, object), axis))))
    if node.kind == "Loop":
        w.require(len(body.input) > 1)
        turn, going = ((1,) * len(declared.type.tensor_type.shape.dim) for declared in body.input[:2])
        types.insert(0, ValueType(np.dtype(np.int64), turn))
    own = {f"{w.node.name}/input {n}": ValueType(known.dtype, known.shape) for n, known in enumerate(types)}
    operands = list(own)
    if node.kind == "Loop":  # a body runs only while its condition holds
        operands.insert(1, w.constant(np.ones(going, bool).tolist(), np.bool_))
    results = inline(w, body, operands, "")
    written = {name for inner in w.nodes for name in inner.writes}
    outputs = [
        name if name in written and name not in results[:n] else w.op("Identity", name, label=f"output {n}", fresh=True)
        for n, name in enumerate(results)
    ]
    read = {name for inner in w.nodes for name in inner.reads}
    outer = [name for name in node.captures if name in read]
    inputs = (*own, *(name for name in outer if name not in single.constants))
    constants = {name: single.constants[name] for name in outer if name in single.constants} | w.constants
    known = {name: replace(single.types[name], lengths=()) for name in outer} | own | w.types
    return Graph(tuple(w.nodes), inputs, tuple(outputs), known, constants, single.opsets)


def keeps_types(node: Node, body: Graph) -> bool:
    """Whether every turn has the same types, so that one program serves them all."""
    skipped, count = node.kind == "Loop", len(carried_operands(node))
    before, after = (
        [(body.types[name].dtype, body.types[name].shape) for name in side[skipped : skipped + count]]
        for side in (body.inputs, body.outputs)
    )
    return before == after and len(body.outputs) == skipped + len(node.outputs)


def result_types(single: Graph, bodies: Mapping[str, Graph]) -> dict[str, ValueType]:
    """Of the results whose shapes all the node's bodies agree on."""
    (node,) = single.nodes
    if len(bodies) != len(BODIES[node.kind]):
        return {}
    first, *others = (
        [ValueType(body.types[name].dtype, body.types[name].shape) for name in body.outputs[node.kind == "Loop" :]]
        for body in bodies.values()
    )
    found = {n: known for n, known in enumerate(first) if known.static and all(each[n] == known for each in others)}
    if node.kind != "If":
        count, scanned = len(carried_operands(node)), scanned_operands(node)
        turns = single.types[scanned[0][0]].extents[scanned[0][1]] if scanned else None
        for n, (axis, _) in enumerate(scan_axes(node, "output", len(first) - count), count):
            if n in found:
                shape = list(found[n].shape or ())
                shape.insert(axis % (len(shape) + 1), turns)
                found[n] = ValueType(found[n].dtype, tuple(shape))
    return {node.outputs[n]: known for n, known in found.items() if node.outputs[n]}
