"""Grows single-exit sets backwards from each node, which gives a number of sets linear in the graph's size.

A node joins only once all its readers have, so the starting node stays the only exit and the set stays convex.
A set holds at most one *anchor*. *Through* ops join behind it or beside it, and *feeders* in front of it.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator

from intarsia.rules.bits import bits_of, members
from intarsia.rules.dataflow import Dataflow


class Growth:
    def __init__(
        self, flow: Dataflow, through: Iterable[str], anchors: Iterable[str], feeders: Iterable[str], max_nodes: int
    ) -> None:
        self._flow = flow
        self._max_nodes = max_nodes
        self._through, self._anchors, self._feeders = map(self._static_nodes, (through, anchors, feeders))

    def _static_nodes(self, ops: Iterable[str]) -> set[int]:
        graph, wanted = self._flow.graph, set(ops)
        return {index for index, node in enumerate(graph.nodes) if node.kind in wanted and graph.is_static(node)}

    def sets(self) -> Iterator[int]:
        """Sets from different starts have different exits, so repeats need dropping only within a start."""
        for start in sorted(self._through | self._anchors):
            yield from dict.fromkeys(self._sets_from(start))

    def _sets_from(self, start: int) -> Iterator[int]:
        anchor: int | None = None

        def joins_body(index: int) -> bool:
            if anchor is None:
                return index in self._through or index in self._anchors
            return index in self._through and anchor not in self._flow.readers[index]

        body = 0
        for index in self._walk_back(start, joins_body, self._max_nodes):
            if anchor is None and index in self._anchors:
                anchor = index
            body |= 1 << index
            yield body
        if anchor is None:
            return
        # The anchor starts this walk too, so the first prefix adds nothing.
        fed = list(self._walk_back(anchor, self._feeders.__contains__, self._max_nodes - body.bit_count() + 1))
        prefixes = [bits_of(fed[:length]) for length in range(1, len(fed) + 1)]
        behind = body & self._flow.descendants[anchor]
        # Such as a residual's dequantiser, without the quantiser before it, which belongs to another anchor.
        beside = bits_of(
            index
            for index in members(body & ~behind)
            if index in self._feeders and not bits_of(self._flow.readers[index]) & ~behind
        )
        for base in (body, behind, behind | beside):
            yield from (base | prefix for prefix in prefixes)

    def _walk_back(self, start: int, admits: Callable[[int], bool], limit: int) -> Iterator[int]:
        """The start, then each admitted node whose readers are all taken, latest first.

        Readers come later than the node that they read, so one descending pass sees each node after its readers.
        """
        flow = self._flow
        taken: set[int] = set()
        frontier, queued = [-start], {start}
        while frontier and len(taken) < limit:
            index = -heapq.heappop(frontier)
            stays_inside = index not in flow.output_writers and taken.issuperset(flow.readers[index])
            if taken and not (stays_inside and admits(index)):
                continue
            taken.add(index)
            yield index
            for producer in flow.producers[index]:
                if producer not in queued:
                    queued.add(producer)
                    heapq.heappush(frontier, -producer)
