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
