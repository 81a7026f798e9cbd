"""What the planner lists for measuring, and which covers it offers, from costs that are given. Nothing is compiled."""

import pytest

from intarsia.jobs import Outcome
from intarsia.tuning.planner import Planner
from intarsia.tuning.records import Cost, Round
from tests.support.graphs import model_of, saved, weights
from tests.support.jobs import workload_of

LAYERS = """g (float[8,64] x) => (float[8,16] y) { a = MatMul(x, w1)  b = Relu(a)  c = MatMul(b, w2)  d = Relu(c)
    e = MatMul(d, w3)  y = Tanh(e) }"""
REPEATED, LAST = ("c", (0, 1)), ("c", (4, 5))  # the second layer has the first one's key


@pytest.fixture
def planner(tmp_path):
    model = model_of(LAYERS, w1=weights(64, 64), w2=weights(64, 64, seed=1), w3=weights(64, 16))
    return workload_of(saved(model, tmp_path), tmp_path, backends=["c", "onnxruntime"], threads=1).open(Planner)


def place(item):
    return item.backend, item.nodes


def costs_of(planner, given):
    """By backend and nodes: microseconds, or a failure."""
    found = {item.key: given[place(item)] for item in planner.catalog([]) if place(item) in given}
    return {key: Cost(cost) if isinstance(cost, Outcome) else Cost(Outcome.OK, cost) for key, cost in found.items()}


def listed(planner, kind, given):
    return list(map(place, planner.next_round(kind, [], costs_of(planner, given)).missing))


def covers(planner, given):
    found = planner.cheapest_covers([], costs_of(planner, given), {})
    return [[place(part) for part in cover.partitions] for cover in found]


def test_the_first_round_is_the_baseline_and_each_distinct_fusion_once(planner):
    baseline = ("onnxruntime", tuple(range(6)))
    assert listed(planner, Round.FIRST_COVERS, {}) == [baseline, REPEATED, LAST]
    assert listed(planner, Round.FIRST_COVERS, {REPEATED: 5}) == [baseline, LAST]


def test_rivals_go_by_the_time_of_all_of_a_keys_uses(planner):
    assert listed(planner, Round.RIVALS, {REPEATED: 4, LAST: 7}) == [("onnxruntime", (0, 1)), ("onnxruntime", (4, 5))]
    assert listed(planner, Round.RIVALS, {REPEATED: 3, LAST: 7}) == [("onnxruntime", (4, 5)), ("onnxruntime", (0, 1))]


def test_only_a_slow_fusion_is_tried_in_pieces(planner):
    rivals = listed(planner, Round.RIVALS, {REPEATED: 2, LAST: 500})
    assert [nodes for backend, nodes in rivals if backend == "c"] == [(4,), (5,)]


def test_a_failed_fusion_is_replaced_and_nothing_else_is_measured(planner):
    assert listed(planner, Round.GAPS, {REPEATED: 5, LAST: 5}) == []
    wanted = listed(planner, Round.GAPS, {REPEATED: 5, LAST: Outcome.WRONG})
    assert LAST not in wanted and {node for _, nodes in wanted for node in nodes} == {4, 5}


def test_a_runtimes_partition_is_only_in_the_second_cover(planner):
    first, second = covers(planner, {REPEATED: 50, LAST: 50, ("onnxruntime", (4, 5)): 1})
    assert (first[-1], second[-1], first[:-1]) == (LAST, ("onnxruntime", (4, 5)), second[:-1])


@pytest.mark.parametrize(
    ("piece_us", "last_partitions"), [(60, [LAST]), (45, [LAST, ("c", (5,))]), (10, [("c", (5,))])]
)
def test_the_first_cover_changes_only_for_a_clear_gain(planner, piece_us, last_partitions):
    found = covers(planner, {REPEATED: 50, LAST: 100, ("c", (4,)): piece_us, ("c", (5,)): piece_us})
    assert [cover[-1] for cover in found] == last_partitions


def test_touching_partitions_of_a_runtime_are_merged_and_measured(planner):
    costs = costs_of(planner, {REPEATED: 50, LAST: 1, ("onnxruntime", (0, 1)): 1})
    wanted = planner.next_round(Round.GAPS, [], costs)
    assert list(map(place, wanted.new_spans)) == list(map(place, wanted.missing)) == [("onnxruntime", (0, 1, 2, 3))]


@pytest.mark.parametrize(("baseline_us", "rivals"), [(5, [(4, 5), (0, 1)]), (500, [(4, 5)])])
def test_a_cover_that_already_leads_meets_runtimes_only_at_its_slowest(planner, monkeypatch, baseline_us, rivals):
    monkeypatch.setattr("intarsia.tuning.planner._CHALLENGED_WHEN_LEADING", 1)
    baseline = planner.next_round(Round.FIRST_COVERS, [], {}).missing[0]
    costs = costs_of(planner, {REPEATED: 3, LAST: 7}) | {baseline.key: Cost(Outcome.OK, baseline_us)}
    assert list(map(place, planner.next_round(Round.RIVALS, [], costs).missing)) == [
        ("onnxruntime", nodes) for nodes in rivals
    ]


@pytest.mark.parametrize(("rows", "backends"), [(100, {"c", "onnxruntime"}), (20_000, {"c"})])
def test_no_cover_gives_a_runtime_its_own_copy_of_a_large_table(tmp_path, rows, backends):
    model = model_of("g (int64[8] ids) => (float[8,64] y) { y = Gather(table, ids) }", table=weights(rows, 64))
    planner = workload_of(saved(model, tmp_path), tmp_path, backends=["c", "onnxruntime"], threads=1).open(Planner)
    found = covers(planner, {("c", (0,)): 50, ("onnxruntime", (0,)): 1})
    assert {backend for cover in found for backend, _ in cover} == backends
