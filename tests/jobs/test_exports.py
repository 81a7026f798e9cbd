"""Kinds of model that real exporters write, tuned and run."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import CalibrationDataReader, quantize_dynamic, quantize_static

import intarsia
from intarsia.export.onnx import export_onnx
from intarsia.frontend.files import write_arrays
from intarsia.frontend.importer import import_model
from intarsia.graph.session import evaluate
from intarsia.measure.compare import worst_difference
from intarsia.runtime.file import read_plan
from tests.support.graphs import model_of, random_feeds, saved, small_cnn, weights
from tests.support.jobs import tune_locally


def tuned_error(model, folder, **options):
    """The job's result, and its plan's error on an input that the job never saw."""
    finish = tune_locally(model, folder, **options)
    graph = import_model(model, options.get("dims", {}))
    feeds = random_feeds(graph, seed=3)
    return finish.result, worst_difference(intarsia.load_plan(finish.plan).run(feeds), evaluate(graph, feeds)).error


class Calibration(CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"image": weights(1, 3, 24, 24, seed=seed) * 40} for seed in range(4)])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize(
    "quantize", [quantize_dynamic, lambda a, b: quantize_static(a, b, Calibration())], ids=["dynamic", "static"]
)
def test_int8(tmp_path, quantize):
    quantize(saved(small_cnn(), tmp_path), tmp_path / "int8.onnx")
    weight_types = {
        value.dtype.name for value in import_model(tmp_path / "int8.onnx", {}).constants.values() if value.size > 99
    }
    assert weight_types <= {"int8", "uint8"}
    result, error = tuned_error(tmp_path / "int8.onnx", tmp_path)
    assert result.max_error <= result.tolerance < 0.2
    assert error < 0.1


def test_bfloat16_with_an_op_for_the_fallback(tmp_path):
    text = "g (bfloat16[4,8] x) => (bfloat16[4,6] y) { p = MatMul(x, w)  r = Relu(p)  y = Atan(r) }"
    model = saved(model_of(text, w=weights(8, 6, dtype=ml_dtypes.bfloat16)), tmp_path)
    result, error = tuned_error(model, tmp_path, backends=["c"])
    assert (result.precision, [part.backend for part in result.partitions]) == ("bf16", ["c", "onnxruntime"])
    assert error < 2e-2
    (outside,) = result.outside
    assert (outside.op, outside.nodes, outside.reason) == ("Atan", 1, "no generated kernel for Atan")
    assert outside.share == pytest.approx(result.partitions[1].cost_us / result.predicted_us)


def test_a_runtime_s_own_op_sequences_and_a_loop(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
    g (float[3,4] x) => (float[3,4] y) {
        a = com.microsoft.FastGelu(x)  b = Tanh(a)  list = SequenceConstruct(a, b)  c = SequenceAt(list, one)
        d = Loop(three, "", c) <body = body (int64 i, bool go, float[3,4] v) => (bool again, float[3,4] w)
            { again = Identity(go)  w = Add(v, b) }>
        y = Mul(d, x) }"""
    result, error = tuned_error(saved(model_of(text, one=1, three=300), tmp_path), tmp_path, backends=["c"])
    assert "Tanh#1" in [node for part in result.partitions if part.backend == "c" for node in part.nodes]
    assert error < 1e-5


def test_a_model_that_folds_away(tmp_path):
    model = saved(model_of("g (float[2,5] x) => (int64[2] y, float[2,5] x) { y = Shape(x) }"), tmp_path)
    for backends in ([], ["c"]):
        assert tuned_error(model, tmp_path, backends=backends)[1] == 0


def test_random_outputs_are_drawn_afresh(tmp_path):
    model = saved(model_of("g (float[64] x) => (float[64] y) { r = RandomNormalLike(x)  y = Add(r, x) }"), tmp_path)
    finish = tune_locally(model, tmp_path, backends=["c"])
    assert finish.result.max_error < 1e-6
    plan, feeds = intarsia.load_plan(finish.plan), {"x": np.zeros(64, np.float32)}
    assert (plan.run(feeds)["y"] != plan.run(feeds)["y"]).any()


def test_a_model_that_gives_only_nan_asks_for_inputs_and_then_uses_them(tmp_path):
    text = "g (float[n] x) => (float[n] y) { a = Sub(x, ten)  y = Sqrt(a) }"
    model = saved(model_of(text, ten=np.float32(10)), tmp_path)
    with pytest.raises(intarsia.BadInputError, match=r"only NaN.*--inputs"):
        tune_locally(model, tmp_path, dims={"n": 3})
    write_arrays(tmp_path / "in.npz", {"x": np.array([11.0, 14.0, 19.0])})
    finish = tune_locally(model, tmp_path, inputs=tmp_path / "in.npz")
    assert finish.result.dims == {"n": 3}


def test_tf32_is_refused_on_a_cpu(tmp_path):
    with pytest.raises(intarsia.BadInputError, match="CUDA"):
        tune_locally(saved(small_cnn(), tmp_path), tmp_path, precision="tf32")


@pytest.mark.parametrize(("precision", "opset"), [("fp16", 18), ("bf16", 9)])
def test_a_converted_model_reports_the_error_that_it_causes(tmp_path, precision, opset):
    text = f"""<ir_version: 7, opset_import: ["" : {opset}]>
        g (float[4,8] x) => (float[4,8] y) {{ p = MatMul(x, w)  y = Tanh(p) }}"""
    model = saved(model_of(text, w=weights(8, 8)), tmp_path)
    finish = tune_locally(model, tmp_path, precision=precision, pins={"op:MatMul": "c"}, backends=["c"])
    assert finish.result.precision == precision and 1e-5 < finish.result.max_error < 2e-2
    assert intarsia.load_plan(finish.plan).run({"x": weights(4, 8)})["y"].dtype == np.float32
    export_onnx(read_plan(finish.plan), tmp_path / "exported.onnx")
    onnx.checker.check_model(tmp_path / "exported.onnx", full_check=True)


@pytest.mark.parametrize("opset", [7, 10, 13, 18, 23])
def test_opsets(tmp_path, opset):
    axes = "<axes=[1]> (s)" if opset < 18 else "(s, axes)"
    text = f"""<ir_version: 10, opset_import: ["" : {opset}]>
    g (float[2,3,8] x) => (float[2,1,8] y) {{ r = Relu(x)  s = Softmax(r)  y = ReduceMax {axes} }}"""
    model = model_of(text, axes=[1])
    onnx.checker.check_model(model)
    result, error = tuned_error(saved(model, tmp_path), tmp_path, backends=["c"])
    assert ({part.backend for part in result.partitions}, error < 1e-6) == ({"c"}, True)


def outputs_beside_plain_runtime(model, folder, feeds, **options):
    path = saved(model, folder)
    finish = tune_locally(path, folder, **options)
    (expected,) = onnxruntime.InferenceSession(path).run(None, feeds)
    return intarsia.load_plan(finish.plan).run(feeds)["y"], expected, finish.result


def test_stale_shapes_in_a_body_are_not_believed(tmp_path):
    text = """g (float[n] x, bool flag) => (int64[1] y) {
        r = If(flag) <then_branch = a () => (float[3] p) { p = Relu(x) },
                      else_branch = b () => (float[3] q) { q = Neg(x) }>
        y = Shape(r) }"""
    finish = tune_locally(saved(model_of(text), tmp_path), tmp_path, dims={"n": 8}, backends=["c"])
    assert intarsia.load_plan(finish.plan).run({"x": np.ones(8, np.float32), "flag": True})["y"].tolist() == [8]


def test_an_explicit_cast_to_half_rounds(tmp_path):
    model = model_of("g (float[999] x) => (int32[999] y) { h = Cast <to=10> (x)  y = Cast <to=6> (h) }")
    feeds = {"x": np.linspace(2000, 9000, 999, dtype=np.float32)}
    result, expected, _ = outputs_beside_plain_runtime(model, tmp_path, feeds, backends=["c"])
    np.testing.assert_array_equal(result, expected)


def test_four_bit_tensors_stay_inside_the_runtime(tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) {
        a = Abs(x)  q = QuantizeLinear(a, scale, zero)  d = DequantizeLinear(q, scale, zero)  y = Neg(d) }"""
    model = model_of(text, scale=np.float32(0.5), zero=np.zeros((), ml_dtypes.int4))
    result, expected, job = outputs_beside_plain_runtime(model, tmp_path, {"x": weights(4, 8) * 4}, backends=["c"])
    np.testing.assert_array_equal(result, expected)
    assert [part.backend for part in job.partitions] == ["c", "onnxruntime", "c"]


def test_a_sequence_of_halves(tmp_path):
    text = "g (float16[4,8] x) => (float16[4,8] y) { s = SplitToSequence(x)  y = ConcatFromSequence <axis=0> (s) }"
    result, expected, _ = outputs_beside_plain_runtime(model_of(text), tmp_path, {"x": weights(4, 8, dtype=np.float16)})
    np.testing.assert_array_equal(result, expected)


def test_a_seeded_random_op(tmp_path):
    text = "g (float[64] x) => (float[64] y) { r = RandomNormalLike <seed=3.0> (x)  y = Add(r, x) }"
    result, expected, _ = outputs_beside_plain_runtime(model_of(text), tmp_path, {"x": weights(64)}, backends=["c"])
    np.testing.assert_allclose(result, expected)


def test_openvino_is_kept_from_what_it_would_get_wrong(tmp_path):
    doubles = saved(model_of("g (double[4] x) => (double[4] y) { y = Tanh(x) }"), tmp_path / "doubles")
    assert {part.backend for part in tune_locally(doubles, tmp_path, backends=["openvino"]).result.partitions} == {
        "onnxruntime"
    }
    text = "g (int64[2] n, float[2] x) => (int64[2] m, float[2] y) { m = Add(n, n)  y = Relu(x) }"
    finish = tune_locally(saved(model_of(text), tmp_path), tmp_path, pins={"op:Relu": "openvino"})
    plan = intarsia.load_plan(finish.plan)
    assert plan.run({"n": [2**40, 1], "x": [1.0, 2.0]})["m"].tolist() == [2**41, 2]
    assert not plan.fallback_runs
    with pytest.warns(intarsia.FallbackWarning, match="NaN"):
        assert np.isnan(plan.run({"n": [1, 1], "x": [np.nan, 2.0]})["y"][0])
