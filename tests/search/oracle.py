"""Slow, plain definitions to check the search against."""

import graphlib

import pytest

from intarsia.rules import members
from tests.rules.support import edges_of


def owners(partitions):
    return {index: position for position, nodes in enumerate(partitions) for index in members(nodes)}


def crossing_edges(graph, partitions):
    owner = owners(partitions)
    return {(owner[a], owner[b]) for a, b in edges_of(graph) if owner[a] != owner[b]}


def is_acyclic(graph, partitions):
    sorter = graphlib.TopologicalSorter()
    for before, after in crossing_edges(graph, partitions):
        sorter.add(after, before)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return False
    return True


def assert_runs_in_order(graph, partitions):
    assert sorted(index for nodes in partitions for index in members(nodes)) == list(range(len(graph.nodes)))
    assert all(before < after for before, after in crossing_edges(graph, partitions))


def needed_conversions(graph, chosen):
    owner = owners([choice.nodes for choice in chosen])
    uses = [(name, None) for name in graph.outputs]
    for index, node in enumerate(graph.nodes):
        outside = (name for name in node.reads if owner.get(graph.producer.get(name)) != owner[index])
        uses += [(name, chosen[owner[index]].layouts.get(name)) for name in outside]
    sources = {name: chosen[owner[index]].layouts.get(name) for name, index in graph.producer.items()}
    return {(name, sources.get(name), target) for name, target in uses if sources.get(name) != target}


def exact_covers(choices, uncovered):
    if not uncovered:
        yield []
    for choice in choices:
        if choice.nodes & uncovered & -uncovered and not choice.nodes & ~uncovered:
            yield from ([choice, *rest] for rest in exact_covers(choices, uncovered ^ choice.nodes))


def cheapest_by_brute_force(graph, choices, conversion_cost, allow_cycles=False):
    totals = []
    for chosen in exact_covers(choices, (1 << len(graph.nodes)) - 1):
        costs = [conversion_cost(*conversion) for conversion in needed_conversions(graph, chosen)]
        if None not in costs and (allow_cycles or is_acyclic(graph, [choice.nodes for choice in chosen])):
            totals.append(sum(costs) + sum(choice.cost for choice in chosen))
    return min(totals, default=None)


def assert_meets(solution, expect):
    """Compares the JSON form of a solution with a conformance case's `expect`."""
    assert solution["total_cost"] == pytest.approx(expect["total_cost"], abs=1e-6)
    assert solution["cover"] in (expect["covers"] or [[]])
    assert solution["uncovered"] == expect.get("uncovered", [])
    if "coalesced" in expect:
        assert solution["coalesced"] == expect["coalesced"]
