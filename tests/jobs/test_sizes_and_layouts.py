"""Plans for several sizes, and for inputs and outputs that are not row-major."""

import tracemalloc
import warnings

import numpy as np
import pytest

from intarsia import BadInputError, FallbackWarning, load_plan
from intarsia.graph.session import evaluate
from intarsia.jobs import JobOptions
from intarsia.jobs.explanation import Explanation
from intarsia.layout.order import laid_out
from intarsia.tuning.cost_store import MemoryStore
from tests.support.graphs import imported, model_of, saved, weights
from tests.support.jobs import tune_locally

WEIGHT = weights(256, 256)
# `steps` is folded from the shape, so it differs from size to size under one name.
SEQUENCE = """g (float[seq,256] x) => (float[seq,256] y) {
    shape = Shape(x)  length = Gather(shape, zero)  whole = Range(zero, length, one)
    column = Unsqueeze(whole, last)  steps = Cast <to=1> (column)
    p = MatMul(x, w)  y = Add(p, steps) }"""
IMAGE = """g (float[1,16,20,20] x) => (float[1,32,20,20] y) { c = Conv(x, w)  y = Relu(c) }"""


def sequence_model(folder):
    return saved(model_of(SEQUENCE, w=WEIGHT, zero=np.int64(0), one=np.int64(1), last=np.array([1])), folder)


def assert_sequence_is_right(plan, length):
    x = weights(length, 256)
    result = plan.run({"x": x})["y"]
    np.testing.assert_allclose(result, x @ WEIGHT + np.arange(length)[:, None], atol=1e-4)
    return result


def test_one_plan_serves_each_size_with_one_copy_of_the_weights_and_counts_the_rest(tmp_path):
    model, memory, options = sequence_model(tmp_path), MemoryStore(), {"dims": {"seq": [3, 40]}, "backends": ["c"]}
    np.savez(tmp_path / "x.npz", x=weights(7, 256))
    finish = tune_locally(model, tmp_path, memory, tmp_path / "x.npz", layouts={"y": "{0,1}"}, **options)
    assert [size.dims for size in finish.result.sizes] == [{"seq": 3}, {"seq": 40}]
    assert finish.result.latency_us == finish.result.sizes[0].latency_us
    explained = Explanation.model_validate_json(finish.explanation.read_bytes())
    assert [each.types["y"] for each in (explained, *explained.other_sizes)] == ["float32[3,256]", "float32[40,256]"]
    assert finish.plan.read_bytes().count(WEIGHT.tobytes()) == 1
    plan = load_plan(finish.plan)
    with warnings.catch_warnings(action="error"):
        for length in (40, 3):
            assert assert_sequence_is_right(plan, length).flags.f_contiguous
    with pytest.warns(FallbackWarning, match=r"tuned for \[3, 256\] and \[40, 256\]"):
        for length in (5, 5, 41):
            assert assert_sequence_is_right(plan, length).flags.f_contiguous
    assert plan.fallback_runs == {((5, 256),): 2, ((41, 256),): 1}

    again = tune_locally(model, tmp_path, memory, layouts={"y": "{0,1}"}, **options)
    assert (again.result.measured, again.result.raced) == (0, False)
    assert again.plan.read_bytes() == finish.plan.read_bytes()


def test_too_many_combinations_are_refused():
    with pytest.raises(ValueError, match="36 combinations"):
        JobOptions(dims={"a": list(range(6)), "b": list(range(6))})


@pytest.mark.parametrize(
    ("layouts", "backends"),
    [({"x": "{1,3,2,0}", "y": "{0,2,1,3}"}, ["c", "onnxruntime"]), ({"x": "auto", "y": "auto"}, ["c"])],
)
def test_arrays_cross_in_the_reported_order_without_a_copy(tmp_path, layouts, backends):
    model = model_of(IMAGE, w=weights(32, 16, 1, 1))
    finish = tune_locally(saved(model, tmp_path), tmp_path, layouts=layouts, backends=backends)
    reported = finish.result.layouts
    assert all(mode in ("auto", reported[name]) for name, mode in layouts.items()) and "auto" not in reported.values()
    plan, x = load_plan(finish.plan), weights(1, 16, 20, 20)
    assert {item.tensor: tuple(item.order) for item in finish.layouts if item.tensor in layouts} == plan.orders
    expected = evaluate(imported(model), {"x": x})["y"]
    for given in (x, laid_out(x, plan.orders["x"])):
        tracemalloc.start()
        y = plan.run({"x": given})["y"]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        np.testing.assert_allclose(y, expected, atol=1e-5)
        assert y.transpose(plan.orders["y"]).flags.c_contiguous
    assert peak < y.nbytes + x.nbytes / 2
    if "onnxruntime" in backends:
        assert any("must not be row-major" in note for note in finish.result.notes)


def test_a_given_order_is_kept_round_a_runtime(tmp_path):
    finish = tune_locally(
        sequence_model(tmp_path), tmp_path, dims={"seq": 4}, layouts={"x": "{0,1}"}, backends=["onnxruntime"]
    )
    assert [(item.tensor, item.source) for item in finish.result.conversions] == [("x", [1, 0])]
    assert_sequence_is_right(load_plan(finish.plan), 4)


@pytest.mark.parametrize(
    ("layouts", "message"),
    [
        ({"X": "auto"}, "unknown input or output 'X'; the nearest valid name is 'x'"),
        ({"x": "{0,1,2}"}, "'x': the layout .* lists 3 axes"),
        ({"x": "{1,0:T(8,128)}"}, "asks for tiles"),
    ],
)
def test_bad_layouts(tmp_path, layouts, message):
    with pytest.raises(BadInputError, match=message):
        tune_locally(sequence_model(tmp_path), tmp_path, dims={"seq": 4}, layouts=layouts)
