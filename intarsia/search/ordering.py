"""The graph whose vertices are disjoint partitions. They can run in some order exactly when it has no cycle."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence

from intarsia.rules.bits import members
from intarsia.rules.dataflow import Dataflow

Edge = tuple[int, int]
"""A node and a node that reads it."""


class PartitionGraph:
    """Partitions must hold every node once. They are known by their positions in the given list."""

    def __init__(self, flow: Dataflow, partitions: Sequence[int]) -> None:
        owner = {index: position for position, nodes in enumerate(partitions) for index in members(nodes)}
        self._ends = [nodes.bit_length() for nodes in partitions]
        self.successors: list[dict[int, Edge]] = [{} for _ in partitions]  # each with one edge that leads to it
        for index, readers in enumerate(flow.readers):
            for reader in readers:
                if owner[index] != owner[reader]:
                    self.successors[owner[index]].setdefault(owner[reader], (index, reader))

    def order(self) -> list[int]:
        """An order that can run, taking the ready partition whose last node is earliest."""
        waiting = Counter(successor for successors in self.successors for successor in successors)
        ready = sorted((end, position) for position, end in enumerate(self._ends) if not waiting[position])
        order = []
        while ready:
            _, position = heapq.heappop(ready)
            order.append(position)
            for successor in self.successors[position]:
                waiting[successor] -= 1
                if not waiting[successor]:
                    heapq.heappush(ready, (self._ends[successor], successor))
        if len(order) < len(self._ends):
            raise ValueError("the partitions form a cycle")
        return order

    def cycles(self) -> list[list[Edge]]:
        """For each partition, a shortest cycle in which it ends last, if there is one."""
        return [cycle for start in range(len(self._ends)) if (cycle := self._shortest_cycle(start))]

    def _shortest_cycle(self, start: int) -> list[Edge]:
        paths: list[tuple[int, list[Edge]]] = [(start, [])]
        reached = {start}
        for position, path in paths:
            for successor, edge in self.successors[position].items():
                if successor == start:
                    return [*path, edge]
                if successor not in reached and self._ends[successor] < self._ends[start]:
                    reached.add(successor)
                    paths.append((successor, [*path, edge]))
        return []
