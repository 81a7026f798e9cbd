"""Converts an imported graph to another floating-point type.

Inputs and outputs keep their names and types, and nodes their names. A Cast is added wherever two types meet. A
converted constant gets a new name, since the model as written, which stays the reference, still needs the old one.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from intarsia.devices.device import INTEGER_PRECISIONS, Precision
from intarsia.errors import BadInputError
from intarsia.graph.ir import BFLOAT16, HALF_TYPES, Array, DType, Graph, Node
from intarsia.graph.mapped import spill
from intarsia.graph.protos import schema_of
from intarsia.graph.quantised import is_quantised, with_own_dequantisers

FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
STORAGE_TYPES: dict[Precision, DType] = {"fp32": FLOAT32, "tf32": FLOAT32, "fp16": FLOAT16, "bf16": BFLOAT16}

# The largest bfloat16. Float16 stops short of its 65504, so that a mask plus an attention score is still finite.
_LIMITS = {FLOAT16: 64000.0, BFLOAT16: 255 * 2.0**120}
_SMALLEST = {FLOAT16: 2.0**-24, BFLOAT16: 2.0**-133}
_AS_GOOD_AS_INFINITE = 1e30
_LEAST_MASK = 1000.0  # in 16 bits, a score that is added to so large a number keeps no fraction
_NEED_EVERY_DIGIT = frozenset({"Sin", "Cos", "Tan", "Floor", "Ceil", "Round", "Mod"})
_SOFTMAXES = ("Softmax", "LogSoftmax")


def own_precision(graph: Graph) -> Precision:
    used = {graph.types[name].dtype for node in graph.nodes for name in node.reads + node.writes}
    return "bf16" if BFLOAT16 in used else "fp16" if FLOAT16 in used else "fp32"


def with_precision(graph: Graph, precision: Precision, device: str = "") -> Graph:
    """The graph that a job on that kind of device partitions. Float64 tensors are never converted."""
    graph = with_own_dequantisers(graph)
    if precision in INTEGER_PRECISIONS:
        if not is_quantised(graph):
            raise BadInputError(
                f"the model has no {precision} weights; only tuning quantises a model, and only the constant float32 "
                f"weights of its {'MatMul nodes' if precision == 'int4' else 'products and convolutions'}"
            )
        return graph
    dtype, own = STORAGE_TYPES[precision], own_precision(graph)
    # A CPU has bfloat16 instructions only for products, so rounding anything else would lose accuracy for nothing.
    weights_only = (device, own, precision) == ("cpu", "fp32", "bf16")
    return graph if dtype == STORAGE_TYPES[own] else _Converter(graph, dtype, weights_only).convert()


def _sums_products(graph: Graph, node: Node) -> bool:
    """An outer product does not count: rotary embeddings make their angles with one."""
    if node.kind == "MatMul":
        return (graph.types[node.inputs[0]].shape or (0,))[-1] != 1
    return node.kind in ("Gemm", "Conv", "ConvTranspose", "Einsum")


def _multiplies_weights(graph: Graph, node: Node) -> bool:
    """A depthwise convolution does not count: its weights are few, and it has no sum over channels."""
    weights = graph.constants.get(node.operand(1)) if _sums_products(graph, node) else None
    return weights is not None and not (node.kind == "Conv" and weights.shape[1] == 1)


def _with_feeders(graph: Graph, nodes: Iterable[Node]) -> set[Node]:
    """These nodes and all that lead to them, back to the nearest matrix products and convolutions."""
    found = set(nodes)
    for node in reversed(graph.nodes):
        if node in found:
            feeders = (graph.nodes[graph.producer[name]] for name in node.reads if name in graph.producer)
            found.update(feeder for feeder in feeders if not _sums_products(graph, feeder))
    return found


def _rounded(value: Array, dtype: DType) -> Array:
    wide = value.astype(FLOAT32, copy=False)
    if dtype == FLOAT32:
        return wide
    result = np.where(np.isinf(wide), wide, np.clip(wide, -_LIMITS[dtype], _LIMITS[dtype])).astype(dtype)
    if value.size == 1 and wide.any() and not result.any():
        # An epsilon that vanished would let a normalisation divide by zero.
        return np.asarray(np.sign(wide) * _SMALLEST[dtype]).astype(dtype)
    return result


class _Converter:
    def __init__(self, graph: Graph, dtype: DType, weights_only: bool) -> None:
        self._graph, self._dtype, self._weights_only = graph, dtype, weights_only
        self._others = {FLOAT32, *HALF_TYPES} - {dtype}
        self._nodes: list[Node] = []
        self._types = dict(graph.types)
        self._constants: dict[str, Array] = {}
        self._made: dict[str, str] = {}  # the new name of each result that has one
        self._copies: dict[tuple[str, DType], str] = {}
        self._public = {*graph.outputs, *(name for node in graph.nodes for name in node.captures)}
        self._exact: set[Node] = set()
        if dtype != FLOAT32:
            self._exact = _with_feeders(graph, filter(self._needs_every_digit, graph.nodes)) | self._masking_nodes()

    def convert(self) -> Graph:
        for node in self._graph.nodes:
            self._add(node, self._converts(node))
        constants = {**self._graph.constants, **self._constants}
        return replace(
            self._graph, nodes=tuple(self._nodes), types=self._types, constants=constants
        ).without_dead_nodes()

    def _changes(self, name: str) -> bool:
        return bool(name) and self._graph.types[name].dtype in self._others

    def _needs_every_digit(self, node: Node) -> bool:
        """Angles, and floats that become whole numbers."""
        result = self._graph.types[node.writes[0]].dtype
        to_integer = node.kind == "Cast" and result is not None and result.kind in "iu"
        return (to_integer or node.kind in _NEED_EVERY_DIGIT) and any(map(self._changes, node.reads))

    def _masking_nodes(self) -> set[Node]:
        """Those that take a mask to a softmax. The result for a row that is masked whole depends on how much of the
        scores survives the sum with the mask, so that sum must round as it does in the model.
        """
        graph, found = self._graph, set()
        scoring = _with_feeders(graph, (node for node in graph.nodes if node.kind in _SOFTMAXES))
        masks = set(graph.inputs)
        for node in (node for node in graph.nodes if node in scoring):
            if any(self._changes(name) and (name in masks or self._is_mask(name)) for name in node.reads):
                found.add(node)
                masks.update(() if node.kind in _SOFTMAXES else node.writes)
        return found

    def _is_mask(self, name: str) -> bool:
        """Bfloat16 can hold a constant that leaves nothing of any score."""
        sizes = np.abs(self._graph.constants.get(name, np.zeros(0)))
        limit = _AS_GOOD_AS_INFINITE if self._dtype == BFLOAT16 else np.inf
        return bool(((sizes >= _LEAST_MASK) & (sizes < limit)).any())

    def _converts(self, node: Node) -> bool:
        graph = self._graph
        if node in self._exact or node.domain or node.random or not graph.is_static(node) or "uantize" in node.op:
            return False
        if self._weights_only and not _multiplies_weights(graph, node):
            return False
        if node.kind == "Cast":
            return node.outputs[0] not in self._public
        names_a_type = any(a.name == "dtype" or a.type == onnx.AttributeProto.TENSOR for a in node.attributes.values())
        return not names_a_type and self._takes_any_float(node) and self._constants_fit(node)

    def _takes_any_float(self, node: Node) -> bool:
        """Float16 stands for bfloat16 too, which old opsets lack and every backend here computes in float32."""
        schema = schema_of(node.op, node.domain, self._graph.opsets.get(node.domain, 1))
        return schema is not None and all(
            {"tensor(float)", "tensor(float16)"} <= set(formals[min(position, len(formals) - 1)].types)
            for names, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs))
            for position, name in enumerate(names)
            if self._changes(name)
        )

    def _constants_fit(self, node: Node) -> bool:
        """A mask may be cut to the type's range. Any other large number keeps its node as it is."""
        if self._dtype != FLOAT16:
            return True
        constants = self._graph.constants
        sizes = (np.abs(constants[name]) for name in node.reads if name in constants and self._changes(name))
        return not any(((size > _LIMITS[FLOAT16]) & (size < _AS_GOOD_AS_INFINITE)).any() for size in sizes)

    def _add(self, node: Node, converts: bool) -> None:
        def operand(name: str) -> str:
            if not self._changes(name):
                return name
            if node.kind == "Cast":
                return self._made.get(name, name)
            dtype = self._dtype if converts else self._graph.types[name].element
            return self._copy(name, dtype)

        inputs, attributes = tuple(map(operand, node.inputs)), node.attributes
        changed = [name for name in node.writes if converts and self._changes(name)]
        for name in changed:
            self._made[name] = self._declare(name, self._dtype) if name in self._public else name
            self._types[self._made[name]] = replace(self._graph.types[name], dtype=self._dtype)
        if changed and node.kind == "Cast":
            attributes = {**attributes, **_cast_attributes(self._dtype)}
        outputs = tuple(self._made.get(name, name) for name in node.outputs)
        self._nodes.append(replace(node, inputs=inputs, outputs=outputs, attributes=attributes))
        for name in changed:
            if name in self._public:
                self._cast(self._made[name], name)
                self._copies[name, self._types[name].element] = name

    def _copy(self, name: str, dtype: DType) -> str:
        """The tensor in this type."""
        source = self._made.get(name, name)
        if self._types[source].dtype == dtype:
            return source
        if (name, dtype) not in self._copies:
            copy = self._copies[name, dtype] = self._declare(name, dtype)
            if name in self._graph.constants:
                self._constants |= spill({copy: _rounded(self._graph.constants[name], dtype)})
            else:
                self._cast(source, copy)
        return self._copies[name, dtype]

    def _declare(self, original: str, dtype: DType) -> str:
        name = f"{original} ({dtype.name})"
        while name in self._types:
            name += "'"
        self._types[name] = replace(self._types[original], dtype=dtype)
        return name

    def _cast(self, source: str, output: str) -> None:
        schema = schema_of("Cast", "", self._graph.opsets[""])
        assert schema is not None
        name = f"Cast of {output}"
        while name in self._graph.index_of:
            name += "'"
        attributes = _cast_attributes(self._types[output].element)
        self._nodes.append(Node(name, "Cast", (source,), (output,), attributes, version=schema.since_version))


def _cast_attributes(dtype: DType) -> dict[str, onnx.AttributeProto]:
    return {"to": helper.make_attribute("to", helper.np_dtype_to_tensor_dtype(dtype))}
