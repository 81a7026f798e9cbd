"""The graph that a model file spells out, with nothing folded or inlined: what a spec's author sees."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
import onnx

from intarsia.errors import BadInputError
from intarsia.graph.ir import Array, Graph, Node, ValueType
from intarsia.graph.protos import (
    constant_value,
    dense_value,
    node_from_proto,
    opsets_of,
    placeholder,
    report_names,
    type_from_proto,
)
from intarsia.graph.wiring import check_wiring, topological_order

_FIRST_IR_WITH_OPTIONAL_INPUTS = 4


def graph_as_written(model: onnx.ModelProto) -> Graph:
    """Sparse constants, and those in external files, keep their types but not their values."""
    source, opsets = model.graph, opsets_of(model)
    constants = {tensor.name: dense_value(tensor) for tensor in source.initializer}
    constants |= {tensor.values.name: placeholder(tensor.values, tensor.dims) for tensor in source.sparse_initializer}
    if model.ir_version >= _FIRST_IR_WITH_OPTIONAL_INPUTS:
        for value in source.input:
            constants.pop(value.name, None)
    inputs = tuple(value.name for value in source.input if value.name not in constants)
    outputs = tuple(value.name for value in source.output)

    names = report_names(source.node)
    listed = [node_from_proto(proto, name, opsets) for proto, name in zip(source.node, names, strict=True)]
    check_wiring(listed, {*inputs, *constants}, outputs)
    order = topological_order(listed)
    nodes = [listed[index] for index in order if listed[index].kind != "Constant"]
    constants |= {name: _constant(node) for node in listed if node.kind == "Constant" for name in node.writes}

    types = {name: ValueType(None, None) for node in nodes for name in node.writes}
    types |= _inferred_types(_with_nodes_in_order(model, order))
    types |= {name: ValueType.of(value) for name, value in constants.items()}
    return Graph(tuple(nodes), inputs, outputs, types, constants, opsets).without_dead_nodes()


def _inferred_types(model: onnx.ModelProto) -> dict[str, ValueType]:
    try:
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        values = (*inferred.value_info, *inferred.output, *inferred.input)
        return {value.name: type_from_proto(value.type) for value in values}
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, KeyError, ValueError) as error:
        raise BadInputError(f"the model's types cannot be inferred: {error}; export it again") from error


def _with_nodes_in_order(model: onnx.ModelProto, order: Sequence[int]) -> onnx.ModelProto:
    if list(order) == sorted(order):
        return model
    ordered = copy.deepcopy(model)
    del ordered.graph.node[:]
    ordered.graph.node.extend(model.graph.node[index] for index in order)
    return ordered


def _constant(node: Node) -> Array:
    if "value" in node.attributes:
        return dense_value(node.attr("value"))
    if "sparse_value" in node.attributes:
        return placeholder(node.attr("sparse_value").values, node.attr("sparse_value").dims)
    if "value_string" in node.attributes or "value_strings" in node.attributes:
        return np.array(node.attr("value_string", node.attr("value_strings")), object)
    value = constant_value(node)
    if value is None:
        raise BadInputError(f"the Constant {node.name!r} needs exactly one value; export the model again")
    return value
