"""Rewrites the nodes that ONNX Runtime gets wrong only on values that a sample may never hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from intarsia.graph.ir import Array, Graph, nested_graphs, nested_nodes
from intarsia.graph.protos import type_to_proto

_WRONG_IN_FLOAT16 = ("Sign", "Softplus")  # one turns a NaN into 0, and the other overflows


class _IntegerProduct(NamedTuple):
    """The positions of its operands."""

    activations: tuple[int, ...]  # and their zero point; none if the op itself makes them unsigned
    zero_points: Mapping[int, int]  # for each of its weights


_INTEGER_PRODUCTS = {
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), _IntegerProduct((0, 2), {1: 3})),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv", "QGemm"), _IntegerProduct((0, 2), {3: 5})),
    "MatMulIntegerToFloat": _IntegerProduct((0, 4), {1: 5}),
    "QAttention": _IntegerProduct((0, 6), {1: 7}),
    "DynamicQuantizeMatMul": _IntegerProduct((), {1: 3}),
    "DynamicQuantizeLSTM": _IntegerProduct((), {1: 9, 2: 11}),
}


def may_saturate(weights: Array) -> bool:
    """Without VNNI, pairs of u8 by s8 products are summed in 16 bits, which hold them for weights within ±64."""
    return bool(weights.dtype == np.int8 and (weights.min(initial=0) < -64 or weights.max(initial=0) > 64))


def avoid_faults(model: onnx.ModelProto, graph: Graph, optimize: bool) -> None:
    """Change a model in place. `graph` is the same model, with as many types as are known."""
    suspects = (node for node in nested_nodes([model.graph]) if _is_suspect(node, graph, optimize))
    operands = {name for node in suspects for name in (node.input[0], *_weights_of(node))}
    known = {name: value for name, value in graph.types.items() if value.dtype is not None}
    typed = model
    if operands and (len(nested_graphs([model.graph])) > 1 or not operands <= known.keys()):
        typed = onnx.ModelProto.FromString(model.SerializeToString())
        results = (name for node in model.graph.node for name in node.output if name in known)
        typed.graph.value_info.extend(helper.make_value_info(name, type_to_proto(known[name])) for name in results)
        typed = onnx.shape_inference.infer_shapes(typed)
    if operands:
        codes = {name: type_to_proto(known[name]).tensor_type.elem_type for name in operands & known.keys()}
        _rewrite(model.graph, typed.graph, codes, graph, optimize)


def _is_suspect(node: onnx.NodeProto, graph: Graph, optimize: bool) -> bool:
    if node.op_type in _INTEGER_PRODUCTS and node.domain in ("", "com.microsoft"):
        # The optimiser mends constant weights where the processor needs it, but overlooks the newer QLinearMatMul.
        mended = optimize and not (node.op_type == "QLinearMatMul" and graph.opsets.get("", 0) >= 21)
        weights = map(graph.constants.get, _weights_of(node))
        return any(each is None or (not mended and may_saturate(each)) for each in weights)
    return node.op_type in ("Div", *_WRONG_IN_FLOAT16) and not node.domain


def _weights_of(node: onnx.NodeProto) -> list[str]:
    product = _INTEGER_PRODUCTS.get(node.op_type)
    return [name for place, name in enumerate(node.input) if product and place in product.zero_points]


def _rewrite(
    body: onnx.GraphProto, typed: onnx.GraphProto, outer: Mapping[str, int], graph: Graph, optimize: bool
) -> None:
    codes = {**outer, **{tensor.name: tensor.data_type for tensor in typed.initializer}}
    for value in (*typed.input, *typed.value_info, *typed.output):
        codes[value.name] = value.type.tensor_type.elem_type or codes.get(value.name, 0)
    nodes = []
    for node, typed_node in zip(body.node, typed.node, strict=True):
        for attribute, typed_attribute in zip(node.attribute, typed_node.attribute, strict=True):
            if attribute.type == onnx.AttributeProto.GRAPH:
                _rewrite(attribute.g, typed_attribute.g, codes, graph, optimize)
        suspect = _is_suspect(node, graph, optimize)
        code = max(codes.get(name, 0) for name in (*node.input, *node.output)) if suspect else 0
        if node.op_type in _WRONG_IN_FLOAT16 and code == TensorProto.FLOAT16:
            nodes += _in_float32(node)
        elif node.op_type == "Div" and code in (TensorProto.INT32, TensorProto.INT64):
            harmless = node.input[1] in graph.constants and -1 not in graph.constants[node.input[1]]
            nodes += [node] if harmless else _wrapping_division(node, code, body)
        elif suspect and node.op_type in _INTEGER_PRODUCTS and _mixes_signs(node, codes):
            nodes += _with_unsigned_weights(node, body)
        else:
            nodes.append(node)
    if len(nodes) > len(body.node):
        body.ClearField("node")
        body.node.extend(nodes)


def _mixes_signs(node: onnx.NodeProto, codes: Mapping[str, int]) -> bool:
    places = _INTEGER_PRODUCTS[node.op_type].activations
    activations = [codes.get(name) for place, name in enumerate(node.input) if place in places]
    signed_weights = all(codes.get(name) == TensorProto.INT8 for name in _weights_of(node))
    return signed_weights and (not places or TensorProto.UINT8 in activations)


def _with_unsigned_weights(node: onnx.NodeProto, body: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Adds 128 to the weights and their zero points. Nodes do that, so that a plan need not store them twice."""
    places = [place for pair in _INTEGER_PRODUCTS[node.op_type].zero_points.items() for place in pair]
    result = max(node.output)  # an LSTM may omit its first
    node.input.extend([""] * (max(places) + 1 - len(node.input)))
    body.initializer.append(numpy_helper.from_array(np.array(128, np.int32), offset := f"{result} (offset)"))
    nodes = []
    for place in places:
        wide, moved, unsigned = (f"{result} ({step} {place})" for step in ("wide", "moved", "unsigned"))
        if node.input[place]:
            nodes.append(helper.make_node("Cast", [node.input[place]], [wide], to=TensorProto.INT32))
            nodes.append(helper.make_node("Add", [wide, offset], [moved]))
        nodes.append(
            helper.make_node("Cast", [moved if node.input[place] else offset], [unsigned], to=TensorProto.UINT8)
        )
        node.input[place] = unsigned
    return [*nodes, node]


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
