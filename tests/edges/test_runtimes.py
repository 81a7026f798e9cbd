"""Other runtimes behave as the reference does on edge values, in all that they may run."""

from dataclasses import replace

import numpy as np
import pytest

from intarsia.backends.openvino_ops import ADMITTED, drops_nan, require_admitted, types_of
from intarsia.errors import UnsuitedInputError, UnsupportedError
from intarsia.graph.session import evaluate
from intarsia.runtime.openvino import LARGEST_ORDINARY
from tests.edges.suites import SUITES, suite
from tests.support.graphs import graph_of
from tests.support.kernels import run_region

NEWER_THAN_OPSET_18 = {"Gelu", "GroupNormalization", "RMSNormalization", "IsInf", "IsNaN"}


def formulas_of(name):
    """Each alone, since a runtime would share their common steps, and then not fuse them."""
    return [suite(name).only([output]) for output in suite(name).formulas]


def keeping(case, is_kept):
    return replace(case, feeds={name: np.where(is_kept(x), x, np.ones_like(x)) for name, x in case.feeds.items()})


@pytest.mark.parametrize("name", SUITES)
def test_optimised_onnx_runtime(name):
    errors = []
    for case in formulas_of(name):
        ops = {node.op for node in case.graph.nodes}
        if "MaxPool" in ops:  # optimised or not, it keeps or drops a NaN by its place in the window
            case = keeping(case, lambda x: ~np.isnan(x))
        # Many of its fusions match only the older opsets.
        for opset in (23,) if ops & NEWER_THAN_OPSET_18 else (18, 23):
            graph = replace(case.graph, opsets={"": opset})
            errors += case.errors(run_region(graph, case.feeds, backend="onnxruntime"))
    assert not errors


UNSIGNED, SIGNED = np.full((4, 32), 255, np.uint8), np.full((32, 8), 127, np.int8)
SUM = 32 * 255 * 127


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y = MatMulInteger(x, w)", SUM),
        ("y = MatMulInteger(x, given)", SUM),
        ("y = QLinearMatMul(x, one, u0, w, one, s0, coarse, u0)", round(SUM / 5000)),
        ("y = com.microsoft.QGemm(x, one, u0, w, one, s0)", SUM),
        ("y = com.microsoft.MatMulIntegerToFloat(x, w, one, one)", SUM),
        ("f = Cast<to=1>(x)  y = com.microsoft.DynamicQuantizeMatMul(f, w, one)", SUM),
    ],
)
def test_sums_of_bytes_never_saturate(text, expected, opset):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    scalars = {"one": np.float32(1), "coarse": np.float32(5000), "u0": np.uint8(0), "s0": np.int8(0)}
    graph = graph_of(f"{header} g (uint8[4,32] x, int8[32,8] given) => (y) {{ {text} }}", w=SIGNED, **scalars)
    feeds = {"x": UNSIGNED, "given": SIGNED}
    runs = (run_region(graph, feeds, schedule={"optimize": each}, backend="onnxruntime") for each in (True, False))
    assert [np.unique(results["y"]).tolist() for results in (evaluate(graph, feeds), *runs)] == [[expected]] * 3


def is_admitted(case):
    try:
        require_admitted(case.graph)
    except UnsupportedError:
        return False
    return True


def test_openvino_is_right_on_all_that_it_is_admitted_for():
    errors, tested = [], {}
    for case in filter(is_admitted, (case for name in SUITES for case in formulas_of(name))):
        if drops_nan(case.graph):
            case = keeping(case, lambda x: np.abs(x) <= LARGEST_ORDINARY)
        errors += case.errors(run_region(case.graph, case.feeds, backend="openvino"))
        for node in case.graph.nodes:
            tested.setdefault(node.kind, set()).update(types_of(case.graph, node))
    assert not errors
    assert tested == ADMITTED


@pytest.mark.parametrize("value", [np.nan, np.inf, -3e38])
def test_openvino_hands_back_an_input_whose_nan_it_could_drop(value):
    graph = graph_of("g (float[2] x) => (float[2] y) { s = Add(x, x)  d = Sub(s, s)  y = Relu(d) }")
    with pytest.raises(UnsuitedInputError):
        run_region(graph, {"x": np.float32([1, value])}, backend="openvino")


@pytest.mark.parametrize(
    ("signature", "body", "reason"),
    [
        ("float[4] x", "y = Hardmax(x)", "Hardmax"),
        ("int32[4] x", "y = Add(x, x)", "Add of int32"),
        ("double[4] x", "y = Tanh(x)", "Tanh of float64"),
        ("float[4] x", "p = Mul(x, x)  n = Neg(p)  y = Add(n, x)", "does not round"),
        ("float[4] x", "p = Mul(x, x)  t = Tanh(p)  y = Relu(t)", "overflow"),
    ],
)
def test_openvino_is_refused_by_default(signature, body, reason):
    with pytest.raises(UnsupportedError, match=reason):
        require_admitted(graph_of(f"g ({signature}) => (y) {{ {body} }}"))
