"""One generated kernel, with one grid, matches the reference at every size in its ranges."""

import random

import numpy as np
import pytest

from intarsia.backends.cuda.cupy import CupyBackend
from intarsia.graph.ort_session import OrtSession
from intarsia.kernels.cuda.schedule import CudaSchedule
from intarsia.layout.order import channels_last
from intarsia.tuning.sources import write_kernel_sources
from tests.cuda.emulated import Variant, emulate
from tests.cuda.support import TARGET, assert_matches, whole
from tests.ranges.models import OpenGraph, decoder, imported, random_open_model
from tests.support.graphs import saved

ENDS = {"a": (1, 3), "b": (1, 41), "c": (1, 20)}
SEEDS = range(4)


def one_op(op, shape, *constants, **attributes):
    g = OpenGraph(0)
    return g.model(g.add(op, [g.input(shape), *map(g.constant, constants)], **attributes))


def appended():
    g = OpenGraph(0)
    return g.model(
        g.add("Softmax", [g.add("Concat", [g.input(("b", 8)), g.input(("a", 8))], name="all", axis=0)], axis=0), "all"
    )


def mixed_values():
    g = OpenGraph(0)
    return g.model(g.add("MatMul", [g.input((2, "a", "b")), g.input((2, "b", 8))]))


LONG = {"a": (1, 9), "b": (1, 700)}
TEMPLATES = [
    (one_op("Softmax", ("a", "b")), LONG, [{"reduction": kind, "block": 64} for kind in ("thread", "warp", "block")]),
    (one_op("Softmax", ("b", "a")), LONG, [{"block": 32}]),  # teams smaller than a warp
    (one_op("Softmax", ("b", 96)), {"b": (1, 70)}, [{"reduction": "block", "vector": 1}]),
    (one_op("Transpose", ("a", "b")), {"a": (1, 90), "b": (1, 200)}, [{"tiled": True}]),
    (one_op("ReduceSum", ("a", "b"), [1]), {"a": (1, 2), "b": (2000, 9000)}, [{"parts": 16}]),
    (one_op("ReduceSum", ("a", "b"), [1]), {"a": (1, 3), "b": (0, 40)}, [{}]),
    (mixed_values(), {"a": (1, 2), "b": (1, 300)}, [{"parts": 16}]),
    (appended(), {"a": (1, 3), "b": (0, 40)}, [{"early": True}]),
]


def variants_of(model, ends, choose, order=None, seed=0):
    """Each with the outputs that it must give, at both ends of the ranges and in between."""
    region = whole(imported(model, {name: f"{low}..{high}" for name, (low, high) in ends.items()}))
    boundary = region.inputs + region.outputs
    layouts = {name: order for name in boundary if order and len(region.types[name].shape) == len(order)}
    reference, chooser = OrtSession(model.SerializeToString(), {}, 1, optimize=False), random.Random(seed)
    points = [{name: pair[end] for name, pair in ends.items()} for end in (0, 1)]
    points += [{name: chooser.randint(*pair) for name, pair in ends.items()} for _ in range(2)]
    schedules, values = choose(region, layouts), np.random.default_rng(seed)
    for sizes in points:
        feeds = {
            each.name: values.standard_normal(
                [sizes.get(axis.dim_param, axis.dim_value) for axis in each.type.tensor_type.shape.dim], np.float32
            )
            for each in model.graph.input
        }
        expected = dict(zip((each.name for each in model.graph.output), reference.run(feeds), strict=True))
        point = {symbol: sizes[symbol.label] for symbol in region.symbols}
        for schedule in schedules:
            yield Variant(region, layouts, CudaSchedule(**schedule), feeds, point), expected


def check(pairs):
    expected = {id(variant): outputs for variant, outputs in pairs}
    for variant, outputs, fault in emulate([variant for variant, _ in pairs], ("sm_80", "sm_90")):
        assert fault is None
        assert_matches(outputs, expected[id(variant)], f"{variant.point} {variant.schedule}", 1e-4)


@pytest.fixture(autouse=True)
def small_grids(monkeypatch):
    """So that the largest sizes take several steps of the grid."""
    monkeypatch.setattr("intarsia.kernels.cuda.kernel._LEAST_RANGED_GRID", 1)


def test_each_kind_of_kernel():
    check([pair for model, ends, space in TEMPLATES for pair in variants_of(model, ends, lambda *_, s=space: s)])


def test_a_product_over_a_cache_is_offered_in_parts():
    region = whole(imported(mixed_values(), {"a": 1, "b": "1..300"}))
    assert {schedule["parts"] for schedule in CupyBackend().schedules(region, {}, TARGET).schedules} == {1, 16}


def test_random_graphs():
    pairs = []
    for seed in SEEDS:
        chooser = random.Random(seed)

        def choose(region, layouts, chooser=chooser):
            return [chooser.choice(CupyBackend().schedules(region, layouts, TARGET).schedules)]

        order = chooser.choice([None, channels_last(4), channels_last(3)])
        pairs += variants_of(random_open_model(seed), ENDS, choose, order, seed)
    check(pairs)


def test_a_ranged_models_kernels_are_written_with_no_device(tmp_path):
    dims = {"batch": 1, "seq": "1..8", "past": "0..20", "total": "past+seq"}
    listing = write_kernel_sources(saved(decoder(), tmp_path), "cuda", dims, tmp_path / "out")
    assert not listing.unsupported
    assert all("long long* sizes" in (tmp_path / "out" / kernel.file).read_text() for kernel in listing.kernels)
