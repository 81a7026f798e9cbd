"""A digest of what a graph computes, blind to names and to the values of weights."""

from __future__ import annotations

import hashlib
import json
import struct
from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

import onnx
from onnx import numpy_helper

from intarsia.graph.ir import Array, Graph, Node
from intarsia.graph.protos import constant_value, dense_value, node_from_proto


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def structure_digest(graph: Graph) -> str:
    numbers: dict[str, int] = {}
    inputs = [(_number(name, numbers), str(graph.types[name])) for name in graph.inputs]
    nodes = [_describe(node, graph.constants, numbers, graph.opsets) for node in graph.nodes]
    results = [[str(graph.types[name]) for name in node.writes] for node in graph.nodes]
    parts = [inputs, nodes, results, [_number(name, numbers) for name in graph.outputs]]
    if graph.symbols:
        read = (graph.types[name].contents for node in graph.nodes for name in node.reads)
        parts += [list(map(str, read)), [(each.number, each.low, each.high, each.typical) for each in graph.symbols]]
    return digest(parts)


def region_digest(region: Graph, whole: str, indices: Iterable[int]) -> str:
    """`whole` identifies the graph that has the region at these indices.

    With an unknown shape or a body, a region does not say how much work it is. Only its place in that graph does.
    """
    structure = structure_digest(region)
    return structure if all(map(region.is_static, region.nodes)) else digest([structure, whole, sorted(indices)])


def _number(name: str, numbers: dict[str, int]) -> int | None:
    return numbers.setdefault(name, len(numbers)) if name else None


def _describe(node: Node, constants: Mapping[str, Array], numbers: dict[str, int], opsets: Mapping[str, int]) -> Any:
    operands: list[Any] = []
    for position, name in enumerate(node.inputs + node.captures):
        value = constants.get(name)
        if value is None:
            operands.append(_number(name, numbers))
        elif value.ndim == 0 or node.is_shape_parameter(position):
            operands.append(_contents(value))
        else:
            operands.append(["weight", _number(name, numbers), str(value.dtype), value.shape])
    attributes = {
        name: _describe_body(attribute.g, constants, numbers, opsets)
        if attribute.HasField("g")
        else _plain(onnx.helper.get_attribute_value(attribute))
        for name, attribute in sorted(node.attributes.items())
    }
    attributes |= {" assumption": node.assumption} if node.assumption else {}
    return [node.kind, node.version, attributes, operands, [_number(name, numbers) for name in node.outputs]]


def _describe_body(
    body: onnx.GraphProto, outer: Mapping[str, Array], numbers: dict[str, int], opsets: Mapping[str, int]
) -> Any:
    def declared(values: Iterable[onnx.ValueInfoProto]) -> list[int | None]:
        return [_number(value.name, numbers) for value in values]

    constants = ChainMap({tensor.name: dense_value(tensor) for tensor in body.initializer}, dict(outer))
    inputs, nodes = declared(body.input), []
    for node in (node_from_proto(proto, "", opsets) for proto in body.node):
        if (value := constant_value(node)) is None:
            nodes.append(_describe(node, constants, numbers, opsets))
        else:
            constants[node.outputs[0]] = value
    return [inputs, nodes, declared(body.output)]


def _contents(value: Array) -> Any:
    content = [str(item) for item in value.flat] if value.dtype.kind == "O" else value.tobytes().hex()
    return [str(value.dtype), value.shape, content]


def _plain(value: Any) -> Any:
    """An attribute in a form that any language can reproduce: no float is printed as decimals."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        return struct.pack("<f", value).hex()
    if isinstance(value, onnx.TensorProto) and not value.external_data:
        return _contents(numpy_helper.to_array(value))
    return (value if isinstance(value, bytes) else value.SerializeToString(deterministic=True)).hex()
