"""Reads a region as one cuBLASLt call, or says why it is none. No device is needed.

Before the product may stand views and scalar factors. After it come views, factors and sums, and last an
activation. Every tensor is seen through those views in the product's own coordinates, `[..., rows, columns]`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from intarsia.backends.cublas.activation import activation_of
from intarsia.backends.cublas.product import Operands, Product
from intarsia.backends.cublas.strides import Strided
from intarsia.backends.cuda_support import Operand, library_anchor, operand_of
from intarsia.devices.device import Precision
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Graph, Node, Shape
from intarsia.kernels.expr import Buffer
from intarsia.kernels.lowering.builder import Tensor, stored_tensor
from intarsia.kernels.lowering.movement import reshape, transpose
from intarsia.layout.order import Layouts, order_of

_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")


@dataclass(frozen=True)
class Match:
    product: Product
    operands: Operands
    constants: tuple[str, ...]


@dataclass(frozen=True)
class _Addend:
    operand: Operand
    strided: Strided
    factor: float


def match_product(region: Graph, layouts: Layouts, precision: Precision) -> Match:
    return _Reader(region, layouts).read(precision)


def _broadcast(tensor: Tensor, shape: Shape) -> Tensor:
    return Tensor(shape, tensor.dtype, tensor.broadcast)


def _permutation(node: Node, rank: int) -> Sequence[int]:
    return node.attr("perm") or range(rank)[::-1]


class _Reader:
    def __init__(self, region: Graph, layouts: Layouts) -> None:
        self._region = region
        self._layouts = layouts
        self._anchor, self._dtype = library_anchor(region, ("MatMul", "Gemm"), "cuBLASLt")
        self._absorbed = {self._anchor}
        self._constants: list[str] = []
        self._alpha: float = self._anchor.attr("alpha", 1.0)
        self._later_views: list[Node] = []
        self._addends: list[_Addend] = []
        self._shape: Shape = ()

    def read(self, precision: Precision) -> Match:
        region, anchor = self._region, self._anchor
        (left_operand, left), (right_operand, right) = self._factor(0), self._factor(1)
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        self._shape = (*batch, left.shape[-2], right.shape[-1])
        if anchor.operand(2) and anchor.attr("beta", 1.0):
            self._add(anchor.inputs[2], self._shape, anchor.attr("beta", 1.0))
        total = self._follow(anchor.outputs[0])
        rest = [node for node in region.nodes if node not in self._absorbed]
        true_float32 = self._dtype == np.float32 and precision == "fp32"
        activation = activation_of(region, rest, total, exact=true_float32)
        bias, residual = self._bias_and_residual()

        by_row = {
            "left": Strided.of(_broadcast(left, (*batch, *left.shape[-2:])), "left operand"),
            "result": Strided.of(self._as_product(self._stored(region.outputs[0])), "result"),
            **({"residual": residual.strided} if residual else {}),
        }
        weights = Strided.of(_broadcast(right, (*batch, *right.shape[-2:])), "right operand")
        stacked = {role: tall for role, item in by_row.items() if (tall := item.stacked()) and tall.rows[1]}
        if weights.is_shared and stacked.keys() == by_row.keys():
            # One tall product runs faster than a batch of short ones.
            by_row, weights, batch = stacked, replace(weights, batch=()), ()
        product = Product(
            dtype=self._dtype.name,
            tf32=self._dtype == np.float32 and precision == "tf32",
            batch=math.prod(batch),
            left=by_row["left"].matrix("left operand", may_transpose=True),
            right=weights.matrix("right operand", may_transpose=True),
            result=by_row["result"].matrix("result", may_transpose=False),
            residual=by_row["residual"].matrix("addend", may_transpose=False) if residual else None,
            bias=bias is not None,
            alpha=self._alpha,
            beta=residual.factor if residual else 0,
            activation=activation,
        )
        # With a factor of 0, the library skips the operand and loses its NaNs.
        factors = (product.alpha, *(addend.factor for addend in self._addends))
        if not all(float(np.finfo(np.float32).tiny) <= abs(n) <= float(np.finfo(np.float32).max) for n in factors):
            raise UnsupportedError("a factor of the product is zero, or outside the range of float32")
        operands = Operands(
            left=left_operand,
            right=right_operand,
            residual=residual.operand if residual else None,
            bias=bias.operand if bias else None,
        )
        return Match(product, operands, tuple(self._constants))

    def _stored(self, name: str) -> Tensor:
        shape = self._region.types[name].dims
        buffer = Buffer("input", self._dtype, math.prod(shape))
        return stored_tensor(buffer, shape, order_of(self._layouts, name, len(shape)))

    def _is_view(self, node: Node) -> bool:
        return node.kind in _VIEWS and all(name in self._region.constants for name in node.reads[1:])

    def _scaling(self, node: Node) -> tuple[str, float] | None:
        """The tensor that the node multiplies by a scalar constant, and the scalar."""
        for position in {"Mul": (1, 0), "Div": (1,)}.get(node.kind, ()):
            value = self._region.constants.get(node.inputs[position])
            if value is not None and value.ndim == 0 and float(value):
                return node.inputs[1 - position], float(value) if node.kind == "Mul" else 1 / float(value)
        return None

    def _factor(self, side: int) -> tuple[Operand, Tensor]:
        """The left or right operand, as matrices."""
        operand, tensor = self._source(self._anchor.inputs[side])
        if len(tensor.shape) == 1:
            return operand, reshape(tensor, (*tensor.shape, 1) if side else (1, *tensor.shape))
        return operand, transpose(tensor, (1, 0)) if self._anchor.attr(("transA", "transB")[side], 0) else tensor

    def _source(self, name: str) -> tuple[Operand, Tensor]:
        region = self._region
        node = region.nodes[region.producer[name]] if name in region.producer else None
        if node and (scaling := self._scaling(node)):
            self._absorbed.add(node)
            self._alpha *= scaling[1]
            return self._source(scaling[0])
        if node and self._is_view(node):
            self._absorbed.add(node)
            operand, tensor = self._source(node.inputs[0])
            if node.kind == "Transpose":
                return operand, transpose(tensor, _permutation(node, len(tensor.shape)))
            return operand, reshape(tensor, region.types[name].dims)
        return operand_of(region, name, self._constants), self._stored(name)

    def _follow(self, name: str) -> str:
        """Absorb the linear nodes after a tensor, and give the last result."""
        region = self._region
        while len(readers := region.consumers.get(name, [])) == 1:
            node = region.nodes[readers[0]]
            others = [other for other in node.reads if other != name]
            if self._is_view(node):
                self._later_views.append(node)
            elif scaling := self._scaling(node):
                self._alpha *= scaling[1]
                self._addends = [replace(addend, factor=addend.factor * scaling[1]) for addend in self._addends]
            elif node.kind in ("Add", "Sum") and len(others) == len(node.reads) - 1:
                if region.types[node.outputs[0]].dims != region.types[name].dims:
                    raise UnsupportedError(f"{node.kind} broadcasts the product to a larger shape")
                for other in others:
                    self._add(other, region.types[name].dims, 1.0)
            else:
                break
            self._absorbed.add(node)
            name = node.outputs[0]
        return name

    def _add(self, name: str, shape: Shape, factor: float) -> None:
        operand = operand_of(self._region, name, self._constants)
        view = self._as_product(_broadcast(self._stored(name), shape))
        self._addends.append(_Addend(operand, Strided.of(view, "addend"), factor))

    def _as_product(self, tensor: Tensor) -> Tensor:
        """Undo the views met so far after the product."""
        for node in reversed(self._later_views):
            if node.kind == "Transpose":
                tensor = transpose(tensor, np.argsort(_permutation(node, len(tensor.shape))).tolist())
            else:
                tensor = reshape(tensor, self._region.types[node.inputs[0]].dims)
        return reshape(tensor, self._shape)

    def _bias_and_residual(self) -> tuple[_Addend | None, _Addend | None]:
        bias = next((item for item in self._addends if item.strided.is_one_row and item.factor == 1), None)
        others = [item for item in self._addends if item is not bias]
        if len(others) > 1:
            raise UnsupportedError("cuBLASLt adds one bias row and one matrix at most")
        return bias, others[0] if others else None
