"""Converting a graph to another precision."""

import json

import numpy as np
import pytest

from intarsia.frontend.importer import import_model
from intarsia.frontend.precision import own_precision, with_precision
from intarsia.graph.ir import BFLOAT16
from intarsia.graph.session import evaluate
from intarsia.measure.compare import worst_difference
from tests.support.graphs import HAZARDS, graph_of, imported, random_feeds, small_cnn, weights

HALVES = {"fp16": np.float16, "bf16": BFLOAT16}
LEAST = np.finfo(np.float32).min


def stepwise(graph, feeds):
    """Runs one node at a time and stores each result in its own type, as the least fused plan would."""
    values = dict(feeds)
    for index in range(len(graph.nodes)):
        for name, value in evaluate(graph.extract([index]), values).items():
            with np.errstate(over="ignore"):
                values[name] = value.astype(graph.types[name].dtype)
    return {name: values[name] for name in graph.outputs}


def result_types(graph):
    return {node.op: graph.types[node.outputs[0]].dtype for node in graph.nodes}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 3e-3), ("bf16", 3e-2)])
def test_only_the_boundary_keeps_its_type(precision, tolerance):
    graph = imported(small_cnn())
    converted, feeds = with_precision(graph, precision), random_feeds(graph)
    assert own_precision(converted) == precision and with_precision(converted, precision) is converted
    assert [node.name for node in converted.nodes[1:-1]] == [node.name for node in graph.nodes]
    assert {name for name in converted.producer if converted.types[name].dtype != HALVES[precision]} == {"logits"}
    assert {value.dtype for value in converted.constants.values()} == {np.dtype(HALVES[precision])}
    assert converted.constants.keys().isdisjoint(graph.constants)
    assert 1e-5 < worst_difference(stepwise(converted, feeds), evaluate(graph, feeds)).error < tolerance


def test_tf32_leaves_a_float32_model_alone_and_widens_a_half_one():
    graph = imported(small_cnn())
    assert with_precision(graph, "tf32") is graph
    half = graph_of("g (float16[4] x) => (float16[4] y) { a = Mul(x, x)  y = Sqrt(a) }")
    result = stepwise(with_precision(half, "tf32"), {"x": np.full(4, 300, np.float16)})["y"]
    assert result.dtype == np.float16 and (result == 300).all()  # its square is beyond float16


@pytest.mark.parametrize("precision", HALVES)
@pytest.mark.parametrize("least", [LEAST, -1e9, -1e4])
@pytest.mark.parametrize(
    ("declared", "body"),
    [
        ("float", "hide = Identity(mask)"),
        ("bool", "hide = Where(mask, zero, least)"),
        ("int64", "m = Cast<to=1>(mask)  n = Sub(one, m)  hide = Mul(n, least)"),
    ],
)
def test_a_row_that_is_masked_whole_is_as_in_the_model(precision, least, declared, body):
    graph = graph_of(
        f"g (float[2,3] x, {declared}[2,3] mask) => (float[2,3] y) "
        f"{{ {body}  p = MatMul(x, w)  s = Add(p, hide)  y = Softmax(s) }}",
        w=np.eye(3, dtype=np.float32),
        least=np.float32(least),
        zero=np.float32(0),
        one=np.float32(1),
    )
    seen = np.array([[1, 1, 0], [0, 0, 0]])
    mask = (1 - seen) * least if declared == "float" else seen
    feeds = {"x": np.array([[1, 2, 3], [-20, 24, 25]], np.float32), "mask": mask.astype(graph.types["mask"].dtype)}
    converted = with_precision(graph, precision)
    assert result_types(converted)["MatMul"] == HALVES[precision]
    np.testing.assert_allclose(stepwise(converted, feeds)["y"], evaluate(graph, feeds)["y"], atol=4e-3)


def test_an_epsilon_does_not_vanish():
    graph = graph_of(
        "g (float[4] x) => (float[4] y) { v = Add(x, e)  r = Sqrt(v)  y = Div(x, r) }", e=np.float32(1e-12)
    )
    assert (stepwise(with_precision(graph, "fp16"), {"x": np.zeros(4, np.float32)})["y"] == 0).all()


def test_angles_and_large_factors_keep_float32():
    graph = graph_of(
        """g (int64[3,1] place, float[3,4] x) => (float[3,4] y) {
            p = Cast<to=1>(place)  angle = MatMul(p, rates)  c = Cos(angle)
            h = Gemm(x, w)  r = Add(h, c)  y = Div(r, large) }""",
        rates=weights(1, 4),
        w=weights(4, 4),
        large=np.float32(1e6),
    )
    converted = with_precision(graph, "fp16")
    assert [op for op, dtype in result_types(converted).items() if dtype == np.float16] == ["Gemm", "Add"]
    feeds = {"place": np.array([[1], [4097], [70001]]), "x": weights(3, 4)}
    assert worst_difference(stepwise(converted, feeds), evaluate(graph, feeds)).error < 2e-3


@pytest.mark.parametrize("hazard", json.loads((HAZARDS / "cases.json").read_text()), ids=lambda hazard: hazard["name"])
def test_a_hazard_model_keeps_its_boundary_and_its_meaning(hazard):
    graph = import_model(HAZARDS / f"{hazard['name']}.onnx", hazard.get("dims", {}))
    arrays = np.load(HAZARDS / f"{hazard['name']}.npz")
    feeds = random_feeds(graph) | {key.removeprefix("in:"): arrays[key] for key in arrays if key.startswith("in:")}
    converted = with_precision(graph, "fp32" if own_precision(graph) == "fp16" else "fp16")
    assert all(converted.types[name] == graph.types[name] for name in graph.inputs + graph.outputs)
    assert len(converted.index_of) == len(converted.nodes)
    results = evaluate(converted, feeds)
    if not any(node.random for node in graph.nodes):
        assert worst_difference(results, evaluate(graph, feeds)).error < 2e-2
