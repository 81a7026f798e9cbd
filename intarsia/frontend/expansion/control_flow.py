"""Inlines the branch of an If that constants and sizes decide, and unrolls short loops of a known length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from intarsia.frontend.expansion.writer import Expansion, NodeWriter
from intarsia.graph.ir import nested_graphs, nested_nodes
from intarsia.graph.protos import constant_value, dense_value, node_from_proto, report_names
from intarsia.graph.sizes import fixed
from intarsia.graph.wiring import topological_order

_MOST_UNROLLED_NODES = 512  # tuning takes longer with each


def inline(w: NodeWriter, original: onnx.GraphProto, operands: Sequence[str], scope: str) -> list[str]:
    """Writes the body's nodes under names of their own, and returns its results."""
    w.require(len(operands) == len(original.input) and not original.sparse_initializer)
    body = onnx.GraphProto.FromString(original.SerializeToString())
    prefix = f"{w.node.name}/{scope}"
    names = {name: prefix + name for proto in body.node for name in proto.output if name}
    stored = {tensor.name: dense_value(tensor) for tensor in body.initializer}
    for proto in body.node:
        if (value := constant_value(node_from_proto(proto, "", w.single.opsets))) is not None:
            stored[proto.output[0]] = value
    for name, value in stored.items():  # every turn of a loop shares them
        names[name] = f"{w.node.name}/{name}"
        w.add_constant(names[name], value)
    names |= {value.name: operand for value, operand in zip(body.input, operands, strict=True)}
    kept = [not stored.keys() & set(proto.output) for proto in body.node]
    for graph in nested_graphs([body]):
        declared: list[onnx.ValueInfoProto | onnx.TensorProto] = [*graph.input, *graph.output, *graph.initializer]
        for named in declared:
            named.name = names.get(named.name, named.name)
        for tensors in (each for proto in graph.node for each in (proto.input, proto.output)):
            tensors[:] = [names.get(name, name) for name in tensors]
    listed = zip(body.node, report_names(body.node), kept, strict=True)
    nodes = [node_from_proto(proto, prefix + name, w.single.opsets) for proto, name, keep in listed if keep]
    for index in topological_order(nodes):
        w.append(nodes[index])
    return [value.name for value in body.output]


def _known(w: NodeWriter, position: int) -> Any:
    name = w.node.operand(position)
    w.require(name in w.single.constants and w.single.constants[name].size == 1 and not w.single.types[name].contents)
    return w.single.constants[name].item()


def _if(w: NodeWriter) -> list[str]:
    return inline(w, w.node.attr("then_branch" if _known(w, 0) else "else_branch"), [], "")


def only_branch(w: NodeWriter, attribute: str) -> list[str]:
    """For an If whose other branch cannot run at these sizes. Each result is looked up in a table of one entry."""
    w.require(w.opset >= 11)
    condition = w.op("Reshape", w.node.inputs[0], w.constant([]))
    other = w.cast(w.op("Not", condition) if attribute == "then_branch" else condition)
    assumption = f"node {w.node.name!r} takes a branch that does not fit these sizes"
    results = inline(w, w.node.attr(attribute), [], "")
    return [w.op("Gather", _stacked(w, [result], 0), other, assumption=assumption) for result in results]


def _require_short(w: NodeWriter, turns: int) -> None:
    # A random op with a seed would draw the same numbers in each copy.
    w.require(0 < turns * len(nested_nodes(w.node.bodies)) <= _MOST_UNROLLED_NODES and not w.node.random)


def _stacked(w: NodeWriter, parts: Sequence[str], axis: int) -> str:
    def widened(x: str) -> str:
        return w.op("Unsqueeze", x, w.constant([axis])) if w.opset >= 13 else w.op("Unsqueeze", x, axes=[axis])

    return w.op("Concat", *map(widened, parts), axis=axis) if len(parts) > 1 else widened(parts[0])


def _loop(w: NodeWriter) -> list[str]:
    """Only a loop whose body passes its condition on unchanged."""
    body, turns, carried = w.node.attr("body"), _known(w, 0), list(w.node.inputs[2:])
    _require_short(w, turns)
    w.require(w.opset >= 11 and (not w.node.operand(1) or _known(w, 1)) and len(body.input) > 1)
    copies = {proto.output[0]: proto.input[0] for proto in body.node if proto.op_type == "Identity"}
    w.require(copies.get(body.output[0].name, body.output[0].name) in (body.input[1].name, w.node.operand(1)))
    w.require(all(w.single.types[name].dtype is not None for name in carried))
    steps = []
    for turn in range(turns):
        counters = [w.constant(turn), w.constant(True, np.bool_)]
        for number, declared in enumerate(body.input[:2]):
            if declared.type.tensor_type.shape.dim:
                counters[number] = w.reshape(counters[number], 1)
        _, *results = inline(w, body, [*counters, *carried], f"{turn}/")
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    return [*carried, *(_stacked(w, parts, 0) for parts in zip(*steps, strict=True))]


def _scan(w: NodeWriter) -> list[str]:
    node = w.node
    w.require(w.opset >= 11 and all(w.single.types[name].static for name in node.inputs))
    states = len(node.inputs) - node.attr("num_scan_inputs")

    def options(end: str, count: int) -> list[tuple[int, int]]:
        axes, directions = (node.attr(f"scan_{end}_{name}") or [0] * count for name in ("axes", "directions"))
        w.require(len(axes) == len(directions) == count)
        return list(zip(axes, directions, strict=True))

    scanned = list(enumerate(options("input", len(node.inputs) - states), states))
    w.require(all(-len(w.shape(at)) <= axis < len(w.shape(at)) for at, (axis, _) in scanned))
    lengths = {fixed(w.shape(at)[axis]) for at, (axis, _) in scanned}
    w.require(len(lengths) == 1)
    _require_short(w, turns := lengths.pop())
    carried, steps = list(node.inputs[:states]), []
    for turn in range(turns):
        items = [
            w.op("Gather", node.inputs[at], w.constant(turns - 1 - turn if backward else turn), axis=axis)
            for at, (axis, backward) in scanned
        ]
        results = inline(w, node.attr("body"), [*carried, *items], f"{turn}/")
        carried = results[:states]
        steps.append(results[states:])
    outputs = zip(zip(*steps, strict=True), options("output", len(steps[0])), strict=True)
    return [*carried, *(_stacked(w, parts[:: -1 if backward else 1], axis) for parts, (axis, backward) in outputs)]


EXPANSIONS: dict[str, Expansion] = {"If": _if, "Loop": _loop, "Scan": _scan}
