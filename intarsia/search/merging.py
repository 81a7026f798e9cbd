"""Merges the touching partitions of one group, so that a backend gets the longest spans that can still run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from intarsia.graph.ir import Graph
from intarsia.rules.bits import members
from intarsia.rules.dataflow import Dataflow
from intarsia.search.ordering import PartitionGraph

Group = TypeVar("Group", bound=Hashable)


def accept_all(nodes: int, group: Hashable) -> bool:
    return True


@dataclass(eq=False)
class _MergingPartition:
    nodes: int  # 0 once it has merged into another
    group: int | None  # the position of a given partition with its group
    rank: int = 0  # its place in an order that can run
    successors: set[_MergingPartition] = field(default_factory=set)
    predecessors: set[_MergingPartition] = field(default_factory=set)


def coalesce(
    graph: Graph, partitions: Sequence[tuple[int, Group]], accept: Callable[[int, Group], bool] = accept_all
) -> list[tuple[int, Group]]:
    """Takes disjoint (nodes, group) pairs without a cycle, and returns such pairs in an order that can run.

    `accept(nodes, group)` sees each merged set before it is made. A group of None never merges.
    """
    flow = Dataflow(graph)
    unlisted = (1 << len(graph.nodes)) - 1
    for nodes, _ in partitions:
        unlisted &= ~nodes
    # A path through a node that no partition holds can close a cycle too.
    parts = [_MergingPartition(nodes, position) for position, (nodes, _) in enumerate(partitions)]
    parts += (_MergingPartition(1 << index, None) for index in members(unlisted))
    order = _link(flow, parts)

    def try_merge(upstream: _MergingPartition, downstream: _MergingPartition) -> bool:
        if upstream.group is None or downstream.group is None:
            return False
        group = partitions[upstream.group][1]
        if group is None or group != partitions[downstream.group][1]:
            return False
        delayed = _waiting_on(upstream, downstream)
        if not delayed.isdisjoint(downstream.predecessors) or not accept(upstream.nodes | downstream.nodes, group):
            return False
        _merge(order, upstream, downstream, delayed)
        return True

    merged = True
    while merged:
        merged = False
        for part in list(order):
            while any(try_merge(before, part) for before in sorted(part.predecessors, key=lambda p: -p.rank)):
                merged = True

    remaining = [part for part in order if part.nodes]
    final = (remaining[position] for position in PartitionGraph(flow, [part.nodes for part in remaining]).order())
    return [(part.nodes, partitions[part.group][1]) for part in final if part.group is not None]


def _link(flow: Dataflow, parts: list[_MergingPartition]) -> list[_MergingPartition]:
    """Fills in the edges and ranks, and returns the parts by rank."""
    quotient = PartitionGraph(flow, [part.nodes for part in parts])
    for part, successors in zip(parts, quotient.successors, strict=True):
        for position in successors:
            part.successors.add(parts[position])
            parts[position].predecessors.add(part)
    order = [parts[position] for position in quotient.order()]
    for rank, part in enumerate(order):
        part.rank = rank
    return order


def _waiting_on(upstream: _MergingPartition, downstream: _MergingPartition) -> set[_MergingPartition]:
    """The parts that depend on `upstream` and now run before `downstream`."""
    found: set[_MergingPartition] = set()
    pending = [upstream]
    while pending:
        for successor in pending.pop().successors:
            if successor.rank < downstream.rank and successor not in found:
                found.add(successor)
                pending.append(successor)
    return found


def _merge(
    order: list[_MergingPartition],
    upstream: _MergingPartition,
    downstream: _MergingPartition,
    delayed: set[_MergingPartition],
) -> None:
    """Moves `upstream` into `downstream`, and the delayed parts behind it."""
    if delayed:
        start, stop = upstream.rank, downstream.rank + 1
        order[start:stop] = sorted(order[start:stop], key=delayed.__contains__)
        for rank in range(start, stop):
            order[rank].rank = rank
    for before in upstream.predecessors:
        before.successors.remove(upstream)
        before.successors.add(downstream)
    for after in upstream.successors:
        after.predecessors.remove(upstream)
        if after is not downstream:
            after.predecessors.add(downstream)
            downstream.successors.add(after)
    downstream.predecessors |= upstream.predecessors
    downstream.nodes |= upstream.nodes
    upstream.nodes, upstream.predecessors, upstream.successors = 0, set(), set()
