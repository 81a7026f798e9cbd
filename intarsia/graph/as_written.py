"""The graph that a model file spells out, with nothing folded or inlined: what a spec's author sees."""

from __future__ import annotations

import copy
import graphlib
import heapq
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from intarsia.errors import BadInputError
from intarsia.graph.ir import Array, Graph, Node, ValueType, is_float
from intarsia.graph.protos import constant_value, node_from_proto, opsets_of, report_names, type_from_proto

_FIRST_IR_WITH_OPTIONAL_INPUTS = 4


def graph_as_written(model: onnx.ModelProto) -> Graph:
    """Sparse constants, and those in external files, keep their types but not their values."""
    source, opsets = model.graph, opsets_of(model)
    constants = {tensor.name: _dense(tensor) for tensor in source.initializer}
    constants |= {tensor.values.name: _unread(tensor.values, tensor.dims) for tensor in source.sparse_initializer}
    if model.ir_version >= _FIRST_IR_WITH_OPTIONAL_INPUTS:
        for value in source.input:
            constants.pop(value.name, None)
    inputs = tuple(value.name for value in source.input if value.name not in constants)
    outputs = tuple(value.name for value in source.output)

    names = report_names(source.node)
    listed = [node_from_proto(proto, name, opsets) for proto, name in zip(source.node, names, strict=True)]
    _check_wiring(listed, {*inputs, *constants}, outputs)
    order = _topological_order(listed)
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


def _check_wiring(nodes: Sequence[Node], defined: set[str], outputs: Sequence[str]) -> None:
    for node in nodes:
        for name in node.writes:
            if name in defined:
                raise BadInputError(f"node {node.name!r} writes {name!r}, which is already defined; rename one")
            defined.add(name)
    for node in nodes:
        for name in node.reads:
            if name not in defined:
                raise BadInputError(f"node {node.name!r} reads {name!r}, which nothing defines; export the model again")
    for name in outputs:
        if name not in defined:
            raise BadInputError(f"nothing defines the graph output {name!r}; export the model again")


def _topological_order(nodes: Sequence[Node]) -> list[int]:
    """The file's own order if that can run. ONNX requires it to, but some exporters and ONNX Runtime do not."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.writes}
    sorter = graphlib.TopologicalSorter(
        {index: [producer[name] for name in node.reads if name in producer] for index, node in enumerate(nodes)}
    )
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        names = " -> ".join(repr(nodes[index].name) for index in error.args[1])
        raise BadInputError(f"the graph has a cycle, {names}; export the model again") from error
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order


def _with_nodes_in_order(model: onnx.ModelProto, order: Sequence[int]) -> onnx.ModelProto:
    if list(order) == sorted(order):
        return model
    ordered = copy.deepcopy(model)
    del ordered.graph.node[:]
    ordered.graph.node.extend(model.graph.node[index] for index in order)
    return ordered


def _constant(node: Node) -> Array:
    if "value" in node.attributes:
        return _dense(node.attr("value"))
    if "sparse_value" in node.attributes:
        return _unread(node.attr("sparse_value").values, node.attr("sparse_value").dims)
    if "value_string" in node.attributes or "value_strings" in node.attributes:
        return np.array(node.attr("value_string", node.attr("value_strings")), object)
    value = constant_value(node)
    if value is None:
        raise BadInputError(f"the Constant {node.name!r} needs exactly one value; export the model again")
    return value


def _dense(tensor: onnx.TensorProto) -> Array:
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return _unread(tensor, tensor.dims)
        return numpy_helper.to_array(tensor)
    except (KeyError, TypeError, ValueError) as error:
        raise BadInputError(f"the constant {tensor.name!r} is damaged: {error}; export the model again") from error


def _unread(tensor: onnx.TensorProto, dims: Sequence[int]) -> Array:
    """Takes no memory. NaN fails every test on a value."""
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return np.broadcast_to(np.array(np.nan if is_float(dtype) else 0, dtype), tuple(dims))
