"""The check finds errors beside large values, and does not take rounding for one."""

import numpy as np
import pytest

from intarsia.graph.session import evaluate
from intarsia.measure.compare import DEFAULT_TOLERANCES, difference
from tests.support.graphs import graph_of

SHAPES = [(40,), (1, 1000), (3, 50), (2, 12, 9, 9)]


def masked_logits(random):
    values = random.standard_normal(SHAPES[random.integers(len(SHAPES))]) * 3
    large = random.random(values.shape) < random.choice([0.02, 0.5, 0.9])
    large.flat[:2] = True, False
    return np.where(large, random.choice([-1e4, -1e9, -1e20, -3.4e38, -np.inf]) + values, values), ~large


def one_outlier(random):
    values = random.standard_normal(SHAPES[random.integers(len(SHAPES))])
    values.flat[random.integers(values.size)] = 10.0 ** random.integers(4, 12)
    return values, np.abs(values) < 100


def detections(random):
    """Four coordinates and some scores for each box, along either axis."""
    boxes, classes = random.choice([10, 300]), random.choice([1, 80])
    values = np.concatenate([random.uniform(0, 640, (1, boxes, 4)), random.uniform(0, 1, (1, boxes, classes))], -1)
    small = np.broadcast_to(np.arange(4 + classes) >= 4, values.shape)
    return (values, small) if random.random() < 0.5 else (values.swapaxes(1, 2), small.swapaxes(1, 2))


@pytest.mark.parametrize("draw", [masked_logits, one_outlier, detections])
def test_errors_planted_beside_large_values_are_found(draw):
    for seed in range(100):
        random = np.random.default_rng(seed)
        values, small = draw(random)
        expected = values.astype(np.float32)
        rounded = expected * (1 + random.uniform(-1e-6, 1e-6, expected.shape)).astype(np.float32)
        assert difference(rounded, expected).error < 2e-6, seed
        one_wrong = rounded.copy()
        one_wrong[tuple(random.choice(np.argwhere(small)))] += 0.01
        assert difference(one_wrong, expected).error > DEFAULT_TOLERANCES["fp32"], seed
        for filler in (0, 777):
            assert difference(np.where(small, filler, rounded), expected).error > DEFAULT_TOLERANCES["bf16"], seed


def test_the_zeros_of_a_mask_are_checked():
    mask = np.triu(np.full((6, 6), -1e9, np.float32), 1)
    assert difference(mask + np.eye(6, dtype=np.float32), mask).error == 1


@pytest.mark.parametrize(
    "finish", [lambda y: y, lambda y: np.maximum(y, 0), lambda y: np.maximum(y - 2.5 * y.std(), 0)]
)
def test_sums_that_cancel_are_not_taken_for_errors(finish):
    for seed in range(200):
        random = np.random.default_rng(seed)
        rows, columns = random.choice([1, 2, 8, 50]), random.choice([10, 300])
        x = random.standard_normal((rows, 256), np.float32) * np.float32(10.0 ** random.integers(-6, 12))
        w = random.standard_normal((256, columns), np.float32)
        exact = finish(x.astype(np.float64) @ w).astype(np.float32)
        assert difference(finish(x @ w), exact).error < DEFAULT_TOLERANCES["fp32"] / 3, seed


def test_the_references_noise_in_a_sigmoids_tail_is_not_an_error():
    x = np.linspace(-20, -9, 500, dtype=np.float32)
    expected = evaluate(graph_of("g (float[500] x) => (float[500] y) { y = Sigmoid(x) }"), {"x": x})["y"]
    exact = 1 / (1 + np.exp(-x))
    assert difference(exact, expected).error < DEFAULT_TOLERANCES["fp32"] < difference(exact * 1.02, expected).error
    assert difference(exact * 1e-6 * 1.02, exact * 1e-6).error > 0.01  # other small values have no such excuse


def test_an_empty_result_is_not_an_error_of_zero():
    assert not difference(np.zeros((0, 3)), np.zeros((0, 3))).compared
    assert difference([np.zeros(0), np.ones(2)], [np.zeros(0), np.ones(2)]).compared
