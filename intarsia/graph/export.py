"""Writes a graph as an ONNX model for a runtime."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from intarsia.graph.ir import HALF_TYPES, DType, Graph, Node, ValueType, nested_graphs
from intarsia.graph.protos import node_to_proto, type_to_proto
from intarsia.graph.types import widen_array

_INLINE_BYTES = 1024  # shape inference reads small constants, and cannot see external ones
_HALF_CODES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def to_model(graph: Graph) -> tuple[onnx.ModelProto, tuple[str, ...]]:
    """The model, and the constants that it only declares. Their values are given to the runtime separately."""

    def declare(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
        return [helper.make_value_info(name, type_to_proto(graph.types[name])) for name in names]

    proto = helper.make_graph(
        [node_to_proto(node) for node in graph.nodes], "intarsia", declare(graph.inputs), declare(graph.outputs)
    )
    for output in proto.output:
        if not output.type.ByteSize():
            output.ClearField("type")
    external = []
    for name, value in graph.constants.items():
        if value.nbytes <= _INLINE_BYTES or value.dtype.isbuiltin != 1 or value.dtype == object:
            proto.initializer.append(numpy_helper.from_array(value, name))
            continue
        tensor = proto.initializer.add(name=name, dims=value.shape, data_location=onnx.TensorProto.EXTERNAL)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(value.dtype)
        tensor.external_data.add(key="location", value="weights")
        external.append(name)
    opsets = [helper.make_opsetid(domain, version) for domain, version in graph.opsets.items()]
    # From IR version 4, an initializer need not be an input.
    version = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), 4)
    return helper.make_model(proto, opset_imports=opsets, ir_version=version), tuple(external)


def with_sizes_as_inputs(graph: Graph) -> Graph:
    """For a runtime, which must be given in each run the constants that were folded from run-time sizes."""
    varying = [name for name in graph.constants if graph.types[name].contents]
    if not varying:
        return graph
    constants = {name: value for name, value in graph.constants.items() if name not in varying}
    return replace(graph, inputs=(*graph.inputs, *varying), constants=constants)


def wide_type(dtype: DType | None) -> DType | None:
    return np.dtype(np.float32) if dtype is not None and dtype in HALF_TYPES else dtype


def widen(graph: Graph) -> Graph:
    """The same graph with float32 in place of every 16-bit float. An explicit Cast to one still rounds."""
    return replace(
        graph,
        nodes=tuple(wide for node in graph.nodes for wide in _widen_node(node)),
        types={name: _widen_type(old) for name, old in graph.types.items()},
        constants={name: widen_array(value) for name, value in graph.constants.items()},
    )


def _widen_type(value_type: ValueType) -> ValueType:
    if value_type.container is None:
        return replace(value_type, dtype=wide_type(value_type.dtype))
    proto = type_to_proto(value_type)
    _widen_type_proto(proto)
    return replace(value_type, container=proto.SerializeToString())


def _widen_type_proto(proto: onnx.TypeProto) -> None:
    if (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        _widen_type_proto(getattr(proto, str(kind)).elem_type)
    elif proto.tensor_type.elem_type in _HALF_CODES:
        proto.tensor_type.elem_type = onnx.TensorProto.FLOAT


def _widen_node(node: Node) -> list[Node]:
    # A converted graph may hold bfloat16 under an opset whose Cast does not know it.
    if node.kind == "Cast" and node.attr("to") in (_HALF_CODES if node.version >= 13 else _HALF_CODES[:1]):
        rounded, back = (f"{node.outputs[0]} (rounded)",), {"to": helper.make_attribute("to", onnx.TensorProto.FLOAT)}
        return [replace(node, outputs=rounded), Node(f"{node.name} (widened)", "Cast", rounded, node.outputs, back)]
    holder = onnx.GraphProto(node=[node_to_proto(node)])
    for graph in nested_graphs([holder]):
        attributes = [attribute for inner in graph.node for attribute in inner.attribute]
        for attribute in attributes:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i in _HALF_CODES:
                attribute.i = onnx.TensorProto.FLOAT
        for tensor in (*graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))):
            if tensor.data_type in _HALF_CODES:
                tensor.CopyFrom(numpy_helper.from_array(widen_array(numpy_helper.to_array(tensor)), tensor.name))
        for value in (*graph.input, *graph.output, *graph.value_info):
            _widen_type_proto(value.type)
    return [replace(node, attributes={attribute.name: attribute for attribute in holder.node[0].attribute})]
