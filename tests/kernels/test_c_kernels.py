"""What is particular to generated C: its own maths, its tiles, its faults and its source."""

import math

import ml_dtypes
import numpy as np
import pytest

from intarsia.backends.registry import get_backend
from intarsia.errors import BadInputError, UnsupportedError
from intarsia.frontend.importer import import_model
from intarsia.layout.order import channels_last
from tests.support.graphs import HAZARDS, graph_of, random_feeds, weights
from tests.support.kernels import assert_matches_reference, cpu_target, run_region, whole_region

C = get_backend("c")


def apply(op, x, result="float", source="float", attributes=""):
    graph = graph_of(f"g ({source}[{x.size}] x) => ({result}[{x.size}] y) {{ y = {op} {attributes} (x) }}")
    return run_region(graph, {"x": x})["y"]


@pytest.mark.parametrize(
    ("op", "exact", "reach", "bound"),
    [("Exp", np.exp, 86, 3e-7), ("Tanh", np.tanh, 12, 5e-7), ("Erf", np.vectorize(math.erf), 6, 6e-7)],
)
def test_relative_error_of_vectorised_functions(op, exact, reach, bound):
    x = np.concatenate([np.linspace(-reach, reach, 200_000), np.geomspace(1e-30, 1, 1000)]).astype(np.float32)
    assert np.abs(apply(op, x) / exact(x.astype(np.float64)) - 1).max() < bound


def test_functions_at_the_edges():
    x = np.array([np.nan, np.inf, -np.inf, 88.7, 88.8, -200, 0], np.float32)
    np.testing.assert_allclose(apply("Exp", x), [np.nan, np.inf, 0, np.exp(np.float32(88.7)), np.inf, 0, 1], 1e-6)
    for op in ("Tanh", "Erf"):
        np.testing.assert_allclose(apply(op, x), [np.nan, 1, -1, 1, 1, -1, 0], 3e-7)


@pytest.mark.parametrize(("name", "code", "dtype"), [("float16", 10, np.float16), ("bfloat16", 16, ml_dtypes.bfloat16)])
def test_half_conversions_are_exact(name, code, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        np.testing.assert_array_equal(apply("Cast", every, source=name, attributes="<to=1>"), wide)
        halfway = wide[:-1] / 2 + wide[1:] / 2
        x = np.concatenate([wide, halfway, np.nextafter(halfway, np.inf), np.float32([65520, 1e30, 1e-30])])
        result = apply("Cast", x, result=name, attributes=f"<to={code}>")
        np.testing.assert_array_equal(result.astype(np.float32), x.astype(dtype).astype(np.float32))


def projection():
    text = """g (float[2,37,70] x, float[2,37,96] skip) => (float[2,3,32,37] y) {
        p = MatMul(x, w)  q = Add(p, b)  r = Gelu(q)  s = Add(r, skip)  t = Reshape(s, heads)
        y = Transpose <perm=[0,2,3,1]> (t) }"""
    return graph_of(text, w=weights(70, 96), b=weights(96), heads=[2, 37, 3, 32]), {}


def convolution():
    text = """g (float[1,21,17,19] x) => (float[1,83,17,19] y) {
        c = Conv <pads=[1,1,1,1]> (x, w, b)  n = BatchNormalization(c, b, b, b, v)  y = Relu(n) }"""
    graph = graph_of(text, w=weights(83, 21, 3, 3), b=weights(83), v=np.abs(weights(83)) + 1)
    return graph, dict.fromkeys("xy", channels_last(4))


def pool():
    text = """g (float[1,70,15,15] x) => (float[1,70,8,8] y) {
        y = MaxPool <kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]> (x) }"""
    return graph_of(text), dict.fromkeys("xy", channels_last(4))


def softmax():
    return graph_of("g (float[40,301] x, float[301] m) => (float[40,301] y) { s = Add(x, m)  y = Softmax(s) }"), {}


@pytest.mark.parametrize("case", [projection, convolution, pool, softmax])
def test_every_schedule_is_right(case):
    graph, layouts = case()
    schedules = C.schedules(graph, layouts, cpu_target()).schedules
    assert len({C.source(graph, layouts, schedule, cpu_target()) for schedule in schedules}) > 1
    for schedule in schedules:
        assert_matches_reference(graph, random_feeds(graph), layouts=layouts, schedule=schedule)


def test_an_epilogue_needs_no_stage_of_its_own():
    graph, _ = projection()
    kernel = C.compile(graph, {}, {}, cpu_target())
    assert (len(kernel.settings["stages"]), kernel.workspace_bytes) == (1, 0)


@pytest.mark.parametrize("index", [5, -6, 2**40, -(2**63)])
def test_an_index_out_of_range_names_its_tensor(index):
    graph = graph_of("g (int64[2] ids) => (float[2,3] y) { y = Gather(table, ids) }", table=weights(5, 3))
    with pytest.raises(BadInputError, match=r"tensor 'ids' holds an index outside \[-5, 4\]"):
        run_region(graph, {"ids": np.array([0, index])})


def test_a_division_by_zero_names_its_tensor():
    graph = graph_of("g (int32[2] a, int32[2] b) => (int32[2] y) { y = Div(a, b) }")
    with pytest.raises(BadInputError, match="tensor 'b' holds a 0"):
        run_region(graph, {"a": np.int32([3, 7]), "b": np.int32([1, 0])})


def test_source_holds_no_name_and_no_weight():
    graph = whole_region(import_model(HAZARDS / "awkward_tensor_names.onnx", {}))
    text = C.source(graph, {}, {}, cpu_target())
    assert text.isascii()
    assert not any(name in text for name in graph.types if len(name) > 5)
    twins = [graph_of("g (float[4] x) => (float[4] y) { y = Mul(x, w) }", w=np.float32([n])) for n in (2, 3)]
    assert len({C.source(twin, {}, {}, cpu_target()) for twin in twins}) == 1


def test_an_unknown_op_is_refused_by_name():
    graph = graph_of("g (float[4] x) => (float[4] y) { y = Atan(x) }")
    with pytest.raises(UnsupportedError, match="Atan"):
        C.layouts(graph, [{}], cpu_target())
