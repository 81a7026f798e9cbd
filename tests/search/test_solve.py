import itertools
import math
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import highspy
import pytest

from intarsia.rules import bits_of, members
from intarsia.rules.dataflow import Dataflow
from intarsia.search import Choice, Conversion, Cover, NoCover, solve
from tests.rules.support import parse_graph, random_graph
from tests.search.oracle import assert_runs_in_order, cheapest_by_brute_force, needed_conversions

LAYOUTS = (None, "last", "blocked")
FORK = parse_graph("g (float[2] x) => (float[2] b, float[2] c) { a = Abs(x) b = Neg(a) c = Relu(a) }")


def random_problem(seed, size=6, groups=14):
    """Node sets are arbitrary, so many have several exits and some are not convex."""
    rng = random.Random(seed)
    graph = random_graph(rng, size)
    sets = [[index] for index in range(size) if rng.random() < 0.9]
    sets += [rng.sample(range(size), rng.choice([2, 2, 3, 4])) for _ in range(groups)]
    choices = []
    for indices in sets:
        boundary = sum(graph.boundary(indices), ())
        for _ in range(rng.choice([1, 2])):
            layouts = {name: rng.choice(LAYOUTS) for name in boundary if rng.random() < 0.6}
            choices.append(Choice(bits_of(indices), rng.uniform(2, 6) * len(indices) ** 0.5, layouts))
    prices = {
        (name, *pair): None if rng.random() < 0.2 else rng.choice([0, 0.5, 1, 4])
        for name in graph.types
        for pair in itertools.permutations(LAYOUTS, 2)
    }
    return graph, choices, lambda *conversion: prices[conversion]


def check_cover(graph, choices, price, cover):
    chosen = [choices[index] for index in cover.chosen]
    assert_runs_in_order(graph, [choice.nodes for choice in chosen])
    needed = needed_conversions(graph, chosen)
    assert sorted(cover.conversions, key=str) == sorted((Conversion(*each, price(*each)) for each in needed), key=str)
    assert cover.total_cost == pytest.approx(sum(each.cost for each in [*chosen, *cover.conversions]))


def test_solve_equals_brute_force():
    infeasible = converted = 0
    for seed in range(240):
        graph, choices, price = random_problem(seed)
        expected, cover = cheapest_by_brute_force(graph, choices, price), solve(graph, choices, price)
        if expected is None:
            assert isinstance(cover, NoCover) and cover.uncovered, seed
            infeasible += 1
        else:
            assert (cover.total_cost, cover.gap) == (pytest.approx(expected), 0), seed
            check_cover(graph, choices, price, cover)
            converted += bool(cover.conversions)
    assert infeasible > 5 and converted > 100


def test_solve_equals_brute_force_where_convex_choices_form_cycles():
    tempted = 0
    for seed in range(80):
        rng = random.Random(seed)
        graph = random_graph(rng, 8, reach=8)
        flow = Dataflow(graph)
        sets = [bits_of(rng.sample(range(8), rng.choice([2, 2, 3]))) for _ in range(30)]
        choices = [Choice(1 << index, 3) for index in range(8)]
        choices += [Choice(nodes, rng.uniform(1, 4)) for nodes in sets if flow.is_convex(nodes)]
        expected, cover = cheapest_by_brute_force(graph, choices, None), solve(graph, choices)
        assert cover.total_cost == pytest.approx(expected), seed
        check_cover(graph, choices, None, cover)
        tempted += cheapest_by_brute_force(graph, choices, None, allow_cycles=True) < expected - 1e-9
    assert tempted > 12


def test_readers_share_one_conversion():
    choices = [Choice(0b001, 1), Choice(0b010, 3), Choice(0b100, 3)]
    choices += [Choice(0b010, 1, {"a": "last"}), Choice(0b100, 1, {"a": "last"})]
    assert solve(FORK, choices, lambda *_: 3) == Cover((0, 3, 4), (Conversion("a", None, "last", 3),), 6, 0)


def test_the_earliest_of_equal_choices_wins():
    choices = [Choice(0b111, 5), Choice(0b111, 4, {"x": None}), Choice(0b111, 4)]
    assert solve(FORK, choices).chosen == (1,)


def test_the_order_follows_node_order_and_not_the_list_of_choices():
    assert solve(FORK, [Choice(0b100, 1), Choice(0b010, 1), Choice(0b001, 1)]).chosen == (2, 1, 0)


def test_a_node_whose_layout_cannot_be_had_is_named():
    assert solve(FORK, [Choice(0b001, 1), Choice(0b010, 1, {"a": "last"}), Choice(0b100, 1)]) == NoCover((1,))


def test_overlaps_that_leave_no_cover_name_the_fewest_nodes():
    assert solve(FORK, [Choice(0b011, 1), Choice(0b101, 1)]) in (NoCover((1,)), NoCover((2,)))


def test_a_graph_without_nodes_has_the_empty_cover():
    assert solve(parse_graph("g (float[2] x) => (float[2] x) { }"), []) == Cover((), (), 0, 0)


@pytest.mark.parametrize(
    "choice", [Choice(1, math.inf), Choice(1, math.nan), Choice(1, -1), Choice(0, 1), Choice(8, 1)]
)
def test_a_malformed_choice_is_an_error(choice):
    with pytest.raises(ValueError, match="choice 1"):
        solve(FORK, [Choice(0b111, 1), choice])


def test_with_no_time_the_cover_runs_and_its_gap_is_honest():
    inexact = 0
    for seed in range(60):
        graph, choices, price = random_problem(seed)
        if seed % 2:
            choices += [Choice(1 << index, 9) for index in range(len(graph.nodes))]
        best, rushed = solve(graph, choices, price), solve(graph, choices, price, time_limit=0)
        assert type(rushed) is type(best), seed
        if isinstance(best, Cover):
            check_cover(graph, choices, price, rushed)
            assert rushed.total_cost * (1 - rushed.gap) <= best.total_cost + 1e-9, seed
            inexact += rushed.total_cost > best.total_cost + 1e-9
    assert inexact > 10


def tied_covers():
    for seed in range(8):
        graph, choices, _ = random_problem(seed, size=10, groups=30)
        tied = [Choice(choice.nodes, len(members(choice.nodes)), choice.layouts) for choice in choices]
        yield solve(graph, tied, lambda *_: 0)


def test_ties_break_the_same_way_in_another_process():
    script = "from tests.search.test_solve import tied_covers; print(list(tied_covers()))"
    other = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert other.decode().strip() == str(list(tied_covers()))


def test_the_caller_may_use_highs_with_other_thread_counts_before_and_after():
    def own_use():
        highs = highspy.Highs()
        highs.silent()
        highs.setOptionValue("threads", 3)
        highs.addVariable(lb=1, obj=2)
        highs.run()
        return highs.getObjectiveValue()

    def search():
        return solve(FORK, [Choice(0b111, 5)]).total_cost

    for steps, expected in (([own_use, search], [2, 5]), ([search, own_use], [5, 2])):
        with ThreadPoolExecutor(1) as unused_thread:
            assert [unused_thread.submit(step).result() for step in steps] == expected
