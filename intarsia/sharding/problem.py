"""Everything that the placement search may choose from, once the pins have had their say."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from intarsia.errors import BadInputError
from intarsia.graph.ir import Graph, ValueType
from intarsia.layout.constraints import LayoutConstraints, PlacementPin
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import PARTIAL, DistributedType, Placement, check_placement, parse_placement
from intarsia.rules.names import unknown_name
from intarsia.runtime.sharded.moves import Exchange, Reshard, can_place, moves_among, placements_of
from intarsia.sharding.strategies import Strategy, strategies_of

MOST_DEVICES = 4096  # every rank is run to check the plan
MOST_AXES = 3  # a node's strategies multiply with each


@dataclass(frozen=True)
class MovableTensor:
    """One that can be moved: an input, a result or a pinned weight. Other weights are stored as they are read."""

    placements: list[Placement]
    moves: dict[Reshard, Exchange]
    homes: list[Placement] | None  # where it may arrive, or pass on its way to its readers; None: where it is made


class PlacementProblem:
    """With `keeps_inputs`, they count as weights in a device's memory, as a module's arguments do in XLA."""

    def __init__(
        self,
        graph: Graph,
        mesh: Mesh,
        annotations: LayoutConstraints,
        placed: Mapping[str, str],
        keeps_inputs: bool = False,
    ) -> None:
        _check_limits(graph, mesh)
        self.graph, self.mesh, self.hints = graph, mesh, annotations.hints
        self.kept_inputs = graph.inputs if keeps_inputs else ()
        self.dtensor_mesh = annotations.dtensor_mesh
        # DTensor cannot state an uneven split, and XLA silently weakens one on a module's argument.
        self._uneven = not (keeps_inputs or annotations.dtensor_mesh)
        names = dict.fromkeys([*graph.inputs, *graph.constants, *graph.producer])
        self.pins = {name: pin for name, pin in annotations.pins.items() if name in names}
        for name, text in placed.items():
            if name not in names:
                raise BadInputError(
                    f"{unknown_name('tensor', name, names)} (those that import folds away do not count)"
                )
            self.pins[name] = PlacementPin.exactly(self._parsed(name, text))
        self.strategies = [
            self._obeying(index, found) for index, found in enumerate(strategies_of(graph, mesh, self._uneven))
        ]
        partial = {name for name, pin in self.pins.items() if any(PARTIAL in allowed for allowed in pin.choices)}
        for node, options in zip(graph.nodes, self.strategies, strict=True):
            for option in options:
                pairs = zip(node.reads + node.writes, option.operands + option.results, strict=True)
                partial.update(name for name, placement in pairs if PARTIAL in placement)
        self._space = cache(self._space_of)
        self.tensors = {
            name: self._tensor(name, name in partial)
            for name in names
            if name not in graph.constants or (name in self.pins and graph.constants[name].ndim)
        }

    @property
    def exchanges(self) -> list[Exchange]:
        spaces = {id(tensor.moves): tensor.moves for tensor in self.tensors.values()}
        return list(dict.fromkeys(exchange for moves in spaces.values() for exchange in moves.values()))

    def _parsed(self, name: str, text: str) -> Placement:
        try:
            placement, known = parse_placement(text, partial=True), self.graph.types[name]
            shape = known.dims if known.static else ()
            check_placement(placement, self.mesh, len(shape))
            if not can_place(shape, placement, self.mesh, self._uneven):
                DistributedType(shape, self.mesh, placement)  # which names the axis
        except BadInputError as error:
            raise BadInputError(f"tensor {name!r} ({self.graph.types[name]}) cannot be placed so: {error}") from error
        return placement

    def _allows(self, name: str, placement: Placement) -> bool:
        """Along an axis of one device, all placements are the same."""
        along = zip(placement, self.pins[name].choices, self.mesh.shape, strict=True)
        return all(entry in allowed or count == 1 for entry, allowed, count in along)

    def _obeying(self, index: int, options: list[Strategy]) -> list[Strategy]:
        """A node reads a pinned weight as it is stored, if it can. Otherwise the weight is moved in every run."""
        for position, name in enumerate(self.graph.nodes[index].reads):
            if name in self.pins and name in self.graph.constants:
                options = [option for option in options if self._allows(name, option.operands[position])] or options
        return options

    def _space_of(self, whole: ValueType, partial: bool) -> tuple[list[Placement], dict[Reshard, Exchange]]:
        placements = placements_of(whole, self.mesh, partial, self._uneven)
        return placements, {move: move.exchange(whole, self.mesh) for move in moves_among(placements)}

    def _tensor(self, name: str, partial: bool) -> MovableTensor:
        placements, moves = self._space(self.graph.types[name], partial)
        if name not in self.pins:
            whole = [placement for placement in placements if PARTIAL not in placement]
            return MovableTensor(placements, moves, None if name in self.graph.producer else whole)
        if homes := [placement for placement in placements if self._allows(name, placement)]:
            return MovableTensor(placements, moves, homes)
        raise BadInputError(
            f"tensor {name!r} is {self.graph.types[name]}, which cannot be placed as {self.pins[name]} on the mesh "
            f"{self.mesh}; only numbers of a fixed shape are split, and a short axis only evenly"
        )


def _check_limits(graph: Graph, mesh: Mesh) -> None:
    if mesh.size > MOST_DEVICES or sum(count > 1 for count in mesh.shape) > MOST_AXES:
        raise BadInputError(
            f"the mesh {mesh} is past the limit of {MOST_DEVICES} devices along {MOST_AXES} axes; use a smaller one"
        )
    if not graph.nodes:
        raise BadInputError("the model computes nothing that could be sharded; drop --mesh")
    if drawing := next((node for node in graph.nodes if node.random), None):
        raise BadInputError(
            f"node {drawing.name!r} is random, so the devices of a mesh would disagree on its values; "
            "make them an input of the model, or drop --mesh"
        )
