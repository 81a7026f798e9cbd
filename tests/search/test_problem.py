from dataclasses import asdict

import pytest

from intarsia.errors import BadInputError
from intarsia.search.problem import parse_problem, solve_problem
from tests.rules.support import each_case, parse_graph
from tests.search.oracle import assert_meets

GRAPH = parse_graph("g (float[2] x) => (float[2] y) { [relu] y = Relu(x) }")
GOOD = {"id": "a", "spec": "p", "nodes": ["relu"], "cost": 1}


@each_case("search")
def test_conformance(case):
    assert_meets(asdict(solve_problem(parse_graph(case["graph"]), parse_problem(case))), case["expect"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes": ["rleu"]}, r"candidates\[1\].nodes: unknown node 'rleu'; the nearest valid name is 'relu'"),
        ({"nodes": []}, r"candidates\[1\].nodes"),
        ({"id": "a"}, r"candidates\[1\].id: 'a' is used twice"),
        ({"cost": -1}, r"candidates\[1\].cost"),
        ({"cost": float("nan")}, r"candidates\[1\].cost"),
        ({"cost": "1"}, r"candidates\[1\].cost"),
        ({"costs": 1}, r"candidates\[1\].costs.*'cost'"),
    ],
)
def test_a_bad_candidate_is_refused_with_its_path(change, message):
    with pytest.raises(BadInputError, match=message):
        solve_problem(GRAPH, parse_problem({"candidates": [GOOD, GOOD | {"id": "b"} | change]}))


def test_a_misspelt_penalty_is_not_taken_for_a_note():
    with pytest.raises(BadInputError, match="nearest valid name is 'launch_penalty'"):
        parse_problem({"candidates": [GOOD], "launchPenalty": 5})


@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1, 1e12])
def test_the_cover_does_not_depend_on_the_unit_of_cost(unit):
    graph = parse_graph("g (float[2] x) => (float[2] b) { [a] a = Relu(x) [b] b = Neg(a) }")
    costs = {"ab": 2.01, "a": 1, "b": 1}
    candidates = [{"id": name, "spec": "p", "nodes": list(name), "cost": cost * unit} for name, cost in costs.items()]
    assert solve_problem(graph, parse_problem({"candidates": candidates})).cover == ["a", "b"]


CHAIN = parse_graph("g (float[250] x) => (float[250] c) { [a] a = Relu(x) [b] b = Neg(a) [c] c = Abs(b) }")
PLACES = [{"id": f"host:{name}", "spec": "host", "nodes": [name], "cost": 10} for name in "abc"]
PLACES += [{"id": f"npu:{name}", "spec": "npu", "nodes": [name], "cost": 1, "layout": "npu"} for name in "ac"]


def placed(candidates=PLACES, more=(), **price):
    moves = [{"source": source, "target": target, **price} for source, target in (("host", "npu"), ("npu", "host"))]
    problem = {"candidates": candidates, "conversions": [*moves, *more], "default_layout": "host"}
    return solve_problem(CHAIN, parse_problem(problem))


def test_a_cover_pays_for_each_transfer():
    cheap, costly = placed(cost=1, cost_per_byte=0.001), placed(cost=1, cost_per_byte=0.004)
    assert (cheap.total_cost, cheap.cover) == (20, ["host:b", "npu:a", "npu:c"])
    assert [(each.tensor, each.target, each.cost) for each in cheap.conversions] == [
        ("x", "npu", 2),
        ("a", "host", 2),
        ("b", "npu", 2),
        ("c", "host", 2),
    ]
    assert (costly.total_cost, costly.conversions) == (30, [])
    stuck = placed(more=[{"tensor": "c", "source": "npu", "target": "host", "cost": None}], cost=2)
    assert (stuck.total_cost, stuck.cover) == (25, ["host:b", "host:c", "npu:a"])


def test_coalescing_hides_no_conversion():
    mixed = [each | {"spec": "one"} for each in PLACES[:2]]
    mixed.append(PLACES[-1] | {"spec": "one", "layouts": {"c": "host"}})
    assert [each.nodes for each in placed(mixed, cost=1).coalesced] == [["a", "b"], ["c"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"candidates": [PLACES[0] | {"layouts": {"b": "npu"}}]}, r"layouts: 'b' is not .* it has 'x', 'a'"),
        ({"conversions": [{"source": "host", "target": "npu"}]}, "default_layout: .* 'host', 'npu'"),
        ({"conversions": [{"source": "default", "target": "npu", "tensor": "z"}]}, r"conversions\[0\].tensor"),
        ({"conversions": [{"source": "default", "target": "npu", "cost": n} for n in (1, 2)]}, "two costs"),
        ({"conversion": []}, "nearest valid name is 'conversions'"),
    ],
)
def test_bad_layouts_and_conversions_are_refused(change, message):
    with pytest.raises(BadInputError, match=message):
        solve_problem(CHAIN, parse_problem({"candidates": PLACES} | change))
