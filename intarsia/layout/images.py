"""Which tensors are worth keeping with their channels last, and the layouts to offer a region."""

from __future__ import annotations

from collections.abc import Iterable

from intarsia.graph.ir import Graph, Node
from intarsia.graph.sizes import highest
from intarsia.layout.order import Layouts, channels_last, moves_data

_WINDOW_OPS = ("Conv", "ConvInteger", "ConvTranspose", "QLinearConv", "MaxPool", "AveragePool", "LRN")
_AXIS_MOVERS: tuple[str, ...] = ("Flatten", "Gather", "MatMul", "Reshape", "Transpose", "Softmax", "LayerNormalization")
_AXIS_MOVERS += ("Einsum", "GRU", "LSTM", "RNN")


class ImageTensors:
    """An image is an operand or result of a windowed op, or is tied to one by ops that keep axes in their places."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._tensors: set[str] = set()
        pending = [name for node in graph.nodes if node.kind in _WINDOW_OPS for name in self._tied(node)]
        while pending:
            name = pending.pop()
            if name not in self._tensors:
                self._tensors.add(name)
                rank = len(graph.types[name].dims)
                for index in [*graph.consumers.get(name, ()), *self._producers(name)]:
                    pending += [t for t in self._tied(graph.nodes[index]) if len(graph.types[t].dims) == rank]

    def _producers(self, name: str) -> list[int]:
        return [self._graph.producer[name]] if name in self._graph.producer else []

    def _tied(self, node: Node) -> list[str]:
        if node.kind in _AXIS_MOVERS or not self._graph.is_static(node):
            return []
        operands = node.inputs[:1] if node.kind in _WINDOW_OPS else node.reads
        return [name for name in (*operands, *node.writes) if name not in self._graph.constants]

    def channels_last(self, names: Iterable[str]) -> Layouts:
        shapes = {name: list(map(highest, self._graph.types[name].extents)) for name in names if name in self._tensors}
        orders = {name: channels_last(len(shape)) for name, shape in shapes.items()}
        return {name: order for name, order in orders.items() if moves_data(shapes[name], order)}

    def _wanted_row_major(self, name: str) -> bool:
        graph = self._graph
        neighbours = [graph.nodes[index] for index in [*graph.consumers.get(name, ()), *self._producers(name)]]
        return name in graph.inputs or name in graph.outputs or any(node.kind in _AXIS_MOVERS for node in neighbours)

    def offers(self, region: Graph) -> list[Layouts]:
        """Row-major, channels-last, and a change from one to the other where the images begin or end."""
        inputs, outputs = self.channels_last(region.inputs), self.channels_last(region.outputs)
        offered: list[Layouts] = [{}, {**inputs, **outputs}]
        if any(map(self._wanted_row_major, inputs)):
            offered.append(outputs)
        if any(map(self._wanted_row_major, outputs)):
            offered.append(inputs)
        return [layouts for position, layouts in enumerate(offered) if layouts not in offered[:position]]
