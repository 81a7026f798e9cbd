"""Sees a region's tensors through views and scalar factors, which a library call takes as strides and a scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from intarsia.backends.cuda.support import operand_of
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import VIEW_OPS, Graph, Node
from intarsia.graph.sizes import Extent, Extents, volume
from intarsia.kernels.expr import Buffer, Load
from intarsia.kernels.index import indices_of, new_axes
from intarsia.kernels.lowering import movement
from intarsia.kernels.lowering.builder import LazyTensor, ProgramBuilder, stored_tensor
from intarsia.layout.order import Layouts, order_of
from intarsia.runtime.cuda.operands import Operand

PARTS = ("Split", "Slice")  # views that need not start at a tensor's first element


@dataclass(frozen=True)
class ScaledView:
    """A tensor is `factor` times this view of the operand."""

    operand: Operand
    view: LazyTensor
    factor: float = 1.0


class _ViewBuilder(ProgramBuilder):
    """Lowers a view of a given tensor."""

    def __init__(self, region: Graph, operand: LazyTensor) -> None:
        super().__init__(region, {}, staged=False)
        self._operand = operand

    def tensor(self, name: str) -> LazyTensor:
        return self._operand


class ViewTracer:
    """Keeps account of the nodes that the call stands for, and of the constants that it reads."""

    def __init__(self, region: Graph, layouts: Layouts, constants: list[str]) -> None:
        self._region, self._layouts, self._constants = region, layouts, constants
        self.absorbed: set[Node] = set()

    @property
    def rest(self) -> list[Node]:
        return [node for node in self._region.nodes if node not in self.absorbed]

    def producer(self, name: str) -> Node | None:
        return self._region.nodes[self._region.producer[name]] if name in self._region.producer else None

    def sole_reader(self, name: str) -> Node | None:
        readers = self._region.consumers.get(name, [])
        return self._region.nodes[readers[0]] if len(readers) == 1 else None

    def is_view(self, node: Node, kinds: Sequence[str] = VIEW_OPS) -> bool:
        return node.kind in kinds and all(name in self._region.constants for name in node.reads[1:])

    def scaling(self, node: Node) -> tuple[str, float] | None:
        """The tensor that the node multiplies by a scalar constant, and the scalar."""
        for position in {"Mul": (1, 0), "Div": (1,)}.get(node.kind, ()):
            value = self._region.constants.get(node.inputs[position])
            if value is not None and value.ndim == 0 and float(value):
                return node.inputs[1 - position], float(value) if node.kind == "Mul" else 1 / float(value)
        return None

    def stored(self, name: str) -> LazyTensor:
        value_type = self._region.types[name]
        buffer = Buffer("input", value_type.element, volume(value_type.extents))
        return stored_tensor(buffer, value_type.extents, order_of(self._layouts, name, len(value_type.dims)))

    def source(self, name: str, kinds: Sequence[str] = VIEW_OPS) -> ScaledView:
        node = self.producer(name)
        if node and (scaling := self.scaling(node)):
            self.absorbed.add(node)
            found = self.source(scaling[0], kinds)
            return replace(found, factor=found.factor * scaling[1])
        if node and self.is_view(node, kinds):
            self.absorbed.add(node)
            found = self.source(node.inputs[0], kinds)
            views = movement.LOWERERS[node.kind](_ViewBuilder(self._region, found.view), node)
            return replace(found, view=views if isinstance(views, LazyTensor) else views[node.outputs.index(name)])
        return ScaledView(operand_of(self._region, name, self._constants), self.stored(name))

    def undo(self, views: Sequence[Node], tensor: LazyTensor) -> LazyTensor:
        """A tensor of the shape that these views end in, seen in the shape that they start from."""
        for node in reversed(views):
            if node.kind == "Transpose":
                permutation = node.attr("perm") or range(len(tensor.shape))[::-1]
                tensor = movement.transpose(tensor, np.argsort(permutation).tolist())
            else:
                tensor = movement.reshape(tensor, self._region.types[node.inputs[0]].extents)
        return tensor


def broadcast(tensor: LazyTensor, shape: Extents) -> LazyTensor:
    return LazyTensor(shape, tensor.dtype, tensor.broadcast)


def addressing(view: LazyTensor, refusal: str) -> tuple[Extents, Extent]:
    """Each axis's stride and the first element's place. The stride is 0 along an axis of extent 1."""
    axes = new_axes(view.shape)
    element = view.at(*indices_of(axes))
    assert isinstance(element, Load)
    if not element.offset.linear:
        raise UnsupportedError(f"{refusal}: its axes have no constant strides")
    return tuple(element.offset.factor(axis) for axis in axes), element.offset.offset
