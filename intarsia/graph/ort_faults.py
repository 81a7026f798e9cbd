"""Rewrites the nodes that ONNX Runtime gets wrong only on values that a sample may never hold."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from intarsia.graph.ir import Array, Graph, nested_graphs, nested_nodes
from intarsia.graph.protos import type_to_proto

_WRONG_IN_FLOAT16 = ("Sign", "Softplus")  # one turns a NaN into 0, and the other overflows


def avoid_faults(model: onnx.ModelProto, graph: Graph) -> None:
    """Change a model in place. `graph` is the same model, with as many types as are known."""
    operands = {node.input[0] for node in nested_nodes([model.graph]) if _is_suspect(node)}
    known = {name: value for name, value in graph.types.items() if value.dtype is not None}
    typed = model
    if operands and (len(nested_graphs([model.graph])) > 1 or not operands <= known.keys()):
        typed = onnx.ModelProto.FromString(model.SerializeToString())
        results = (name for node in model.graph.node for name in node.output if name in known)
        typed.graph.value_info.extend(helper.make_value_info(name, type_to_proto(known[name])) for name in results)
        typed = onnx.shape_inference.infer_shapes(typed)
    if operands:
        codes = {name: type_to_proto(known[name]).tensor_type.elem_type for name in operands & known.keys()}
        _rewrite(model.graph, typed.graph, codes, graph.constants)


def _is_suspect(node: onnx.NodeProto) -> bool:
    return node.op_type in ("Div", *_WRONG_IN_FLOAT16) and not node.domain


def _rewrite(
    body: onnx.GraphProto, typed: onnx.GraphProto, outer: Mapping[str, int], constants: Mapping[str, Array]
) -> None:
    codes = {**outer, **{tensor.name: tensor.data_type for tensor in typed.initializer}}
    for value in (*typed.input, *typed.value_info, *typed.output):
        codes[value.name] = value.type.tensor_type.elem_type or codes.get(value.name, 0)
    nodes = []
    for node, typed_node in zip(body.node, typed.node, strict=True):
        for attribute, typed_attribute in zip(node.attribute, typed_node.attribute, strict=True):
            if attribute.type == onnx.AttributeProto.GRAPH:
                _rewrite(attribute.g, typed_attribute.g, codes, constants)
        code = max(codes.get(name, 0) for name in (*node.input, *node.output)) if _is_suspect(node) else 0
        if node.op_type in _WRONG_IN_FLOAT16 and code == TensorProto.FLOAT16:
            nodes += _in_float32(node)
        elif node.op_type == "Div" and code in (TensorProto.INT32, TensorProto.INT64):
            harmless = node.input[1] in constants and -1 not in constants[node.input[1]]
            nodes += [node] if harmless else _wrapping_division(node, code, body)
        else:
            nodes.append(node)
    if len(nodes) > len(body.node):
        body.ClearField("node")
        body.node.extend(nodes)


def _wrapping_division(node: onnx.NodeProto, code: int, body: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The processor kills a process that divides the least integer by -1. This divides by 1 there, and negates."""
    (dividend, divisor), (result,) = node.input, node.output
    names = ("one", "minus one", "negates", "flag", "twice", "sign", "divisor", "quotient")
    one, minus_one, negates, flag, twice, sign, safe, quotient = (f"{result} ({name})" for name in names)
    for name, value in ((one, 1), (minus_one, -1)):
        body.initializer.append(numpy_helper.from_array(np.array(value, helper.tensor_dtype_to_np_dtype(code)), name))
    return [
        helper.make_node("Equal", [divisor, minus_one], [negates]),
        helper.make_node("Cast", [negates], [flag], to=code),
        helper.make_node("Add", [flag, flag], [twice]),
        helper.make_node("Sub", [one, twice], [sign]),
        helper.make_node("Mul", [divisor, sign], [safe]),
        helper.make_node("Div", [dividend, safe], [quotient], node.name),
        helper.make_node("Mul", [quotient, sign], [result]),
    ]


def _in_float32(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    operand, result = (f"{node.output[0]} (wide {name})" for name in ("operand", "result"))
    return [
        helper.make_node("Cast", node.input, [operand], to=TensorProto.FLOAT),
        helper.make_node(node.op_type, [operand], [result], node.name),
        helper.make_node("Cast", [result], node.output, to=TensorProto.FLOAT16),
    ]
