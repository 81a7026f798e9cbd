"""Converts single nodes and types between ONNX's protobuf messages and the graph's own values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from intarsia.errors import BadInputError
from intarsia.graph.ir import Array, Node, ValueType, is_float
from intarsia.graph.sizes import Size

_NO_NAMES = ("", "?", "-1", "None")  # exporters give these to axes that have nothing to do with one another


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in model.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def report_names(nodes: Sequence[onnx.NodeProto]) -> list[str]:
    """Each node's name in reports: its own, or `<op>#<index>` if it has none or shares it."""
    uses = Counter(node.name for node in nodes)
    return [
        node.name if node.name and uses[node.name] == 1 else f"{node.op_type}#{index}"
        for index, node in enumerate(nodes)
    ]


def schema_of(op: str, domain: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset, domain)
    except onnx.defs.SchemaError:
        return None


def node_from_proto(proto: onnx.NodeProto, name: str, opsets: Mapping[str, int]) -> Node:
    domain = _domain(proto.domain)
    opset = opsets.get(domain, 1)
    schema = schema_of(proto.op_type, domain, opset)
    bodies = [attribute.g for attribute in proto.attribute if attribute.type == onnx.AttributeProto.GRAPH]
    return Node(
        name=name,
        op=proto.op_type,
        inputs=tuple(proto.input),
        outputs=tuple(proto.output),
        attributes={attribute.name: attribute for attribute in proto.attribute},
        domain=domain,
        version=schema.since_version if schema else opset,
        captures=tuple(dict.fromkeys(name for body in bodies for name in _outer_names(body))),
    )


def _outer_names(body: onnx.GraphProto) -> list[str]:
    local = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
    local |= {name for node in body.node for name in node.output}
    read = [value.name for value in body.output]
    for node in body.node:
        read += node.input
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                read += _outer_names(attribute.g)
    return [name for name in read if name and name not in local]


def node_to_proto(node: Node) -> onnx.NodeProto:
    proto = helper.make_node(node.op, node.inputs, node.outputs, node.name, domain=node.domain)
    proto.attribute.extend(node.attributes.values())
    return proto


def constant_value(node: Node) -> Array | None:
    """The result of a dense `Constant` node."""
    if node.kind != "Constant" or len(node.attributes) != 1:
        return None
    (name,) = node.attributes
    if name == "value":
        return dense_value(node.attr(name))
    if name in ("value_float", "value_floats"):
        return np.array(node.attr(name), np.float32)
    if name in ("value_int", "value_ints"):
        return np.array(node.attr(name), np.int64)
    return None


def type_from_proto(proto: onnx.TypeProto) -> ValueType:
    if not proto.HasField("tensor_type"):
        return ValueType(None, None, proto.SerializeToString() or None)
    tensor = proto.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return ValueType(dtype, None)
    axes = (
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else axis.dim_param
        for axis in tensor.shape.dim
    )
    return ValueType(dtype, tuple(None if axis in _NO_NAMES else axis for axis in axes))


def type_to_proto(value_type: ValueType) -> onnx.TypeProto:
    if value_type.dtype is None:
        return onnx.TypeProto.FromString(value_type.container or b"")
    shape = None if value_type.shape is None else [str(n) if isinstance(n, Size) else n for n in value_type.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value_type.dtype), shape)


def dense_value(tensor: onnx.TensorProto) -> Array:
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return placeholder(tensor, tensor.dims)
        return numpy_helper.to_array(tensor)
    except (KeyError, TypeError, ValueError) as error:
        raise BadInputError(f"the constant {tensor.name!r} is damaged: {error}; export the model again") from error


def placeholder(tensor: onnx.TensorProto, dims: Sequence[int]) -> Array:
    """Takes no memory. NaN fails every test on a value."""
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return np.broadcast_to(np.array(np.nan if is_float(dtype) else 0, dtype), tuple(dims))
