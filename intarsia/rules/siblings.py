"""Joins sets of nodes that each make one tensor of the same size from the same tensor, as Q, K and V are made."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from intarsia.graph.ir import Graph
from intarsia.rules.bits import members


def sibling_sets(graph: Graph, sets: Iterable[int]) -> Iterator[int]:
    """No sibling reads another, so their union is convex. Of siblings that overlap, the largest is taken."""
    families: dict[tuple[str, object], list[int]] = defaultdict(list)
    for nodes in sorted(sets, key=int.bit_count, reverse=True):
        inputs, outputs = graph.boundary(members(nodes))
        if len(inputs) > 1:  # a quantised tensor comes with its scale and zero point
            inputs = tuple(name for name in inputs if graph.types[name].shape != ())
        if len(inputs) == len(outputs) == 1:
            result = graph.types[outputs[0]]
            family = families[inputs[0], (result.dtype, result.nbytes) if result.static else result]
            if not any(nodes & other for other in family):
                family.append(nodes)
    return (sum(family) for family in families.values() if len(family) > 1)
