"""A strategy places a node's operands and results on the whole mesh: one cut, or none, for each mesh axis in turn."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from intarsia.graph.ir import Graph
from intarsia.graph.structure import structure_digest
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import REPLICATED, Entry, Placement
from intarsia.runtime.sharded.moves import can_place
from intarsia.sharding.indexing import AxisSplit, cuts


@dataclass(frozen=True, eq=False)
class Strategy:
    """Nodes of one structure share their strategies, so the weights in `local` may be another node's."""

    operands: tuple[Placement, ...]  # of the node's `reads`
    results: tuple[Placement, ...]  # of its `writes`
    local: Graph  # the node alone, at shard shapes

    @cached_property
    def structure(self) -> str:
        return structure_digest(self.local)

    @cached_property
    def working_bytes(self) -> int:
        """Of its operands and results, without the constants."""
        types = (self.local.types[name] for name in self.local.inputs + self.local.outputs)
        return sum(known.nbytes for known in types if known.static)


def strategies_of(graph: Graph, mesh: Mesh, uneven: bool = False) -> list[list[Strategy]]:
    """For each node. The first replicates it."""
    known_cuts: dict[tuple[str, int], list[AxisSplit]] = {}
    known: dict[str, list[Strategy]] = {}

    def cuts_of(single: Graph, count: int) -> list[AxisSplit]:
        key = structure_digest(single), count
        if key not in known_cuts:
            known_cuts[key] = list(cuts(single, count, uneven)) if count > 1 else []
        return [AxisSplit({}, single), *known_cuts[key]]

    def derive(single: Graph) -> list[Strategy]:
        (node,) = single.nodes
        found: list[tuple[list[Mapping[str, Entry]], Graph]] = [([], single)]
        for count in mesh.shape:
            found = [([*taken, cut.entries], cut.local) for taken, local in found for cut in cuts_of(local, count)]

        def placed(names: tuple[str, ...], taken: list[Mapping[str, Entry]]) -> tuple[Placement, ...]:
            return tuple(tuple(entries.get(name, REPLICATED) for entries in taken) for name in names)

        def possible(strategy: Strategy) -> bool:
            pairs = zip(
                map(single.types.__getitem__, node.reads + node.writes),
                strategy.operands + strategy.results,
                strict=True,
            )
            return all(not known.static or can_place(known.dims, each, mesh, uneven) for known, each in pairs)

        derived = (Strategy(placed(node.reads, taken), placed(node.writes, taken), local) for taken, local in found)
        return list(filter(possible, derived))

    result = []
    for index in range(len(graph.nodes)):
        single = _alone(graph, index)
        structure = structure_digest(single)
        if structure not in known:
            known[structure] = derive(single)
        result.append(known[structure])
    return result


def _alone(graph: Graph, index: int) -> Graph:
    """Its tensors are named by position, so one that it reads twice may be placed in two ways."""
    region = graph.extract([index])
    (node,) = region.nodes
    if node.bodies:
        return region
    inputs = tuple(name and f"operand {position}" for position, name in enumerate(node.inputs))
    outputs = tuple(name and f"result {position}" for position, name in enumerate(node.outputs))
    origins = {new: old for new, old in zip(inputs + outputs, node.inputs + node.outputs, strict=True) if new}
    return Graph(
        nodes=(replace(node, inputs=inputs, outputs=outputs),),
        inputs=tuple(name for name in inputs if name and origins[name] not in region.constants),
        outputs=tuple(name for name in outputs if name and origins[name] in region.outputs),
        types={new: region.types[old] for new, old in origins.items()},
        constants={new: region.constants[old] for new, old in origins.items() if old in region.constants},
        opsets=region.opsets,
    )
