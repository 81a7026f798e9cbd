"""Ops whose steps must run in order: the scatters and the recurrent layers. The builder supplies their loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Node
from intarsia.graph.sizes import at_most, fixed, lowest
from intarsia.kernels.expr import BOOL, FLOAT32, Expr, Fold, Within, apply, branch, compute_type, literal
from intarsia.kernels.index import Index, constant
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, Point, ProgramBuilder, RecurrentStep
from intarsia.kernels.lowering.elementwise import clip, sigmoid
from intarsia.kernels.lowering.movement import lookup, reshape, transpose, with_index

_FOLDS: dict[str, Fold | None] = {"none": None, "add": "add", "mul": "mul", "max": "max", "min": "min"}
_ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "sigmoid": sigmoid,
    "tanh": lambda x: apply("tanh", x),
    "relu": lambda x: clip(x, 0, None),
}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_USUAL_ACTIVATIONS = {"RNN": [b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}


def _scattered(builder: ProgramBuilder, node: Node, place: Callable[[Point], Point]) -> LazyTensor:
    data, _, updates = builder.operands(node)
    reduction = node.attr("reduction", "none")
    if reduction not in _FOLDS or (_FOLDS[reduction] and data.dtype == BOOL):
        raise UnsupportedError(f"no generated kernel for a scatter that reduces {data.dtype} by {reduction}")
    return builder.scatter(data, updates, place, _FOLDS[reduction])


def _scatter_elements(builder: ProgramBuilder, node: Node) -> LazyTensor:
    data, indices, updates = builder.operands(node)
    axis = node.attr("axis", 0) % len(data.shape)
    fits = len(indices.shape) == len(data.shape) and indices.shape == updates.shape
    if not fits or not all(i == axis or at_most(n, data.shape[i]) for i, n in enumerate(indices.shape)):
        raise UnsupportedError(f"the indices of {node.kind} do not fit its data and its updates")
    return _scattered(
        builder, node, lambda at: with_index(at, axis, lookup(builder, node, indices.at(*at), data.shape[axis]))
    )


def _scatter_nd(builder: ProgramBuilder, node: Node) -> LazyTensor:
    data, indices, updates = builder.operands(node)
    outer, depth = len(indices.shape) - 1, fixed(indices.shape[-1])
    if depth > len(data.shape) or updates.shape != (*indices.shape[:outer], *data.shape[depth:]):
        raise UnsupportedError("the indices of ScatterND do not fit its data and its updates")

    def place(at: Point) -> Point:
        found = (lookup(builder, node, indices.at(*at[:outer], constant(i)), data.shape[i]) for i in range(depth))
        return (*found, *at[outer:])

    return _scattered(builder, node, place)


class _Cell:
    """One direction of a recurrent layer. Its tensors have the time first, whatever the node's `layout`."""

    def __init__(self, builder: ProgramBuilder, node: Node, direction: int) -> None:
        self._node, self._direction = node, constant(direction)
        self._weights, self._recurrent = builder.tensor(node.inputs[1]), builder.tensor(node.inputs[2])
        self._bias, self._peepholes = builder.optional(node, 3), builder.optional(node, 7)
        self._backward = direction == 1 or node.attr("direction") == "reverse"
        self._starts = [builder.optional(node, at) for at in ((5, 6) if node.op == "LSTM" else (5,))]
        x = builder.tensor(node.inputs[0])
        if node.attr("layout", 0):
            x, self._starts = transpose(x, (1, 0, 2)), [each and transpose(each, (1, 0, 2)) for each in self._starts]
        self.length, self.batch, depth = x.shape
        self.size, gates = fixed(self._recurrent.shape[2]), _GATES[node.op]
        count, usual = self._weights.shape[0], _USUAL_ACTIVATIONS[node.op]
        expected = [
            (self._weights, (1 + (node.attr("direction") == "bidirectional"), gates * self.size, depth)),
            (self._recurrent, (count, gates * self.size, self.size)),
            (self._bias, (count, 2 * gates * self.size)),
            (self._peepholes, (count, 3 * self.size)),
            *((start, (count, self.batch, self.size)) for start in self._starts),
        ]
        if 0 in map(lowest, (*x.shape, self.size)) or any(each and each.shape != shape for each, shape in expected):
            raise UnsupportedError(f"the operands of {node.kind} are empty, or not known to fit one another")
        names = node.attr("activations", usual * 2)[direction * len(usual) :][: len(usual)]
        self._functions = [name.decode(errors="replace").lower() for name in names]
        if len(names) < len(usual) or not set(self._functions) <= _ACTIVATIONS.keys():
            raise UnsupportedError(f"no generated kernel for {node.kind} with these activations")
        right = LazyTensor((depth, gates * self.size), x.dtype, lambda at: self._weights.at(self._direction, *at[::-1]))
        # The products with the inputs need no state, so they are done for all steps at once.
        product = builder.matrix_product(reshape(x, (self.length * self.batch, depth)), right)
        self._inputs = reshape(builder.store(product), (self.length, self.batch, gates * self.size))
        start = LazyTensor((self.batch, len(self._starts), self.size), FLOAT32, self._start)
        steps = {"RNN": self._plain_steps, "GRU": self._gru_steps, "LSTM": self._lstm_steps}[node.op]()
        self.states = builder.recurrence(self.length, start, steps)

    def time(self, step: Index) -> Index:
        """The place in the sequence that a step reads, which is also the step that reads a place."""
        return step * -1 + (self.length - 1) if self._backward else step

    def _start(self, point: Point) -> Expr:
        values = [
            each.at(self._direction, point[0], point[2]) if each else literal(0, FLOAT32) for each in self._starts
        ]
        return branch([Within(point[1], 0, 1)], values[0], values[-1])

    def _biased(self, value: Expr, part: int, unit: Index) -> Expr:
        return value + self._bias.at(self._direction, unit + part * self.size) if self._bias else value

    def _input(self, gate: int, point: Point) -> Expr:
        item, step, unit = point
        return self._biased(self._inputs.at(self.time(step), item, unit + gate * self.size), gate, unit)

    def _gate(self, gate: int, point: Point, total: Expr) -> Expr:
        return self._input(gate, point) + self._biased(total, _GATES[self._node.op] + gate, point[2])

    def _activated(self, function: int, x: Expr) -> Expr:
        limit = self._node.attr("clip")
        return _ACTIVATIONS[self._functions[function]](x if limit is None else clip(x, -limit, limit))

    def _matrices(self, first: int, count: int) -> LazyTensor:
        def element(at: Point) -> Expr:
            return self._recurrent.at(self._direction, (at[0] + first) * self.size + at[1], at[2])

        return LazyTensor((count, self.size, self.size), FLOAT32, element)

    def _plain_steps(self) -> list[RecurrentStep]:
        def update(point: Point, totals: Sequence[Expr], _: Sequence[Expr]) -> dict[int, Expr]:
            return {0: self._activated(0, self._gate(0, point, totals[0]))}

        return [RecurrentStep(0, self._matrices(0, 1), update)]

    def _lstm_steps(self) -> list[RecurrentStep]:
        def update(point: Point, totals: Sequence[Expr], state: Sequence[Expr]) -> dict[int, Expr]:
            def gate(number: int, cell: Expr) -> Expr:
                x = self._gate(number, point, totals[number])
                if self._peepholes:
                    x += self._peepholes.at(self._direction, point[2] + number * self.size) * cell
                return self._activated(0, x)

            admit = gate(0, state[1])
            keep = -admit + 1 if self._node.attr("input_forget", 0) else gate(2, state[1])
            cell = keep * state[1] + admit * self._activated(1, self._gate(3, point, totals[3]))
            return {0: gate(1, cell) * _ACTIVATIONS[self._functions[2]](cell), 1: cell}

        return [RecurrentStep(0, self._matrices(0, 4), update)]

    def _gru_steps(self) -> list[RecurrentStep]:
        def gates(point: Point, totals: Sequence[Expr]) -> list[Expr]:
            return [self._activated(0, self._gate(number, point, totals[number])) for number in range(2)]

        def blend(keep: Expr, old: Expr, candidate: Expr) -> dict[int, Expr]:
            return {0: (-keep + 1) * self._activated(1, candidate) + keep * old}

        def at_once(point: Point, totals: Sequence[Expr], state: Sequence[Expr]) -> dict[int, Expr]:
            keep, reset = gates(point, totals)
            return blend(keep, state[0], self._input(2, point) + reset * self._biased(totals[2], 5, point[2]))

        def first(point: Point, totals: Sequence[Expr], state: Sequence[Expr]) -> dict[int, Expr]:
            keep, reset = gates(point, totals)
            return {1: keep, 2: reset * state[0]}

        def second(point: Point, totals: Sequence[Expr], state: Sequence[Expr]) -> dict[int, Expr]:
            return blend(state[1], state[0], self._gate(2, point, totals[0]))

        if self._node.attr("linear_before_reset", 0):
            return [RecurrentStep(0, self._matrices(0, 3), at_once)]
        return [RecurrentStep(0, self._matrices(0, 2), first), RecurrentStep(2, self._matrices(2, 1), second)]


def _recurrent(builder: ProgramBuilder, node: Node) -> list[LazyTensor]:
    dtype = builder.tensor(node.inputs[0]).dtype
    if node.operand(4) or compute_type(dtype) != FLOAT32:
        raise UnsupportedError(f"no generated kernel for {node.kind} with sequence lengths, or in {dtype}")
    cells = [_Cell(builder, node, number) for number in range(1 + (node.attr("direction") == "bidirectional"))]
    length, shape = cells[0].length, (len(cells), cells[0].batch, cells[0].size)

    def state(point: Point, part: int, steps: Callable[[_Cell], Index]) -> Expr:
        direction, item, unit = point
        values = [cell.states.at(item, steps(cell), constant(part), unit) for cell in cells]
        return branch([Within(direction, 0, 1)], values[0], values[-1])

    def final(part: int) -> LazyTensor:
        return LazyTensor(shape, dtype, lambda at: state(at, part, lambda _: constant(length - 1)))

    every = LazyTensor((length, *shape), dtype, lambda at: state(at[1:], 0, lambda cell: cell.time(at[0])))
    finals = [final(part) for part in range(1 + (node.op == "LSTM"))]
    if node.attr("layout", 0):
        return [transpose(every, (2, 0, 1, 3)), *(transpose(each, (1, 0, 2)) for each in finals)]
    return [every, *finals]


LOWERERS: dict[str, Lowerer] = {
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    **dict.fromkeys(_GATES, _recurrent),
}
