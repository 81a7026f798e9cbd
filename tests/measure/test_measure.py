"""The error measure, the sample inputs and the timers."""

import itertools
import math

import numpy as np
import pytest

from intarsia.graph.session import evaluate
from intarsia.measure import values as reference
from intarsia.measure.compare import difference
from intarsia.measure.samples import first_sample, second_sample
from intarsia.measure.timing import race, time_kernels
from intarsia.tuning.records import Cost
from tests.store.samples import measurement
from tests.support.graphs import graph_of, imported, random_feeds, small_cnn, weights


@pytest.mark.parametrize(
    ("result", "expected", "error"),
    [
        ([1.0, 9.0], [1.0, 10.0], 0.1),
        ([np.nan, 1.0], [np.nan, 1.0], 0),
        ([0.0, 1.0], [np.nan, 1.0], math.inf),
        ([np.nan, 1.0], [0.0, 1.0], math.inf),
        ([-np.inf, 1.0], [np.inf, 1.0], math.inf),
        ([-np.inf, 1.0], [-3e38, 2.0], 0.5),
        ([2**53], [2**53 + 1], math.inf),
        ([[1.0]], [1.0], math.inf),
    ],
)
def test_difference(result, expected, error):
    assert difference(np.array(result), np.array(expected)).error == error


def test_samples_keep_indices_in_range_and_mask_some_tokens():
    text = """g (int64[2,30] ids, int64[2,30] attention_mask) => (float[60,4] y, int64[2,30] z) {
        flat = Reshape(ids, shape)  y = Gather(table, flat)  z = Neg(attention_mask) }"""
    graph = graph_of(text, shape=[-1], table=weights(7, 4))
    first = first_sample(graph, {})
    second = second_sample(graph, first, {})
    assert set(first["ids"].flat) == set(second["ids"].flat) == set(range(7))
    assert (first["ids"] != second["ids"]).any()
    assert (first["attention_mask"].sum(), second["attention_mask"].sum()) == (60, 40)


def test_a_graph_run_in_pieces_gives_the_same_values(monkeypatch):
    graph = imported(small_cnn())
    feeds = random_feeds(graph)
    monkeypatch.setattr(reference, "_CHUNK_BYTES", 1)
    pieces = dict(reference.trace(graph, feeds, {"p", "logits"}))
    assert pieces["p"].shape == (1, 32, 12, 12)
    np.testing.assert_array_equal(pieces["logits"], evaluate(graph, feeds)["logits"])


def test_clear_losers_are_dropped_early_and_outliers_do_not_count():
    spiky = itertools.cycle([10, 10, 500, 10])
    leader, loser = time_kernels([lambda: next(spiky), lambda: 20])
    assert (leader.median_us, loser.median_us, loser.samples) == (10, 20, 3)
    assert leader.samples >= 7


def test_a_race_does_not_keep_one_order():
    calls = []
    race([lambda name=name: calls.append(name) for name in "abc"])
    turns = [name for name, _ in itertools.groupby(calls)]
    assert len(set(itertools.pairwise(turns))) > 3


@pytest.mark.parametrize(("costs", "tile"), [((100, 100.3), 1), ((100.3, 100), 1), ((102, 100), 2)])
def test_a_near_tie_goes_to_the_same_schedule_whichever_was_faster(costs, tile):
    known = Cost.of([measurement(schedule=f'{{"tile":{n}}}', cost_us=cost) for n, cost in enumerate(costs, 1)])
    assert (known.cost_us, known.schedule) == (100, {"tile": tile})
