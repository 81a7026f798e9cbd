"""Reads a region of small ops as one call of cuDNN's fused attention, or says why it is none. No device is needed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from intarsia.backends.cuda.support import library_anchor
from intarsia.backends.cuda.views import PARTS, ScaledView, ViewTracer, addressing, broadcast
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import HALF_TYPES, VIEW_OPS, Graph, Node, is_float
from intarsia.graph.sizes import highest, lowest
from intarsia.kernels.lowering.builder import LazyTensor
from intarsia.kernels.lowering.movement import reshape, transpose
from intarsia.layout.order import Layouts
from intarsia.runtime.cuda.cudnn.problems import AttentionProblem, HeadLayout
from intarsia.runtime.cuda.operands import Operand

_ALIGNED_ELEMENTS = 8  # its kernels move 16 bytes at a time

_SCALED = "Mul(_, const) | _"
_SCORES = f"Cast?(Add?(Cast?(Div?(Mul?(MatMul({_SCALED}, {_SCALED}), const), const)), _))"
# PyTorch's exporter zeroes the rows that a mask has hidden whole.
_CORE = f"MatMul(Cast?(Where(IsNaN($s), const, $s:Cast?(Softmax({_SCORES}))) | Softmax({_SCORES})), _)"
_PATTERN = {"rule": "pattern", "name": "attention", "pattern": _CORE}
# A factor further off may be the mask's, which the call cannot take.
ATTENTION_RULES: list[dict[str, Any]] = [
    {"rule": "widen", "sub": _PATTERN, "through": [*VIEW_OPS, *PARTS, "Mul", "Div"]},
    {"rule": "widen", "sub": _PATTERN, "through": list(VIEW_OPS)},
    _PATTERN,
]


@dataclass(frozen=True)
class AttentionMatch:
    attention: AttentionProblem
    operands: dict[str, Operand]  # by the attention's field
    constants: tuple[str, ...]


def match_attention(region: Graph, layouts: Layouts) -> AttentionMatch:
    return _AttentionMatcher(region, layouts).read()


def _refusal(node: Node | None) -> UnsupportedError:
    return UnsupportedError(f"cuDNN's attention has no place for {node.kind if node else 'a softmax outside products'}")


class _AttentionMatcher:
    def __init__(self, region: Graph, layouts: Layouts) -> None:
        self._region = region
        self._constants: list[str] = []
        self._views = ViewTracer(region, layouts, self._constants)
        self._softmax = library_anchor(region, ("Softmax",), "cuDNN")[0]
        self._scale = 1.0
        self._mask: ScaledView | None = None

    def read(self) -> AttentionMatch:
        region, views, softmax = self._region, self._views, self._softmax
        shape = region.types[softmax.outputs[0]].extents
        if not 2 <= len(shape) <= 4:
            raise UnsupportedError("cuDNN's attention takes scores of two to four axes")
        if softmax.attr("axis", -1 if softmax.version >= 13 else 1) % len(shape) != len(shape) - 1:
            raise UnsupportedError("cuDNN's attention normalises along the keys only")
        scoring, mixing = self._product_before(softmax.inputs[0]), self._product_after(softmax.outputs[0])
        dtype = region.types[scoring.outputs[0]].element
        if dtype not in HALF_TYPES:
            raise UnsupportedError("cuDNN's attention takes float16 and bfloat16 only; pass --precision fp16")
        names = {"queries": scoring.inputs[0], "keys": scoring.inputs[1], "values": mixing.inputs[1]}
        sources = {role: views.source(name, VIEW_OPS + PARTS) for role, name in names.items()}
        result = self._result(mixing.outputs[0])
        if views.rest:
            raise _refusal(views.rest[0])
        if any(len(item.view.shape) != len(shape) or item.view.shape[:-2] != shape[:-2] for item in sources.values()):
            raise UnsupportedError("cuDNN's attention needs queries, keys and values for each head")
        if region.types[scoring.outputs[0]].extents != shape:
            raise UnsupportedError("the mask broadcasts the scores to a larger shape")
        if sources["values"].view.dtype != dtype or (self._mask and self._mask.view.dtype.itemsize > 4):
            raise UnsupportedError("cuDNN's attention takes values of the queries' type, and no mask of float64")
        if sources["values"].factor != 1 or (self._mask and self._mask.factor != 1):
            raise UnsupportedError("cuDNN's attention takes values and a mask as they are")
        scale = self._scale * sources["queries"].factor * sources["keys"].factor
        if not np.finfo(np.float32).tiny <= scale <= float(np.finfo(np.float32).max):
            raise UnsupportedError("the scale of the scores is not a positive float32")
        attention = AttentionProblem(
            dtype=dtype.name,
            scale=scale,
            queries=_heads(_four_axes(sources["queries"].view), "queries"),
            keys=_heads(transpose(_four_axes(sources["keys"].view), (0, 1, 3, 2)), "keys"),
            values=_heads(_four_axes(sources["values"].view), "values"),
            mask=_mask(_four_axes(broadcast(self._mask.view, shape))) if self._mask else None,
            mask_dtype=self._mask.view.dtype.name if self._mask else None,
            result=_heads(_four_axes(result), "result"),
        )
        sources |= {"mask": self._mask} if self._mask else {}
        return AttentionMatch(attention, {role: item.operand for role, item in sources.items()}, tuple(self._constants))

    def _is_float_cast(self, node: Node) -> bool:
        """The call keeps scores and their softmax in float32, whatever the graph says."""
        return node.kind == "Cast" and is_float(self._region.types[node.outputs[0]].element)

    def _is_scores(self, name: str) -> bool:
        node = self._views.producer(name)
        return node is not None and (node.kind == "MatMul" or any(map(self._is_scores, node.reads)))

    def _product_before(self, name: str) -> Node:
        views = self._views
        while node := views.producer(name):
            views.absorbed.add(node)
            if node.kind == "MatMul":
                return node
            if scaling := views.scaling(node):
                name, self._scale = scaling[0], self._scale * scaling[1]
            elif node.kind == "Add" and self._mask is None and self._scale == 1:
                mask, name = sorted(node.inputs, key=self._is_scores)
                self._mask = views.source(mask, VIEW_OPS + PARTS)
            elif self._is_float_cast(node):
                name = node.inputs[0]
            else:
                break
        raise _refusal(node)

    def _product_after(self, name: str) -> Node:
        region, views = self._region, self._views
        views.absorbed.add(self._softmax)
        name = self._after_casts(name)
        readers = [region.nodes[index] for index in region.consumers.get(name, ())]
        if [node.kind for node in readers] == ["IsNaN", "Where"]:
            test, choice = readers
            filler = region.constants.get(choice.inputs[1])
            if choice.inputs[::2] != (test.outputs[0], name) or filler is None or filler.ndim or float(filler):
                raise _refusal(choice)
            views.absorbed.update(readers)
            name = choice.outputs[0]
        name = self._after_casts(name)
        node = views.sole_reader(name)
        if node is None or node.kind != "MatMul" or node.inputs[0] != name:
            raise _refusal(node)
        views.absorbed.add(node)
        return node

    def _after_casts(self, name: str) -> str:
        while (node := self._views.sole_reader(name)) and self._is_float_cast(node):
            self._views.absorbed.add(node)
            name = node.outputs[0]
        return name

    def _result(self, name: str) -> LazyTensor:
        views, later = self._views, []
        while (node := views.sole_reader(name)) and views.is_view(node):
            later.append(node)
            name = node.outputs[0]
        views.absorbed.update(later)
        return views.undo(later, views.stored(name))


def _four_axes(view: LazyTensor) -> LazyTensor:
    return reshape(view, (*(1,) * (4 - len(view.shape)), *view.shape))


def _addressed(view: LazyTensor, role: str) -> HeadLayout:
    refusal = f"cuDNN's attention cannot address the {role}"
    strides, start = addressing(view, refusal)
    if (strides[-1] != 1 and view.shape[-1] != 1) or min(map(lowest, strides)) < 0 or start % _ALIGNED_ELEMENTS:
        raise UnsupportedError(f"{refusal}: its rows are not dense and aligned")
    # cuDNN checks even the strides that nothing steps along.
    span = max(1, *(extent * stride for extent, stride in zip(view.shape, strides, strict=True)), key=highest)
    outer = (stride if extent != 1 else span for extent, stride in zip(view.shape[:-1], strides, strict=False))
    return HeadLayout(shape=view.shape, strides=(*outer, 1), start=start)


def _heads(view: LazyTensor, role: str) -> HeadLayout:
    heads = _addressed(view, role)
    if any(n % _ALIGNED_ELEMENTS for n in (heads.shape[-1], *heads.strides[:-1])):
        raise UnsupportedError(f"cuDNN's attention needs heads of a multiple of {_ALIGNED_ELEMENTS} aligned elements")
    return heads


def _mask(view: LazyTensor) -> HeadLayout:
    """cuDNN broadcasts over the batch and the heads. A row that all queries share has stride 0, as PyTorch gives it."""
    strides = addressing(view, "cuDNN's attention cannot address the mask")[0]
    batch, heads = (extent if stride else 1 for extent, stride in zip(view.shape[:2], strides, strict=False))
    return _addressed(LazyTensor((batch, heads, *view.shape[2:]), view.dtype, view.element), "mask")
