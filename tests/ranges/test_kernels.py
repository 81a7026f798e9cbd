"""One compiled kernel matches the reference at every size in its ranges."""

import random

import numpy as np
import pytest

from intarsia.backends.registry import get_backend
from intarsia.graph.ort_session import OrtSession
from intarsia.layout.order import channels_last
from intarsia.measure.compare import worst_difference
from tests.ranges.models import OpenGraph, RangedKernel, imported, random_open_model
from tests.support.kernels import cpu_target, whole_region

ENDS = {"a": (1, 3), "b": (1, 41), "c": (1, 20)}


def assert_right_at_many_sizes(model, ends, choose, layouts=None, seed=0):
    graph = imported(model, {name: f"{low}..{high}" for name, (low, high) in ends.items()})
    region, target, chooser = whole_region(graph), cpu_target(), random.Random(seed)
    ends_of = region.inputs + region.outputs
    layouts = {name: layouts for name in ends_of if layouts and len(region.types[name].shape) == len(layouts)}
    schedules = choose(get_backend("c").schedules(region, layouts, target).schedules)
    assert schedules
    kernels = [RangedKernel(region, layouts, schedule, target) for schedule in schedules]
    reference, values = OrtSession(model.SerializeToString(), {}, 1, optimize=False), np.random.default_rng(seed)
    points = [{name: pair[end] for name, pair in ends.items()} for end in (0, 1)]
    points += [{name: chooser.randint(*pair) for name, pair in ends.items()} for _ in range(6)]
    for sizes in points:
        feeds = {
            each.name: values.standard_normal(
                [sizes.get(axis.dim_param, axis.dim_value) for axis in each.type.tensor_type.shape.dim], np.float32
            )
            for each in model.graph.input
        }
        expected = dict(zip(graph.outputs, reference.run(feeds), strict=True))
        for schedule, kernel in zip(schedules, kernels, strict=True):
            found = worst_difference(kernel.run(feeds, sizes), expected)
            assert found.error <= 1e-4, (found.detail, sizes, schedule)
    return kernels


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    chooser = random.Random(seed)
    order = chooser.choice([None, channels_last(4), channels_last(3)])
    assert_right_at_many_sizes(random_open_model(seed), ENDS, lambda space: [chooser.choice(space)], order, seed)


def test_attention_runs_in_strips_at_every_length():
    g = OpenGraph(0)
    query, key, value = (g.input(("a", 2, length, 16)) for length in "bcc")
    scores = g.add("MatMul", [query, g.add("Transpose", [key], perm=[0, 1, 3, 2])])
    weights = g.add("Softmax", [g.add("Add", [scores, g.input(("a", 1, "b", "c"))])])
    model = g.model(g.add("Transpose", [g.add("MatMul", [weights, value])], perm=[0, 2, 1, 3]))
    ends = {"a": (1, 3), "b": (1, 150), "c": (1, 100)}
    (kernel,) = assert_right_at_many_sizes(model, ends, lambda space: [s for s in space if s.get("strip")][:1])
    assert len(kernel.kernel.settings["stages"]) == 2  # packing the keys, and the strips


@pytest.mark.parametrize("strips", [False, True])
def test_winograd_takes_any_image(strips):
    g = OpenGraph(0)
    x = g.input(("a", 16, "b", "c"))
    model = g.model(g.add("Add", [g.add("Conv", [x, g.weight(16, 16, 3, 3, scale=0.1)], pads=[1] * 4), x]))

    def choose(space):
        return [s for s in space if s.get("winograd") and bool(s.get("strip")) == strips][:1]

    (kernel,) = assert_right_at_many_sizes(model, {**ENDS, "c": (1, 50)}, choose, channels_last(4))
    assert len(kernel.kernel.settings["stages"]) == (2 if strips else 4)


@pytest.mark.parametrize("op", ["MaxPool", "Conv"])
def test_stencils_take_any_width(op):
    g = OpenGraph(0)
    operands = [g.input(("a", 20, "c", "b")), *[g.weight(20, 1, 3, 3)] * (op == "Conv")]
    options = {"group": 20} if op == "Conv" else {"strides": [2, 2], "ceil_mode": 1}
    model = g.model(g.add(op, operands, kernel_shape=[3, 3], pads=[1] * 4, **options))
    assert_right_at_many_sizes(model, ENDS, lambda space: [s for s in space if s.get("span")][:1], channels_last(4))


def test_a_weights_product_has_a_tile_for_every_count_of_rows():
    g = OpenGraph(0)
    model = g.model(g.add("Gelu", [g.add("MatMul", [g.input(("a", "b", 100)), g.weight(100, 150, scale=0.1)])]))
    assert_right_at_many_sizes(model, {"a": (1, 2), "b": (1, 16)}, lambda space: space[:2])


def test_a_product_of_no_depth_gives_zeros():
    g = OpenGraph(0)
    model = g.model(g.add("MatMul", [g.input((2, 7, "b")), g.input((2, "b", 16))]))
    assert_right_at_many_sizes(model, {"b": (0, 9)}, lambda space: space[:1])


def test_a_product_may_be_empty_at_the_typical_size():
    g = OpenGraph(0)
    rest = g.add("Slice", [g.input(("b", 100)), *(g.constant([n]) for n in (8, 99, 0))])
    rows = g.add("MatMul", [rest, g.weight(100, 100, scale=0.1)])
    model = g.model(g.add("MatMul", [rows, g.add("Transpose", [rows])]))
    assert_right_at_many_sizes(model, {"b": (1, 20)}, lambda space: space[:1])


def test_rows_whose_least_count_is_not_known_have_every_tile():
    g = OpenGraph(0)
    x = g.input(("b", "c", 16))
    halves = g.sizes(*(g.add("Div", [g.size(x, axis), g.constant([2])]) for axis in (0, 1)))
    corner = g.add("Softmax", [g.add("Slice", [x, halves, g.constant([99, 99]), g.constant([0, 1])])])
    model = g.model(g.add("MatMul", [corner, g.weight(16, 16)]))
    assert_right_at_many_sizes(model, {"b": (1, 40), "c": (1, 40)}, lambda space: space[-1:])
