"""Finds the cheapest cover without a cycle, with HiGHS.

The relaxation is solved first, because it is usually integral already. Cycles are cut only as they turn up.
"""

from __future__ import annotations

import math
import time
from collections.abc import Hashable, Sequence
from functools import cache

import highspy
import numpy as np

from intarsia.graph.ir import Graph
from intarsia.rules.bits import members, set_key
from intarsia.rules.dataflow import Dataflow
from intarsia.search.cover import Choice, Conversion, ConversionCost, Cover, NoCover
from intarsia.search.greedy import greedy_cover, lower_bound
from intarsia.search.integer_program import Status, run_highs
from intarsia.search.ordering import PartitionGraph
from intarsia.search.program import CoverProgram

_INTEGRAL_WITHIN = 1e-7


def no_conversion(tensor: str, source: Hashable, target: Hashable) -> None:
    return None


def solve(
    graph: Graph,
    choices: Sequence[Choice],
    conversion_cost: ConversionCost = no_conversion,
    time_limit: float | None = None,
) -> Cover | NoCover:
    """Graph inputs arrive, and graph outputs leave, in the default layout. Costs must be finite and not negative.

    After `time_limit` seconds the search settles for the cover that it holds, or a greedy one, and reports the gap.
    """
    deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
    flow, conversion_cost = Dataflow(graph), cache(conversion_cost)
    usable = _cheapest_convex(flow, choices)
    unheld = (1 << len(graph.nodes)) - 1
    for index in usable:
        unheld &= ~choices[index].nodes
    if unheld:
        return NoCover(tuple(members(unheld)))
    if not graph.nodes:
        return Cover((), (), 0.0, 0.0)

    kept = [choices[index] for index in usable]
    search = _CoverSearch(flow, kept, conversion_cost, deadline)
    columns = search.run()
    if columns is None:
        return NoCover(_fewest_left_out(flow, kept, conversion_cost, deadline))
    chosen = [kept[column] for column in columns]
    conversions = _conversions(graph, chosen, conversion_cost)
    total = math.fsum([*(choice.cost for choice in chosen), *(conversion.cost for conversion in conversions)])
    bound = total if search.proved else max(search.bound, lower_bound(kept))
    gap = 1 - bound / total if bound < total else 0.0
    return Cover(tuple(usable[column] for column in columns), conversions, total, gap)


def _cheapest_convex(flow: Dataflow, choices: Sequence[Choice]) -> list[int]:
    """A choice that is not convex would wait for its own result, so no cover holds it."""
    cheapest: dict[Hashable, int] = {}
    for index, choice in enumerate(choices):
        if not 0 <= choice.cost < math.inf or not 0 < choice.nodes.bit_length() <= len(flow.graph.nodes):
            raise ValueError(f"choice {index} needs nodes of the graph and a finite cost of 0 or more")
        layouts = frozenset(item for item in choice.layouts.items() if item[1] is not None) if choice.layouts else None
        key = (set_key(choice.nodes), layouts or None)
        if choice.cost < choices[cheapest.setdefault(key, index)].cost:
            cheapest[key] = index
    return [index for index in cheapest.values() if flow.is_convex(choices[index].nodes)]


class _CoverSearch:
    def __init__(
        self, flow: Dataflow, choices: Sequence[Choice], conversion_cost: ConversionCost, deadline: float
    ) -> None:
        self._flow = flow
        self._choices = choices
        self._deadline = deadline
        self._program = CoverProgram(flow.graph, choices, conversion_cost)
        # Presolve costs the relaxation more time than it saves, so only branch and bound turns it on.
        self._highs = self._program.relaxation(self._program.unit, presolve="off", mip_abs_gap=0.0)
        self._relaxed = True
        self.bound = 0.0  # no cover costs less
        self.proved = False

    def run(self) -> list[int] | None:
        """The chosen columns in an order that can run, or None if there is no cover."""
        while True:
            remaining = self._deadline - time.monotonic()
            if remaining <= 0 and (columns := greedy_cover(self._flow, self._choices)) is not None:
                self.proved = False
                return columns
            if not self._optimise(remaining):
                return None
            self.proved = self._highs.getModelStatus() == Status.kOptimal
            info = self._highs.getInfo()
            if self.proved or not self._relaxed:
                bound = info.objective_function_value if self.proved else info.mip_dual_bound
                self.bound = max(self.bound, bound * self._program.unit)
            columns = self._integral_solution()
            if columns is None:
                self._require_integers()
                continue
            partitions = PartitionGraph(self._flow, [self._choices[column].nodes for column in columns])
            cycles = partitions.cycles()
            if not cycles:
                return [columns[position] for position in partitions.order()]
            for cycle in cycles:
                cut, coefficients = self._program.cycle_cut(cycle)
                self._highs.addRow(-highspy.kHighsInf, len(cycle) - 1, len(cut), cut, coefficients)

    def _optimise(self, remaining: float) -> bool:
        if remaining <= 0:  # any cover will do, however long it takes to find
            self._require_integers()
            self._highs.setOptionValue("mip_max_improving_sols", 1)
            remaining = math.inf
        # The simplex clock runs on from one call to the next, whereas branch and bound starts its own.
        self._highs.setOptionValue("time_limit", remaining + (self._highs.getRunTime() if self._relaxed else 0))
        return run_highs(self._highs)

    def _integral_solution(self) -> list[int] | None:
        if self._highs.getInfo().primal_solution_status != highspy.SolutionStatus.kSolutionStatusFeasible:
            return None
        values = np.array(self._highs.getSolution().col_value[: len(self._choices)])
        if self._relaxed and np.abs(values - values.round()).max() > _INTEGRAL_WITHIN:
            return None
        return [int(column) for column in np.flatnonzero(values > 0.5)]

    def _require_integers(self) -> None:
        if self._relaxed:
            self._relaxed = False
            self._program.require_integers(self._highs)
            self._highs.setOptionValue("presolve", "on")
            self._highs.clearSolver()


def _conversions(graph: Graph, chosen: Sequence[Choice], conversion_cost: ConversionCost) -> tuple[Conversion, ...]:
    if not any(choice.layouts for choice in chosen):
        return ()
    produced: dict[str, Hashable] = {}
    wanted: list[tuple[str, Hashable]] = []
    for choice in chosen:
        inputs, outputs = graph.boundary(members(choice.nodes))
        wanted += ((name, choice.layouts.get(name)) for name in inputs)
        produced.update((name, choice.layouts.get(name)) for name in outputs)
    conversions = []
    for name, target in dict.fromkeys([*wanted, *((name, None) for name in graph.outputs)]):
        if (source := produced.get(name)) != target:
            cost = conversion_cost(name, source, target)
            assert cost is not None, "the program has no flow for an impossible conversion"
            conversions.append(Conversion(name, source, target, cost))
    return tuple(conversions)


def _fewest_left_out(
    flow: Dataflow, choices: Sequence[Choice], conversion_cost: ConversionCost, deadline: float
) -> tuple[int, ...]:
    """Gives each node a placeholder, makes everything else free, and sees which placeholders a cover needs."""

    def free_if_possible(tensor: str, source: Hashable, target: Hashable) -> float | None:
        return None if conversion_cost(tensor, source, target) is None else 0.0

    placeholders = [Choice(1 << index, 1.0) for index in range(len(flow.graph.nodes))]
    free = [Choice(choice.nodes, 0.0, choice.layouts) for choice in choices]
    columns = _CoverSearch(flow, placeholders + free, free_if_possible, deadline).run()
    assert columns is not None, "the placeholders alone are a cover"
    return tuple(sorted(column for column in columns if column < len(placeholders)))
