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
