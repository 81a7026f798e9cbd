"""Kinds of model that real exporters write, tuned and run."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, quantize_dynamic, quantize_static

import intarsia
from intarsia.graph.files import write_arrays
from intarsia.graph.importer import import_model
from intarsia.graph.session import evaluate
from intarsia.measure.compare import worst_difference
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
    text = "g (bfloat16[4,8] x) => (bfloat16[4,6] y) { p = MatMul(x, w)  r = Relu(p)  y = CumSum(r, axis) }"
    model = saved(model_of(text, w=weights(8, 6, dtype=ml_dtypes.bfloat16), axis=1), tmp_path)
    result, error = tuned_error(model, tmp_path, backends=["c"])
    assert (result.precision, [part.backend for part in result.partitions]) == ("bf16", ["c", "onnxruntime"])
    assert error < 2e-2


def test_a_runtime_s_own_op_sequences_and_a_loop(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
    g (float[3,4] x) => (float[3,4] y) {
        a = com.microsoft.FastGelu(x)  b = Tanh(a)  list = SequenceConstruct(a, b)  c = SequenceAt(list, one)
        d = Loop(three, "", c) <body = body (int64 i, bool go, float[3,4] v) => (bool again, float[3,4] w)
            { again = Identity(go)  w = Add(v, b) }>
        y = Mul(d, x) }"""
    result, error = tuned_error(saved(model_of(text, one=1, three=3), tmp_path), tmp_path, backends=["c"])
    assert "Tanh#1" in [node for part in result.partitions if part.backend == "c" for node in part.nodes]
    assert error < 1e-5


def test_a_model_that_folds_away(tmp_path):
    model = saved(model_of("g (float[2,5] x) => (int64[2] y, float[2,5] x) { y = Shape(x) }"), tmp_path)
    for backends in ([], ["c"]):
        assert tuned_error(model, tmp_path, backends=backends)[1] == 0


def test_random_outputs_are_drawn_afresh(tmp_path):
    model = saved(model_of("g (float[64] x) => (float[64] y) { r = RandomNormalLike(x)  y = Add(r, x) }"), tmp_path)
    finish = tune_locally(model, tmp_path, backends=["c"])
    assert any("shape and type only: y" in note for note in finish.result.notes)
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


@pytest.mark.parametrize(
    ("options", "message"), [({"precision": "tf32"}, "CUDA"), ({"precision": "fp16"}, "export it in fp16")]
)
def test_a_precision_that_cannot_be_given_is_refused(tmp_path, options, message):
    with pytest.raises(intarsia.BadInputError, match=message):
        tune_locally(saved(small_cnn(), tmp_path), tmp_path, **options)


@pytest.mark.parametrize("opset", [7, 10, 13, 18, 23])
def test_opsets(tmp_path, opset):
    axes = "<axes=[1]> (s)" if opset < 18 else "(s, axes)"
    text = f"""<ir_version: 10, opset_import: ["" : {opset}]>
    g (float[2,3,8] x) => (float[2,1,8] y) {{ r = Relu(x)  s = Softmax(r)  y = ReduceMax {axes} }}"""
    model = model_of(text, axes=[1])
    onnx.checker.check_model(model)
    result, error = tuned_error(saved(model, tmp_path), tmp_path, backends=["c"])
    assert ({part.backend for part in result.partitions}, error < 1e-6) == ({"c"}, True)
