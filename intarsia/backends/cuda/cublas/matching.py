"""Reads a region as one cuBLASLt call, or says why it is none. No device is needed.

Before the product may stand views and scalar factors. After it come views, factors and sums, and last an
activation. Every tensor is seen through those views in the product's own coordinates, `[..., rows, columns]`.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from intarsia.backends.cuda.cublas.activation import activation_of
from intarsia.backends.cuda.cublas.strides import StridedMatrices
from intarsia.backends.cuda.support import library_anchor, operand_of
from intarsia.backends.cuda.views import ViewTracer, broadcast
from intarsia.devices.device import Precision
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import DType, Graph, Node
from intarsia.graph.sizes import Extents, volume
from intarsia.kernels.lowering.builder import LazyTensor
from intarsia.kernels.lowering.movement import reshape, transpose
from intarsia.layout.order import Layouts
from intarsia.runtime.cuda.cublas.product import CublasCall, MatmulProblem
from intarsia.runtime.cuda.operands import Operand
from intarsia.runtime.cuda.weights import ChannelFold, FoldedWeights


@dataclass(frozen=True)
class _Addend:
    operand: Operand
    strided: StridedMatrices
    factor: float


def match_product(region: Graph, layouts: Layouts, precision: Precision, constants: list[str]) -> CublasCall:
    """The constants that the call reads are added to `constants`."""
    return _ProductMatcher(region, layouts, constants).read(precision)


class _ProductMatcher:
    def __init__(self, region: Graph, layouts: Layouts, constants: list[str]) -> None:
        self._region, self._constants = region, constants
        self._anchor, self._dtype = library_anchor(region, ("MatMul", "Gemm"), "cuBLASLt")
        self._views = ViewTracer(region, layouts, constants)
        self._views.absorbed.add(self._anchor)
        self._alpha: float = self._anchor.attr("alpha", 1.0)
        self._later_views: list[Node] = []
        self._addends: list[_Addend] = []
        self._shape: Extents = ()

    def read(self, precision: Precision) -> CublasCall:
        region, anchor = self._region, self._anchor
        (left_operand, left), (right_operand, right) = self._factor(0), self._factor(1)
        pairs = itertools.zip_longest(left.shape[-3::-1], right.shape[-3::-1], fillvalue=1)
        batch = tuple(b if a == 1 else a for a, b in pairs)[::-1]
        self._shape = (*batch, left.shape[-2], right.shape[-1])
        if anchor.operand(2) and anchor.attr("beta", 1.0):
            self._add(anchor.inputs[2], self._shape, anchor.attr("beta", 1.0))
        total = self._follow(anchor.outputs[0])
        result_dtype = self._absorb_widening(total)
        true_float32 = self._dtype == np.float32 and precision in ("fp32", "int8", "int4")
        activation = activation_of(region, self._views.rest, total, exact=true_float32)
        bias, residual = self._bias_and_residual()

        by_row = {
            "left": StridedMatrices.of(broadcast(left, (*batch, *left.shape[-2:])), "left operand"),
            "result": StridedMatrices.of(self._as_product(self._views.stored(region.outputs[0])), "result"),
            **({"residual": residual.strided} if residual else {}),
        }
        weights = StridedMatrices.of(broadcast(right, (*batch, *right.shape[-2:])), "right operand")
        stacked = {role: tall for role, item in by_row.items() if (tall := item.stacked()) and tall.rows[1]}
        if weights.is_shared and stacked.keys() == by_row.keys():
            # One tall product runs faster than a batch of short ones.
            by_row, weights, batch = stacked, replace(weights, batch=()), ()
        product = MatmulProblem(
            dtype=self._dtype.name,
            result_dtype=result_dtype.name,
            tf32=self._dtype == np.float32 and precision == "tf32",
            batch=volume(batch),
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
        addends = {role: item.operand for role, item in (("residual", residual), ("bias", bias)) if item}
        return self._call(product, {"left": left_operand, "right": right_operand, **addends})

    def _call(self, product: MatmulProblem, operands: dict[str, Operand]) -> CublasCall:
        """A constant matrix of weights may be laid out anew, if its bias is constant too."""
        stored = self._region.constants.get(self._anchor.inputs[1])
        if stored is None or stored.ndim != 2 or (product.bias and operands["bias"][0] != "constant"):
            return CublasCall(product=product, operands=operands)
        folds = (ChannelFold(op="add", constants=(operands.pop("bias")[1],)),) if product.bias else ()
        axis = 0 if self._anchor.attr("transB", 0) else 1
        weights = FoldedWeights(constant=operands.pop("right")[1], channel_axis=axis, folds=folds)
        return CublasCall(product=product, operands=operands, weights=(weights,))

    def _factor(self, side: int) -> tuple[Operand, LazyTensor]:
        """The left or right operand, as matrices."""
        source = self._views.source(self._anchor.inputs[side])
        operand, tensor = source.operand, source.view
        self._alpha *= source.factor
        if len(tensor.shape) == 1:
            return operand, reshape(tensor, (*tensor.shape, 1) if side else (1, *tensor.shape))
        return operand, transpose(tensor, (1, 0)) if self._anchor.attr(("transA", "transB")[side], 0) else tensor

    def _follow(self, name: str) -> str:
        """Absorb the linear nodes after a tensor, and give the last result."""
        region = self._region
        while node := self._views.sole_reader(name):
            others = [other for other in node.reads if other != name]
            if self._views.is_view(node):
                self._later_views.append(node)
            elif scaling := self._views.scaling(node):
                self._alpha *= scaling[1]
                self._addends = [replace(addend, factor=addend.factor * scaling[1]) for addend in self._addends]
            elif node.kind in ("Add", "Sum") and len(others) == len(node.reads) - 1:
                if region.types[node.outputs[0]].extents != region.types[name].extents:
                    raise UnsupportedError(f"{node.kind} broadcasts the product to a larger shape")
                for other in others:
                    self._add(other, region.types[name].extents, 1.0)
            else:
                break
            self._views.absorbed.add(node)
            name = node.outputs[0]
        return name

    def _absorb_widening(self, name: str) -> DType:
        """A bare product may give its float32 sums as they are. Gives the result's type."""
        node, wide = self._views.sole_reader(name), np.dtype(np.float32)
        is_last_cast = node is not None and node.kind == "Cast" and self._views.rest == [node]
        if node and is_last_cast and not self._addends and self._region.types[node.outputs[0]].element == wide:
            self._views.absorbed.add(node)
            return wide
        return self._dtype

    def _add(self, name: str, shape: Extents, factor: float) -> None:
        operand = operand_of(self._region, name, self._constants)
        view = self._as_product(broadcast(self._views.stored(name), shape))
        self._addends.append(_Addend(operand, StridedMatrices.of(view, "addend"), factor))

    def _as_product(self, tensor: LazyTensor) -> LazyTensor:
        """Undo the views met so far after the product."""
        return reshape(self._views.undo(self._later_views, tensor), self._shape)

    def _bias_and_residual(self) -> tuple[_Addend | None, _Addend | None]:
        bias = next((item for item in self._addends if item.strided.is_one_row and item.factor == 1), None)
        others = [item for item in self._addends if item is not bias]
        if len(others) > 1:
            raise UnsupportedError("cuBLASLt adds one bias row and one matrix at most")
        return bias, others[0] if others else None
