import random

import pytest

from intarsia.rules import enumerate_candidates, members, parse_spec
from intarsia.rules.dataflow import Dataflow
from tests.rules.support import edges_of, found_by, parse_graph, random_graph

GROW = {"rule": "grow", "through": ["Relu", "Add", "Concat"], "anchors": ["MatMul"], "feeders": ["Relu", "Neg"]}


def grow_directly(graph, max_nodes):
    """Adds one node at a time, looking over the whole graph for each."""
    edges, ops = edges_of(graph), [node.op for node in graph.nodes]
    readers = [{b for a, b in edges if a == index} for index in range(len(ops))]
    hidden = [index for index, node in enumerate(graph.nodes) if set(graph.outputs).isdisjoint(node.outputs)]

    def addable(taken):
        return [n for n in hidden if n not in taken and readers[n] <= taken and len(taken) < max_nodes]

    def anchor_in(taken):
        return {n for n in taken if ops[n] in GROW["anchors"]}

    def body_options(taken):
        allowed = GROW["through"] + ([] if anchor_in(taken) else GROW["anchors"])
        return [n for n in addable(taken) if ops[n] in allowed and not readers[n] & anchor_in(taken)]

    found = []
    for start in (n for n, op in enumerate(ops) if op in GROW["through"] + GROW["anchors"]):
        taken = {start}
        found.append(taken)
        while options := body_options(taken):
            found.append(taken := taken | {max(options)})
        plain, fed = anchor_in(taken), [anchor_in(taken)]
        while options := [n for n in addable(taken) if ops[n] in GROW["feeders"] and readers[n] <= fed[-1]]:
            fed.append(fed[-1] | {max(options)})
            found.append(taken := taken | fed[-1])
        for n in sorted(taken):
            if n in plain:
                plain = plain | readers[n] & taken
        found += [plain | prefix for prefix in fed if plain]
    return list(dict.fromkeys(tuple(sorted(nodes)) for nodes in found))


@pytest.mark.parametrize("max_nodes", [1, 4, 24])
def test_grow_follows_its_definition_and_gives_valid_single_exit_sets(max_nodes):
    spec = parse_spec({"name": "s", "rule": GROW | {"max_nodes": max_nodes}})
    for seed in range(100):
        graph = random_graph(random.Random(seed), 20, ops=("Relu", "Relu", "Add", "Neg", "MatMul"), reach=2 + seed % 2)
        flow, found = Dataflow(graph), enumerate_candidates(graph, spec)
        assert [tuple(members(each.nodes)) for each in found] == grow_directly(graph, max_nodes), seed
        for candidate in found:
            assert flow.subgraph(candidate.nodes).is_valid(max_exits=1)
            assert candidate.nodes.bit_count() <= max_nodes
            assert candidate.rule_name.count("MatMul") <= 1


def test_a_side_branch_does_not_hide_the_plain_fusion():
    graph = parse_graph("""g (float[2,2] x) => (float[2,2] sum) {
      [pre] pre = Neg(x) [mm] mm = MatMul(pre, x) [side] side = Relu(x) [sum] sum = Add(mm, side) }""")
    from_sum = ["sum", "side sum", "mm side sum", "pre mm side sum", "mm sum", "pre mm sum"]
    assert found_by(graph, GROW) == ["mm", "pre mm", "side", *from_sum]


def test_nodes_with_symbolic_shapes_are_left_out():
    graph = parse_graph("""g (float[N,2] x, float[2,2] y) => (float[N,2] open, float[2,2] fixed) {
      [open] open = Relu(x) [fixed] fixed = Relu(y) }""")
    assert found_by(graph, GROW) == ["fixed"]


def test_a_dense_concat_chain_gives_linearly_many_candidates():
    def count(blocks):
        steps = " ".join(
            f"r{i} = Relu(c{i}) m{i} = MatMul(r{i}, w) c{i + 1} = Concat<axis = 0>(c{i}, m{i})" for i in range(blocks)
        )
        text = f"g (float[1,2] c0, float[2,2] w) => (float[{2**blocks},2] c{blocks}) {{ {steps} }}"
        return len(found_by(parse_graph(text), GROW))

    assert count(30) - count(20) == count(20) - count(10) > 0
