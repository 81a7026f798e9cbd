import itertools
import math
import random
import re
from collections import Counter
from functools import cache

import pytest

from intarsia.errors import BadInputError
from intarsia.jobs import Link
from intarsia.layout.constraints import LayoutConstraints, PlacementPin
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import PARTIAL, REPLICATED, Split
from intarsia.sharding import search
from intarsia.sharding.links import modelled_us
from intarsia.sharding.problem import PlacementProblem
from intarsia.sharding.search import STAGE_US, PlacementCosts, check_limit, choose, least_memory, memory_bytes
from intarsia.sharding.staging import StagedModel
from intarsia.tuning.catalog import estimate_us
from tests.sharding.models import COLUMN_THEN_ROW, transformer_block
from tests.support.graphs import graph_of, imported, weights

LINE = Mesh.of((4,))


def problem_of(graph, mesh=LINE, placed=None, **annotations):
    return PlacementProblem(graph, mesh, LayoutConstraints(mesh, **annotations), placed or {})


def modelled(mesh=LINE):
    link = Link(latency_us=5, gigabytes_per_second=10)
    return PlacementCosts(
        cache(lambda strategy: estimate_us(strategy.local, {}, {})), lambda e: modelled_us(e, mesh, link)
    )


def kinds(problem, choice):
    return Counter(problem.tensors[name].moves[move].kind for name, moves in choice.moves.items() for move in moves)


def memory(problem, choice):
    return memory_bytes(problem, choice.strategies, choice.homes)


@cache
def block(batch=1, tokens=8):
    return imported(transformer_block(batch, tokens, width=256))


def test_short_of_memory_it_does_no_worse_than_column_then_row():
    pinned, free = problem_of(block(), placed=COLUMN_THEN_ROW), problem_of(block())
    by_hand = choose(pinned, modelled(), None)
    assert kinds(pinned, by_hand) == {"all_reduce": 2}
    limit = memory(pinned, by_hand)
    assert limit < sum(value.nbytes for value in block().constants.values()) / 3
    found = choose(free, modelled(), limit)
    assert memory(free, found) <= limit
    assert found.cost_us <= by_hand.cost_us + 1e-6
    assert found.gap == 0


def test_a_large_batch_with_enough_memory_is_split_by_the_batch():
    problem = problem_of(block(batch=64, tokens=32))
    choice = choose(problem, modelled(), None)
    placements = StagedModel(problem, choice).program.placements
    assert not choice.moves
    assert {placements[name] for name in ["x", *problem.graph.producer]} == {"S[0]"}
    assert {placements[name] for name in problem.graph.constants if name in placements} == {"R"}


def test_an_impossible_limit_reports_the_least_that_fits():
    problem = problem_of(block())
    with pytest.raises(BadInputError, match="least that would fit") as caught:
        check_limit(problem, 1000)
    least = int(re.search(r"would fit is (\d+) bytes", str(caught.value))[1])
    check_limit(problem, least)
    assert memory(problem, choose(problem, modelled(), least)) == least
    assert choose(problem, modelled(), least - 1) is None


def test_a_search_that_runs_out_of_time_obeys_the_limit_and_bounds_its_loss(monkeypatch):
    mesh = Mesh.of((2, 2))
    problem, prices = problem_of(block(tokens=128), mesh), modelled(mesh)
    limit = least_memory(problem) * 3 // 2
    best = choose(problem, prices, limit)
    monkeypatch.setattr(search, "_TIME_LIMIT_SECONDS", 0)
    hurried = choose(problem, prices, limit)
    assert best.gap == 0 < hurried.gap and memory(problem, hurried) <= limit
    assert hurried.cost_us * (1 - hurried.gap) <= best.cost_us <= hurried.cost_us + 1e-6


def diamond():
    text = "g (float[4,8] x) => (float[4,8] y) { a = MatMul(x, w)  b = Softmax(a)  c = MatMul(b, w)  y = Add(a, c) }"
    return graph_of(text, w=weights(8, 8))


def exhaustive(problem, prices):
    """The cost and the memory of every choice of strategies, with the cheapest set of moves for each tensor."""
    graph = problem.graph

    @cache
    def moving(name, source, wanted):
        moves = problem.tensors[name].moves
        ways_in = [[None, *(move for move in moves if move.target == at)] for at in problem.tensors[name].placements]
        best = math.inf
        for tree in (list(filter(None, picked)) for picked in itertools.product(*ways_in)):
            reached = {source}
            for _ in tree:
                reached |= {move.target for move in tree if move.source in reached}
            if wanted <= reached:
                best = min(best, sum(prices.exchange(moves[move]) + STAGE_US for move in tree))
        return best

    for picked in itertools.product(*(range(len(options)) for options in problem.strategies)):
        chosen = [options[number] for options, number in zip(problem.strategies, picked, strict=True)]
        cost = sum(map(prices.compute, chosen))
        pairs = [
            p for node, s in zip(graph.nodes, chosen, strict=True) for p in zip(node.reads, s.operands, strict=True)
        ]
        for name, tensor in problem.tensors.items():
            sources = tensor.homes or chosen[graph.producer[name]].results
            cost += min(moving(name, source, frozenset(at for read, at in pairs if read == name)) for source in sources)
        yield cost, memory_bytes(problem, picked, {})


@pytest.mark.parametrize("seed", range(8))
def test_it_finds_what_an_exhaustive_search_finds(seed):
    problem, draw = problem_of(diamond(), Mesh.of((2,))), random.Random(seed)
    prices = PlacementCosts(cache(lambda _: draw.uniform(0, 300)), cache(lambda _: draw.uniform(0, 100)))
    everything = list(exhaustive(problem, prices))
    assert least_memory(problem) == min(nbytes for _, nbytes in everything)
    for limit in sorted({nbytes for _, nbytes in everything}):
        best = min(cost for cost, nbytes in everything if nbytes <= limit)
        assert choose(problem, prices, limit).cost_us == pytest.approx(best)


def test_an_open_pin_leaves_a_choice_and_a_hint_only_breaks_ties():
    graph, mesh = graph_of("g (float[4,8] x) => (float[4,8] y) { y = Relu(x) }"), Mesh.of((2,))
    flat = PlacementCosts(lambda _: 1, lambda _: 1)
    for hint in [(Split(0),), (Split(1),), (REPLICATED,)]:
        assert choose(problem_of(graph, mesh, hints={"y": hint}), flat, None).delivered == {"y": hint}
    pins = {"x": PlacementPin((frozenset({Split(1), PARTIAL}),))}
    choice = choose(problem_of(graph, mesh, pins=pins, hints={"y": (Split(0),)}), flat, None)
    assert choice.homes["x"] == choice.delivered["y"] == (Split(1),)


@pytest.mark.parametrize(
    ("mesh", "placed", "message"),
    [
        ("x=2", {"ww": "R"}, "unknown tensor 'ww'; the nearest valid name is 'w'"),
        ("x=2", {"w": "R, R"}, "tensor 'w'.*one entry for each mesh axis"),
        ("x=3", {"w": "S[0]"}, "tensor 'w'.*do not divide evenly"),
        ("x=2", {"a": "S[2]"}, "tensor 'a'.*rank 2 lacks"),
        ("x=2", {"a": "split"}, "tensor 'a'.*column"),
        ("2,2,2,2", {}, "past the limit"),
    ],
)
def test_a_bad_pin_or_mesh_is_named(mesh, placed, message):
    with pytest.raises(BadInputError, match=message):
        problem_of(diamond(), Mesh.parse(mesh), placed)
