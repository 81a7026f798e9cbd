"""Keeps a ranged plan to one packed copy of each weight: the band that is tuned first decides how it is packed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from intarsia.backends.protocol import Schedule
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Graph, Node

Packings = Mapping[str, Schedule | None]
"""By weight, the part of a schedule that decides how the generator packs it. None if a runtime holds the weight."""


def packed_weights(graph: Graph, nodes: Iterable[Node]) -> list[str]:
    """Matrices and filters. Vectors are too small to matter, and tables are read as they lie."""
    weights = (name for node in nodes if not node.op.startswith("Gather") for name in graph.weights(node))
    return [name for name in weights if sum(extent > 1 for extent in graph.constants[name].shape) > 1]


def required_packing(packings: Packings, region: Graph, generated: bool) -> Schedule | None:
    """None if the region may pack as it likes. Raises `UnsupportedError` if it would need a second copy of a weight."""
    wanted = [packings[name] for name in packed_weights(region, region.nodes if packings else ()) if name in packings]
    if any((packing is not None) != generated or packing != wanted[0] for packing in wanted):
        raise UnsupportedError("it would need a second copy of weights that another band has packed")
    return wanted[0] if wanted else None
