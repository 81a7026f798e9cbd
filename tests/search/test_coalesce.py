import random

import pytest

from intarsia.rules import members
from intarsia.search import coalesce
from tests.rules.support import parse_graph, random_graph
from tests.search.oracle import assert_runs_in_order, crossing_edges, is_acyclic


@pytest.mark.parametrize("max_nodes", [3, 100])
def test_merging_stops_only_when_no_allowed_merge_is_left(max_nodes):
    for seed in range(150):
        rng = random.Random(seed)
        graph = random_graph(rng, 24, reach=rng.choice([3, 6, 12]))
        groups = rng.choices(["p", "p", "p", "q", "q", None], k=24)
        singles = rng.sample([(1 << index, group) for index, group in enumerate(groups)], 24)
        merged = coalesce(graph, singles, accept=lambda nodes, group: nodes.bit_count() <= max_nodes)

        sets = [nodes for nodes, _ in merged]
        assert_runs_in_order(graph, sets)
        for nodes, group in merged:
            assert {groups[index] for index in members(nodes)} == {group}
            assert nodes.bit_count() <= (1 if group is None else max_nodes)
        for a, b in crossing_edges(graph, sets):
            if (
                merged[a][1] is not None
                and merged[a][1] == merged[b][1]
                and (sets[a] | sets[b]).bit_count() <= max_nodes
            ):
                others = [nodes for nodes in sets if nodes not in (sets[a], sets[b])]
                assert not is_acyclic(graph, [sets[a] | sets[b], *others]), seed


def test_partitions_that_do_not_touch_stay_apart():
    graph = parse_graph("g (float[2] x) => (float[2] a, float[2] b) { a = Abs(x) b = Neg(x) }")
    assert coalesce(graph, [(1, "p"), (2, "p")]) == [(1, "p"), (2, "p")]


def test_a_path_through_an_unlisted_node_blocks_a_merge():
    graph = parse_graph("g (float[2] x) => (float[2] c) { a = Abs(x) b = Neg(a) c = Add(a, b) }")
    assert coalesce(graph, [(0b100, "p"), (0b001, "p")]) == [(0b001, "p"), (0b100, "p")]
