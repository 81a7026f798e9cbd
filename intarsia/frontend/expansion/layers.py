"""ONNX Runtime's fused activations, normalisations and products."""

from __future__ import annotations

import math

import numpy as np

from intarsia.frontend.expansion.writer import Expansion, NodeWriter
from intarsia.graph.ir import HALF_TYPES

_CONV_ATTRIBUTES = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
_ACTIVATIONS = {"Relu": (), "Sigmoid": (), "Tanh": (), "LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta")}


def _gelu(w: NodeWriter) -> list[str]:
    w.understands((0, 1))
    x, fast = w.plus(*w.operands(2)), w.node.op == "FastGelu"
    if w.opset >= 20:
        return [w.op("Gelu", x, approximate="tanh" if fast else "none")]
    if fast:
        cubic = w.op("Add", x, w.op("Mul", w.op("Mul", w.op("Mul", x, x), x), w.number(0.044715)))
        curve = w.op("Tanh", w.op("Mul", cubic, w.number(math.sqrt(2 / math.pi))))
    else:
        curve = w.op("Erf", w.op("Mul", x, w.number(math.sqrt(0.5))))
    return [w.op("Mul", w.op("Mul", x, w.number(0.5)), w.op("Add", curve, w.number(1)))]


def _quick_gelu(w: NodeWriter) -> list[str]:
    w.understands((0,), "alpha")
    x, alpha = w.node.inputs[0], w.node.attr("alpha", 1.702)
    return [w.op("Mul", x, w.op("Sigmoid", x if alpha == 1 else w.op("Mul", x, w.number(alpha))))]


def _normalized(w: NodeWriter, x: str, scale: str, shift: str, epsilon: float, position: int = 0) -> str:
    """Over the last axis. `x` has the type of the operand at `position`."""
    centred, dtype = "Simplified" not in w.node.op, w.dtype(position)
    w.require(w.single.types[scale].dtype == dtype)
    if w.opset >= (17 if centred else 23):
        operands = filter(None, (x, scale, shift))
        return w.op("LayerNormalization" if centred else "RMSNormalization", *operands, epsilon=epsilon)
    half = dtype in HALF_TYPES
    x = w.cast(x, np.float32) if half else x
    x = w.op("Sub", x, w.reduce_last("ReduceMean", x)) if centred else x
    variance = w.reduce_last("ReduceMean", w.op("Mul", x, x))
    x = w.op("Div", x, w.op("Sqrt", w.op("Add", variance, w.constant(epsilon, np.float32 if half else dtype))))
    return w.plus(w.op("Mul", w.cast(x, dtype) if half else x, scale), shift)


def _simplified_norm(w: NodeWriter) -> list[str]:
    w.understands((0, 1), "axis epsilon", stash_type=1)
    w.require(w.node.attr("axis", -1) in (-1, len(w.shape(0)) - 1))
    return [_normalized(w, w.node.inputs[0], w.node.inputs[1], "", w.node.attr("epsilon", 1e-5))]


def _skip_norm(w: NodeWriter) -> list[str]:
    simplified = "Simplified" in w.node.op
    w.understands(range(4 if simplified else 5), "epsilon")
    x, skip, scale, fourth, fifth = w.operands(5)
    shift, bias = ("", fourth) if simplified else (fourth, fifth)
    # The bias belongs to the product before it, so it is added first, where that product's epilogue can take it.
    total = w.op("Add", w.plus(x, bias), skip)
    return [_normalized(w, total, scale, shift, w.node.attr("epsilon", 1e-12)), "", "", total]


def _embedding_norm(w: NodeWriter) -> list[str]:
    w.understands(range(9), "epsilon", mask_index_type=1)
    ids, segments, words, places, kinds, scale, shift, mask, positions = w.operands(9)
    batch, length = w.shape(0, 2)
    total = w.op("Add", w.op("Gather", words, ids), w.op("Gather", places, positions or w.count(0, length)))
    total = w.plus(total, segments and w.op("Gather", kinds, segments))
    lengths = ""
    if mask:
        shown = w.cast(w.op("Equal", mask, w.constant(1, np.int32)), np.int32)
        lengths = w.reshape(w.reduce_last("ReduceSum", shown), batch)
    return [_normalized(w, total, scale, shift, w.node.attr("epsilon", 1e-12), 2), lengths, total]


def _fused_matmul(w: NodeWriter) -> list[str]:
    w.understands((0, 1), "alpha transA transB transBatchA transBatchB")

    def side(position: int, letter: str) -> str:
        order = straight = list(range(len(w.shape(position))))
        if w.node.attr(f"transBatch{letter}", 0):
            w.require(len(order) > 2)
            order = [*order[1:-1], 0, order[-1]]
        if w.node.attr(f"trans{letter}", 0):
            order = [*order[:-2], *order[-2:][::-1]]
        name = w.node.inputs[position]
        return name if order == straight else w.op("Transpose", name, perm=order)

    product, alpha = w.op("MatMul", side(0, "A"), side(1, "B")), w.node.attr("alpha", 1.0)
    return [product if alpha == 1 else w.op("Mul", product, w.number(alpha))]


def _activated(w: NodeWriter, x: str, parameters: list[float]) -> str:
    name = w.node.attr("activation", "")
    if name == "Clip" and len(parameters) == 2:
        return w.op("Clip", x, *map(w.number, parameters))
    w.require(not name or (name in _ACTIVATIONS and len(_ACTIVATIONS[name]) <= len(parameters)))
    return w.op(name, x, **dict(zip(_ACTIVATIONS[name], parameters, strict=False))) if name else x


def _plain_op(w: NodeWriter, op: str, attributes: tuple[str, ...]) -> str:
    given = {name: w.node.attr(name) for name in attributes if name in w.node.attributes}
    return w.op(op, *filter(None, w.operands(3)), **given)


def _fused_conv(w: NodeWriter) -> list[str]:
    w.understands(range(4), " ".join((*_CONV_ATTRIBUTES, "activation", "activation_params")))
    total = w.plus(_plain_op(w, "Conv", _CONV_ATTRIBUTES), w.node.operand(3))
    return [_activated(w, total, w.node.attr("activation_params", []))]


def _fused_gemm(w: NodeWriter) -> list[str]:
    w.understands(range(3), "alpha beta transA transB activation activation_alpha activation_beta")
    parameters = [w.node.attr(name) for name in ("activation_alpha", "activation_beta")]
    parameters = parameters[: parameters.index(None)] if None in parameters else parameters
    return [_activated(w, _plain_op(w, "Gemm", ("alpha", "beta", "transA", "transB")), parameters)]


EXPANSIONS: dict[str, Expansion] = {
    **{f"com.microsoft.{op}": _gelu for op in ("Gelu", "BiasGelu", "FastGelu")},
    "com.microsoft.QuickGelu": _quick_gelu,
    "SimplifiedLayerNormalization": _simplified_norm,
    "com.microsoft.SkipLayerNormalization": _skip_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_norm,
    "com.microsoft.EmbedLayerNormalization": _embedding_norm,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.FusedConv": _fused_conv,
    "com.microsoft.FusedGemm": _fused_gemm,
}
