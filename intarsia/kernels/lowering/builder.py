"""Holds a region's tensors while its nodes are lowered. A tensor is a function from coordinates to an expression,
so consumers inline their producers, and nothing is stored unless it must be.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import DType, Graph, Node
from intarsia.graph.shapes import parameter
from intarsia.graph.sizes import Extent, Extents, Size, volume
from intarsia.kernels.expr import (
    Buffer,
    Checked,
    Const,
    Expr,
    Fold,
    Load,
    Within,
    branch,
    compute_type,
    identity,
    index_value,
    literal,
    load,
    reduce,
    uses_sizes,
)
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import Index, constant, dot, flatten, indices_of, new_axes, new_axis
from intarsia.kernels.nest import LoopProgram, Nest, Stage, arrange
from intarsia.kernels.printer import C_TYPES
from intarsia.kernels.terms import find
from intarsia.layout.order import Layouts, Order, order_of, row_major, strides

Point = tuple[Index, ...]


@dataclass
class LazyTensor:
    shape: Extents
    dtype: DType
    element: Callable[[Point], Expr]
    window: tuple[Extents, Extents] | None = None  # the shape of a larger output, and where this lies in it
    _seen: dict[Point, Expr] = field(default_factory=dict)

    def at(self, *point: Index) -> Expr:
        if 0 in self.shape:
            return literal(0, self.dtype)
        if point not in self._seen:
            self._seen[point] = self.element(point)
        return self._seen[point]

    @property
    def first(self) -> Expr:
        return self.at(*[constant(0)] * len(self.shape))

    def broadcast(self, point: Sequence[Index]) -> Expr:
        """Its element at a point of a shape to which it is broadcast."""
        own = point[len(point) - len(self.shape) :]
        return self.at(*(constant(0) if extent == 1 else index for index, extent in zip(own, self.shape, strict=True)))

    def map(self, function: Callable[[Expr], Expr]) -> LazyTensor:
        return LazyTensor(self.shape, self.dtype, lambda point: function(self.at(*point)))


def stored_tensor(buffer: Buffer, shape: Extents, order: Order) -> LazyTensor:
    steps = strides(shape, order)
    return LazyTensor(shape, buffer.dtype, lambda point: load(buffer, dot(point, steps)))


def _one_of(sizes: Extents, position: Index) -> Expr:
    *others, chosen = (index_value(constant(size)) for size in sizes)
    for number, other in enumerate(others):
        chosen = branch([Within(position, number, number + 1)], other, chosen)
    return chosen


def require_broadcast(shape: Extents, *operands: LazyTensor) -> None:
    """Import has checked fixed sizes, but not always that a run-time size equals another."""
    for operand in operands:
        if any(own not in (1, wanted) for own, wanted in zip(operand.shape[::-1], shape[::-1], strict=False)):
            raise UnsupportedError("its operands' sizes are not known to agree")


@dataclass(frozen=True)
class RecurrentStep:
    """Multiplies one part of a recurrent layer's state by some matrices, and then replaces parts of the state.

    `update` is given a point (item, step, unit), a total for each matrix, and the newest value of each part.
    """

    part: int
    matrices: LazyTensor  # [count, units, depth]
    update: Callable[[Point, Sequence[Expr], Sequence[Expr]], dict[int, Expr]]


Lowerer = Callable[["ProgramBuilder", Node], LazyTensor | Sequence[LazyTensor]]


class ProgramBuilder:
    """With `staged`, each reduction is stored by a nest of its own. A subclass may supply better products."""

    cut_lanes = False

    def __init__(self, region: Graph, layouts: Layouts, staged: bool) -> None:
        self.region = region
        self.layouts = layouts
        self.staged = staged
        self.setup: list[Nest] = []
        self.stages: list[Stage] = []
        self._faults: list[str] = []
        self._tensors: dict[str, LazyTensor] = {}

    def build(self, lowerers: Mapping[str, Lowerer]) -> LoopProgram:
        region = self.region
        for node in region.nodes:
            if node.kind not in lowerers:
                raise UnsupportedError(f"no generated kernel for {node.kind}")
            if not region.is_static(node):
                raise UnsupportedError(f"the shapes of {node.kind} are known only at run time")
        inputs = tuple(Buffer("input", *self._extent(name), name) for name in region.inputs)
        outputs = tuple(Buffer("output", *self._extent(name), name) for name in region.outputs)
        for buffer in inputs:
            self._tensors[buffer.tensor] = self._boundary_tensor(buffer)
        for node in region.nodes:
            for name in node.writes:
                self._extent(name)
            results = lowerers[node.kind](self, node)
            results = [results] if isinstance(results, LazyTensor) else results
            for name in node.outputs[len(results) :]:
                if name in region.outputs or name in region.consumers:
                    raise UnsupportedError(f"no generated kernel for the optional results of {node.kind}")
            self._tensors.update(zip(node.outputs, results, strict=False))
        for buffer in outputs:
            tensor = self._tensors[buffer.tensor]
            order = order_of(self.layouts, buffer.tensor, len(tensor.shape))
            if head := next((item for item in inputs if self._begins_with(buffer.tensor, item.tensor, order)), None):
                self._append(tensor, buffer, order, head)
            else:
                self.write(tensor, buffer, order)
        return LoopProgram(inputs, outputs, tuple(self.setup), tuple(self.stages), tuple(self._faults))

    def _begins_with(self, output: str, head: str, order: Order) -> bool:
        """Whether an output is an input of run-time length, followed in memory by more."""
        node, shape = self.region.nodes[self.region.producer[output]], self.region.types[head].extents
        if node.kind != "Concat" or node.inputs[0] != head or order != order_of(self.layouts, head, len(shape)):
            return False
        axis: int = node.attr("axis") % len(shape)
        return isinstance(shape[axis], Size) and all(shape[outer] == 1 for outer in order[: order.index(axis)])

    def _append(self, whole: LazyTensor, target: Buffer, order: Order, head: Buffer) -> None:
        """The head's copy is a stage of its own, which has nothing to do when the caller has it in place."""
        first = self._tensors[head.tensor]
        self.write(replace(first, window=(whole.shape, (0,) * len(order))), target, order, keeps=head)
        starts = tuple(0 if ours == theirs else theirs for ours, theirs in zip(whole.shape, first.shape, strict=True))
        shape = tuple(extent - start for extent, start in zip(whole.shape, starts, strict=True))

        def element(point: Point) -> Expr:
            return whole.at(*(index + start for index, start in zip(point, starts, strict=True)))

        if any(starts):
            self.write(LazyTensor(shape, whole.dtype, element, (whole.shape, starts)), target, order)

    def _extent(self, name: str) -> tuple[DType, Extent]:
        value_type = self.region.types[name]
        if value_type.element not in C_TYPES:
            raise UnsupportedError(f"no generated kernel for {value_type.dtype} tensors")
        return value_type.element, volume(value_type.extents)

    def _boundary_tensor(self, buffer: Buffer) -> LazyTensor:
        shape = self.region.types[buffer.tensor].extents
        return stored_tensor(buffer, shape, order_of(self.layouts, buffer.tensor, len(shape)))

    def tensor(self, name: str) -> LazyTensor:
        if name not in self._tensors:
            dtype, size = self._extent(name)
            value = self.region.constants[name]
            if sizes := self.region.types[name].contents:
                return LazyTensor(
                    value.shape, dtype, lambda point: _one_of(sizes, flatten(point, value.shape)).to(dtype)
                )
            # Scalars are part of the cost key, so only they may appear in the source.
            self._tensors[name] = (
                self._boundary_tensor(Buffer("constant", dtype, size, name))
                if value.ndim
                else LazyTensor((), dtype, lambda _: literal(value, dtype))
            )
        return self._tensors[name]

    def operands(self, node: Node) -> list[LazyTensor]:
        return [self.tensor(name) for name in node.inputs if name]

    def optional(self, node: Node, position: int) -> LazyTensor | None:
        return self.tensor(node.operand(position)) if node.operand(position) else None

    def parameter(self, node: Node, position: int, attribute: str = "", default: Any = None) -> Any:
        """A shape parameter as Python numbers. Older opsets give it as an attribute."""
        if node.operand(position) in self.region.weights(node):
            raise UnsupportedError(f"operand {position} of {node.kind} is known only at run time")
        return parameter(self.region, node, position, attribute, default)

    def result(self, node: Node, element: Callable[[Point], Expr], position: int = 0) -> LazyTensor:
        value_type = self.region.types[node.outputs[position]]
        return LazyTensor(value_type.extents, value_type.element, element)

    def result_shape(self, node: Node) -> Extents:
        return self.region.types[node.outputs[0]].extents

    def checked(self, valid: Expr, value: Expr, substitute: float, message: str, unsuited: bool = False) -> Expr:
        """An `unsuited` input is no error: the plan hands it to the fallback."""
        if message not in self._faults:
            self._faults.append(message)
        fault = self._faults.index(message) + 1
        return Checked(value.dtype, valid, value, value.like(substitute), -fault if unsuited else fault)

    def natural_order(self, rank: int) -> Order:
        """The order in which tensors of this rank cross the region's boundary."""
        return next((order for order in self.layouts.values() if len(order) == rank), row_major(rank))

    def write(self, tensor: LazyTensor, target: Buffer, order: Order, keeps: Buffer | None = None) -> None:
        if target.size == 0 or 0 in tensor.shape:
            return
        axes = new_axes(tensor.shape)
        point = indices_of(axes)
        loops = tuple(axes[position] for position in order if axes[position].extent != 1)
        whole, starts = tensor.window or (tensor.shape, (0,) * len(point))
        place = [index + start for index, start in zip(point, starts, strict=True)]
        nest = Nest(loops, target, dot(place, strides(whole, order)), tensor.at(*point))
        nests = [replace(each, keeps=keeps) for each in arrange(nest, strict=not self.staged, cut_lanes=self.cut_lanes)]
        (self.setup if target.role == "prepared" else self.stages).extend(map(self.stage_of, nests))

    def stage_of(self, nest: Nest) -> Nest:
        return nest

    def is_fixed(self, tensor: LazyTensor) -> bool:
        """Whether it is the same in every run."""
        value = tensor.at(*indices_of(new_axes(tensor.shape)))
        if not all(item.buffer.fixed for item in find(Load, value)) or find(Checked, value):
            return False
        return not (self.region.symbols and (isinstance(volume(tensor.shape), Size) or uses_sizes(value)))

    def buffer_for(self, tensor: LazyTensor, order: Order) -> Buffer:
        """Compute it into memory: once if it is fixed, and otherwise in each run."""
        role = "prepared" if self.is_fixed(tensor) else "scratch"
        buffer = Buffer(role, compute_type(tensor.dtype), volume(tensor.shape))  # type: ignore[arg-type]
        self.write(tensor, buffer, order)
        return buffer

    def store(self, tensor: LazyTensor) -> LazyTensor:
        if isinstance(tensor.at(*indices_of(new_axes(tensor.shape))), Const):
            return tensor
        order = self.natural_order(len(tensor.shape))
        return stored_tensor(self.buffer_for(tensor, order), tensor.shape, order)

    def reduction(self, tensor: LazyTensor) -> LazyTensor:
        """Every tensor whose elements are reductions passes through here."""
        return self.store(tensor) if self.staged else tensor

    def fold(self, fold: Fold, tensor: LazyTensor, axes: Sequence[int]) -> LazyTensor:
        """Reduce over some axes, which remain with extent 1."""
        ordered = [axis for axis in self.natural_order(len(tensor.shape)) if axis in axes]

        def element(point: Point) -> Expr:
            if 0 in tensor.shape:
                return identity(fold, compute_type(tensor.dtype))
            loops = {axis: new_axis(tensor.shape[axis]) for axis in ordered}
            source = (loops[axis].index if axis in loops else index for axis, index in enumerate(point))
            return reduce(fold, list(loops.values()), tensor.at(*source))

        shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(tensor.shape))
        return self.reduction(LazyTensor(shape, tensor.dtype, element))

    def matrix_product(self, left: LazyTensor, right: LazyTensor) -> LazyTensor:
        """[..., M, K] times [..., K, N], with equal leading axes."""

        def element(point: Point) -> Expr:
            if left.shape[-1] == 0:
                return literal(0, left.dtype)
            *batch, row, column = point
            depth = new_axis(left.shape[-1])
            return reduce("add", [depth], left.at(*batch, row, depth.index) * right.at(*batch, depth.index, column))

        return self.reduction(LazyTensor((*left.shape[:-1], right.shape[-1]), left.dtype, element))

    def scatter(
        self, data: LazyTensor, updates: LazyTensor, place: Callable[[Point], Point], fold: Fold | None
    ) -> LazyTensor:
        """The data, with each update put at its place or folded into what is there."""
        raise UnsupportedError("a scatter's updates may share a place, so only a CPU has a generated kernel for it")

    def recurrence(self, length: Extent, start: LazyTensor, steps: Sequence[RecurrentStep]) -> LazyTensor:
        """From a state of [batch, parts, units], the state after each step, as [batch, length, parts, units]."""
        raise UnsupportedError("only a CPU has generated kernels for recurrent layers")

    def pool(self, fold: Fold, image: LazyTensor, window: Window) -> LazyTensor:
        def element(point: Point) -> Expr:
            taps = new_axes(window.kernel)
            position = window.position(point[2:], indices_of(taps))
            return reduce(fold, taps, image.at(*point[:2], *position), window.inside(position))

        return self.reduction(LazyTensor((*image.shape[:2], *window.result), image.dtype, element))

    def convolution(self, image: LazyTensor, filters: LazyTensor, window: Window, groups: int) -> LazyTensor:
        outputs, depth = filters.shape[:2]

        def element(point: Point) -> Expr:
            item, output, *place = point
            taps, channel = new_axes(window.kernel), new_axis(depth)
            position = window.position(place, indices_of(taps))
            pixel = image.at(item, output // (outputs // groups) * depth + channel.index, *position)
            weight = filters.at(output, channel.index, *indices_of(taps))
            return reduce("add", [*taps, channel], pixel * weight, window.inside(position))

        return self.reduction(LazyTensor((image.shape[0], outputs, *window.result), image.dtype, element))
