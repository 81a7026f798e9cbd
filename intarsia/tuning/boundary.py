"""The memory orders that a job allows for its graph's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from intarsia.errors import BadInputError
from intarsia.graph.ir import Graph
from intarsia.graph.sizes import highest
from intarsia.layout.images import ImageTensors
from intarsia.layout.modes import DEFAULT, LayoutMode
from intarsia.layout.order import Layouts, Order, inverse, moves_data, row_major
from intarsia.rules.names import unknown_name


class Boundary:
    """In `allowed`, None stands for row-major and for any order that lies the same in memory."""

    def __init__(self, graph: Graph, modes: Mapping[str, LayoutMode], appending: Layouts) -> None:
        """Partitioned plans keep to the orders in `appending`, but a runtime that runs the whole model need not."""
        self._graph, self._names = graph, graph.inputs + graph.outputs
        self._asked: dict[str, Order | None] = {}  # None leaves it to the search
        for name, mode in modes.items():
            if name not in self._names:
                raise BadInputError(f"--layout names an {unknown_name('input or output', name, self._names)}")
            if mode != DEFAULT:
                self._asked |= self._request(name, mode)
        images = ImageTensors(graph) if self._asked else None
        options = {name: self._options(name, images) for name in self._names if images and name in self._asked}
        for name in appending.keys() - modes.keys():
            options[name] = self._distinct(name, [appending[name]])
        self.allowed = {name: orders for name, orders in options.items() if orders != [None]}

    def _request(self, name: str, mode: LayoutMode) -> dict[str, Order | None]:
        graph, known = self._graph, self._graph.types[name]
        if known.shape is None and mode.mode == "auto":
            return {}
        rank = len(known.shape or ())
        try:
            order = mode.order(rank)
        except BadInputError as error:
            raise BadInputError(f"{name!r}: {error}") from error
        if not known.static or name in graph.constants or known.element.kind == "O":
            if order not in (None, row_major(rank)):
                raise BadInputError(
                    f"{name!r} is constant, holds strings or has a shape that depends on values, "
                    "so it can only be row-major; drop its layout"
                )
            return {name: row_major(rank)}
        passes_through = name in graph.inputs and name in graph.outputs
        return {name: row_major(rank) if passes_through and order is None else order}

    def _options(self, name: str, images: ImageTensors) -> list[Order | None]:
        asked = self._asked[name]
        if asked == row_major(len(asked or ())):
            return [None]
        return self._distinct(name, [asked] if asked else self._promising(name, images))

    def _distinct(self, name: str, orders: Sequence[Order]) -> list[Order | None]:
        shape = list(map(highest, self._graph.types[name].extents))
        return list(dict.fromkeys(item if moves_data(shape, item) else None for item in orders))

    def _promising(self, name: str, images: ImageTensors) -> list[Order]:
        """Row-major, channels last for an image, transposed for a matrix, and what makes a Transpose beside it free."""
        graph = self._graph
        plain = row_major(len(graph.types[name].dims))
        orders = [plain, *images.channels_last([name]).values()]
        writers = [graph.producer[name]] if name in graph.producer else []
        for index in (*graph.consumers.get(name, ()), *writers):
            node = graph.nodes[index]
            if node.kind == "Transpose":
                permutation = tuple(node.attr("perm", plain[::-1]))
                orders.append(inverse(permutation) if index in writers else permutation)
            elif node.kind in ("Gemm", "MatMul"):
                orders.append((*plain[:-2], *plain[:-3:-1]))
        return orders

    @property
    def objection(self) -> str | None:
        """Why a runtime, which takes and gives row-major arrays, cannot be the whole plan."""
        bound = [name for name, orders in self.allowed.items() if name in self._asked and None not in orders]
        return f"{', '.join(map(repr, bound))} must not be row-major" if bound else None

    def describe(self) -> list[list[Order | None] | None]:
        """Free of names, so that it holds for a copy of the model."""
        return [self.allowed.get(name) for name in self._names]

    def by_position(self, taken: Mapping[str, Order | None]) -> tuple[Order | None, ...]:
        return tuple(map(taken.get, self._names)) if any(taken.values()) else ()

    def by_name(self, orders: Sequence[Order | None]) -> Layouts:
        return {name: order for name, order in zip(self._names, orders, strict=False) if order}

    def resolved(self, orders: Sequence[Order | None]) -> dict[str, Order]:
        """The order of each tensor that was given a mode, spelt as it was given."""
        taken = self.by_name(orders)
        return {
            name: taken.get(name, row_major(len(self._graph.types[name].dims))) if asked is None else asked
            for name, asked in self._asked.items()
        }

    def widen(self, region: Graph, offered: Sequence[Layouts]) -> list[Layouts]:
        """Adds the layouts in which a region reads or writes the graph's own tensors as they lie."""
        touched = {name: self.allowed[name] for name in region.inputs + region.outputs if name in self.allowed}
        bound = {name: orders[0] for name, orders in touched.items() if orders[0]}
        changes = [bound, *({**bound, name: order} for name, orders in touched.items() for order in orders if order)]
        widened = [*offered, *({**layouts, **change} for layouts in offered for change in changes if change)]
        return [layouts for position, layouts in enumerate(widened) if layouts not in widened[:position]]
