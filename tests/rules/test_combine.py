"""Checks the indexed `combine` against a direct reading of its definition, order and names included."""

import itertools
import random

import pytest

from intarsia.rules import EnumerationLimitError, enumerate_candidates, members, parse_spec
from tests.rules.support import edges_of, parse_graph, random_graph

RANKS = {"Relu": 0, "Add": 1, "Concat": 2, "ReduceSum": 3, "Conv": 4}
FUSE = [["out_fusable", "broadcast"], ["broadcast", "reduce"], ["injective", "injective"]]
FUSE_RANKS = [(4, 1), (1, 3), (2, 2)]


def combine_directly(graph, max_depth, exhaustive):
    edges = edges_of(graph)

    def reaches(node, targets):
        return any(b in targets or reaches(b, targets) for a, b in edges if a == node)

    def depth(nodes):
        def ending_at(node):
            return 1 + max((ending_at(a) for a, b in edges if b == node and a in nodes), default=0)

        return max(map(ending_at, nodes))

    def kind(nodes):
        return max(RANKS[graph.nodes[index].op] for index in nodes)

    def detours(start, end):
        return any(reaches(b, end) for a, b in edges if a in start and b not in start | end)

    def simple(lead, listed):
        for other in listed:
            if (
                not lead & other
                and any(a in lead and b in other for a, b in edges)
                and any(kind(lead) <= up and kind(other) <= down for up, down in FUSE_RANKS)
                and depth(lead) + depth(other) <= max_depth
                and not (detours(lead, other) or detours(other, lead))
            ):
                yield lead, other

    def tuple_arg(lead, listed):
        for node in (graph.nodes[index] for index in sorted(lead) if kind(lead) <= 2):
            producers = dict.fromkeys(graph.producer.get(name) for name in node.inputs)
            if node.op == "Concat" and None not in producers and lead.isdisjoint(producers):
                options = [[other for other in listed if index in other and kind(other) <= 2] for index in producers]
                for parts in itertools.product([lead], *options):
                    if sum(map(len, parts)) == len(frozenset().union(*parts)):
                        yield parts

    names = {frozenset([index]): node.op for index, node in enumerate(graph.nodes)}
    leads = list(names)
    while leads:
        listed = list(names)
        for combiner, lead in itertools.product((simple, tuple_arg), listed if exhaustive else leads):
            for parts in combiner(lead, listed):
                names.setdefault(frozenset().union(*parts), "+".join(names[part] for part in parts))
        leads = list(names)[len(listed) :]
    return [(sorted(nodes), f"s.{name}") for nodes, name in names.items()]


def combine_spec(**fields):
    combiners = [{"combiner": "all_simple", "pairs": FUSE}, {"combiner": "tuple_arg"}]
    rule = {"rule": "combine", "sub": {"rule": "by_kind"}, "combiners": combiners, **fields}
    return parse_spec({"name": "s", "rule": rule})


@pytest.mark.parametrize("exhaustive", [False, True])
def test_combine_follows_its_definition(exhaustive):
    for seed in range(60):
        graph = random_graph(random.Random(seed), 8, ops=("Relu", "Relu", "Add", "Concat", "Concat", "Conv"))
        found = enumerate_candidates(graph, combine_spec(max_depth=5, exhaustive=exhaustive))
        assert [(members(each.nodes), each.rule_name) for each in found] == combine_directly(graph, 5, exhaustive), seed


def fan(width, join):
    arms = " ".join(f"a{arm} = Relu(top) b{arm} = Neg(a{arm})" for arm in range(width))
    ends = ", ".join(f"b{arm}" for arm in range(width))
    return parse_graph(f"g (float[2] x) => (float[N] y) {{ top = Abs(x) {arms} y = {join}({ends}) }}")


@pytest.mark.parametrize("join", ["Sum", "Concat<axis = 0>"])
def test_an_explosion_hits_the_limit_and_names_the_rule(join):
    with pytest.raises(EnumerationLimitError, match=r"combine rule 'greedy' at rule passes the limit of [\d,]+ "):
        enumerate_candidates(fan(40, join), combine_spec(name="greedy", exhaustive=True))


def test_endless_backtracking_hits_the_limit():
    steps = " ".join(f"t{index + 1} = Add(t{index}, t{index})" for index in range(40))
    graph = parse_graph(f"g (float[2] t0) => (float[2] t40) {{ {steps} }}")
    rule = {"rule": "pattern", "pattern": "Add?(" * 40 + "Relu(_)" + ", _)" * 40}
    with pytest.raises(EnumerationLimitError, match="pattern rule at rule passes the limit of 20,000 steps"):
        enumerate_candidates(graph, parse_spec({"name": "s", "rule": rule}), limit=1000)
