"""States the search as a mixed-integer program.

Each choice has a binary variable, and each node a row that covers it once. For each edge whose tensor may take a
layout other than the default, flow variables pair the producer's layout with the reader's. Such an edge carries no
flow when one choice holds both ends. A conversion is at least as large as every flow that needs it, so readers
share it. Only the choices need to be integral: the rest follows from them.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from intarsia.graph.ir import Graph
from intarsia.rules.bits import members, set_key
from intarsia.search.cover import Choice, ConversionCost
from intarsia.search.integer_program import IntegerProgram
from intarsia.search.ordering import Edge

_OUTSIDE = -1  # the reader of a graph output
_Link = tuple[str, int]  # a tensor and one of its readers
_Rows = dict[Hashable, int]  # by layout


class CoverProgram(IntegerProgram):
    """The first columns are the choices, and the first rows the nodes."""

    def __init__(self, graph: Graph, choices: Sequence[Choice], conversion_cost: ConversionCost) -> None:
        super().__init__()
        self._graph = graph
        self._choices = choices
        for _ in graph.nodes:
            self.add_row({}, 1, 1)
        self._holders: list[list[int]] = []
        self._supply: dict[_Link, _Rows] = defaultdict(dict)
        self._demand: dict[_Link, _Rows] = defaultdict(dict)
        varied = {name for choice in choices for name, layout in choice.layouts.items() if layout is not None}
        # Sorting keeps the program, and so the winner of a tie, the same in every process.
        outputs = set(graph.outputs)
        self._readers = {
            name: graph.consumers.get(name, []) + [_OUTSIDE] * (name in outputs)
            for name in sorted(varied)
            if name not in graph.constants
        }
        self._add_choices()
        for name in self._readers:
            self._add_flows(name, conversion_cost)
        self.unit = _unit(np.array(self.costs, np.float64))  # the cost that is 1 in the objective

    def _add_continuous(self, cost: float, added: list[int], subtracted: list[int]) -> None:
        column = self.add_column(cost)
        self.enter(column, added, 1)
        self.enter(column, subtracted, -1)

    def _add_choices(self) -> None:
        """Enters each in its nodes' rows, and in those that total what it supplies and demands at its boundary."""
        crossings: dict[tuple[int, int], list[tuple[str, _Rows]]] = {}
        for choice in self._choices:
            key, entries = set_key(choice.nodes), members(choice.nodes)
            if self._readers and key not in crossings:
                crossings[key] = list(self._crossings(entries))
            for name, rows in crossings.get(key, ()):
                layout = choice.layouts.get(name)
                if layout not in rows:
                    rows[layout] = self.add_row({}, 0, 0)
                entries.append(rows[layout])
            self.enter(self.add_column(choice.cost, integer=True), entries, 1)

    def _crossings(self, indices: list[int]) -> Iterator[tuple[str, _Rows]]:
        inside = set(indices)
        for index in indices:
            node = self._graph.nodes[index]
            for name in dict.fromkeys(node.reads):
                if name in self._readers and self._graph.producer.get(name) not in inside:
                    yield name, self._demand[name, index]
            for name in node.writes:
                for reader in self._readers.get(name, ()):
                    if reader not in inside:
                        yield name, self._supply[name, reader]

    def _add_flows(self, name: str, conversion_cost: ConversionCost) -> None:
        readers = self._readers[name]
        sharers: dict[tuple[Hashable, Hashable, float], list[int]] = defaultdict(list)
        for reader in readers:
            # The graph's own inputs and outputs have the default layout, and no row to balance.
            sources = _sides(self._supply[name, reader]) if name in self._graph.producer else [(None, [])]
            targets = _sides(self._demand[name, reader]) if reader != _OUTSIDE else [(None, [])]
            for source, supply in sources:
                for target, demand in targets:
                    cost = 0.0 if source == target else conversion_cost(name, source, target)
                    if cost is None:
                        continue
                    if cost and len(readers) > 1:
                        bound = self.add_row({}, -math.inf, 0)
                        sharers[source, target, cost].append(bound)
                        self._add_continuous(0, [bound], supply + demand)
                    else:
                        self._add_continuous(cost, [], supply + demand)
        for (_, _, cost), bounds in sharers.items():
            self._add_continuous(cost, [], bounds)

    def cycle_cut(self, cycle: Sequence[Edge]) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        """The columns and coefficients of a row that must stay below the cycle's length.

        The cycle enters each partition at one node and leaves it at another. Any choices that keep those pairs
        together close the same walk, which is a cycle provided that its first edge still leaves a partition.
        """
        columns: list[int] = []
        for step, (leaves, reader) in enumerate(cycle):
            enters = cycle[step - 1][1]
            together = 1 << enters | 1 << leaves
            tested = together | (1 << reader if step == 0 else 0)
            columns += (c for c in self._holding(enters) if self._choices[c].nodes & tested == together)
        unique, counts = np.unique(columns, return_counts=True)
        return unique.astype(np.int32), counts.astype(np.float64)

    def _holding(self, index: int) -> Iterable[int]:
        if not self._holders:
            self._holders = [[] for _ in self._graph.nodes]
            for column, choice in enumerate(self._choices):
                for member in members(choice.nodes):
                    self._holders[member].append(column)
        return self._holders[index]


def _unit(costs: NDArray[np.float64]) -> float:
    """HiGHS's tolerances are absolute, so it takes small costs, such as times in seconds, for equal."""
    if not costs.any():
        return 1.0
    typical = max(np.median(costs[costs > 0]), costs.max() / 1e15)  # near 1e20 a cost is taken for infinity
    return min(1.0, float(2 ** np.floor(np.log2(typical))))  # a power of two rounds nothing


def _sides(rows: _Rows) -> list[tuple[Hashable, list[int]]]:
    return [(layout, [row]) for layout, row in rows.items()]
