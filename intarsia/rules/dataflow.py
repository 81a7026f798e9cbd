"""The edges of a graph, and the terms that describe a set of its nodes.

An *exit* is a node with a result that leaves the set. An *output node* lies outside and reads such a result. A *tap*
is a tensor that is read inside and also leaves. A set is *convex* when no path leaves it and re-enters; running any
other set as a unit would need a cycle.
"""

from __future__ import annotations

from functools import cached_property

from intarsia.graph.ir import Graph
from intarsia.rules.bits import bits_of, members, set_key
from intarsia.rules.kinds import FusionKind, node_kinds


class Dataflow:
    """Each list has one entry for each node."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.graph_outputs = frozenset(graph.outputs)
        self.producers = [
            tuple(dict.fromkeys(graph.producer[name] for name in node.reads if name in graph.producer))
            for node in graph.nodes
        ]
        self.readers = [
            tuple(dict.fromkeys(reader for name in node.writes for reader in graph.consumers.get(name, ())))
            for node in graph.nodes
        ]
        self.output_writers = {graph.producer[name] for name in graph.outputs if name in graph.producer}
        self._subgraphs: dict[tuple[int, int], Subgraph] = {}

    @cached_property
    def kinds(self) -> list[FusionKind]:
        return node_kinds(self.graph)

    @cached_property
    def descendants(self) -> list[int]:
        """The set of nodes to which each node has a path."""
        below = [0] * len(self.readers)
        for index in reversed(range(len(below))):
            for reader in self.readers[index]:
                below[index] |= below[reader] | 1 << reader
        return below

    def label(self, nodes: int) -> str:
        return "+".join([self.graph.nodes[index].op for index in members(nodes)])

    def is_convex(self, nodes: int) -> bool:
        """As `subgraph(nodes).convex`, without working out the other terms."""
        # Paths only go forward in node order, so none can leave and re-enter a set without gaps.
        if not (nodes + (nodes & -nodes)) & nodes:
            return True
        inside, end = set(members(nodes)), nodes.bit_length()
        outside = {reader for index in inside for reader in self.readers[index] if reader not in inside}
        return not any(self.descendants[reader] & nodes for reader in outside if reader < end)

    def subgraph(self, nodes: int) -> Subgraph:
        key = set_key(nodes)
        found = self._subgraphs.get(key)
        if found is None:
            found = self._subgraphs[key] = Subgraph(self, nodes)
        return found


class Subgraph:
    """A set of nodes. `sources` are the nodes outside it whose results it reads. Only `indices` is sorted."""

    __slots__ = ("_flow", "depth", "exits", "indices", "kind", "nodes", "output_nodes", "sources")

    def __init__(self, flow: Dataflow, nodes: int) -> None:
        self._flow = flow
        self.nodes = nodes
        self.indices = indices = members(nodes)
        producers, readers = flow.producers, flow.readers
        depths: dict[int, int] = {}
        sources = set()
        for index in indices:
            above = 0
            for producer in producers[index]:
                if producer not in depths:
                    sources.add(producer)
                elif depths[producer] > above:
                    above = depths[producer]
            depths[index] = above + 1
        self.depth = max(depths.values())
        self.kind = max(map(flow.kinds.__getitem__, indices))
        self.sources = tuple(sources)
        self.output_nodes = tuple({reader for index in indices for reader in readers[index] if reader not in depths})
        exits = {index for reader in self.output_nodes for index in producers[reader] if index in depths}
        self.exits = tuple(exits | flow.output_writers.intersection(indices))

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._flow.graph.boundary(self.indices)[0]

    @property
    def entries(self) -> tuple[int, ...]:
        inputs = set(self.inputs)
        return tuple(index for index in self.indices if not inputs.isdisjoint(self._flow.graph.nodes[index].reads))

    @property
    def taps(self) -> tuple[str, ...]:
        graph = self._flow.graph
        found = []
        for index in self.exits:
            for name in graph.nodes[index].writes:
                readers = bits_of(graph.consumers.get(name, ()))
                inside = readers & self.nodes
                if inside and (inside != readers or name in self._flow.graph_outputs):
                    found.append(name)
        return tuple(found)

    @property
    def convex(self) -> bool:
        return not self._has_path_to(self.nodes)

    def is_valid(self, max_exits: int = 0, allow_taps: bool = False, max_depth: int = 0) -> bool:
        """A limit of 0 means none."""
        return (
            (not max_exits or len(self.exits) <= max_exits)
            and (not max_depth or self.depth <= max_depth)
            and (allow_taps or not self.taps)
            and self.convex
        )

    def touches(self, downstream: Subgraph) -> bool:
        """Whether `downstream` is disjoint, reads this set, and no path joins the two through a third node."""
        return (
            not self.nodes & downstream.nodes
            and not set(self.exits).isdisjoint(downstream.sources)
            and not self._has_path_to(downstream.nodes, ignoring=downstream.nodes)
            and not downstream._has_path_to(self.nodes, ignoring=self.nodes)
        )

    def _has_path_to(self, target: int, ignoring: int = 0) -> bool:
        descendants = self._flow.descendants
        end = target.bit_length()  # no later node has a path to it
        for index in self.output_nodes:
            if index < end and not ignoring >> index & 1 and descendants[index] & target:
                return True
        return False
