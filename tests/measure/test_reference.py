"""Whole models against the reference: padded inputs, quantised activations and random ops."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_dynamic, quantize_static

from intarsia.frontend.importer import import_model
from intarsia.graph.quantised import without_rounding
from intarsia.graph.session import evaluate, reference_session
from intarsia.tuning.kernel_bench import Trial
from intarsia.tuning.plan_bench import PlanBench
from intarsia.tuning.records import Implementation, Partition, Partitioning
from tests.support.graphs import graph_of, model_of, random_feeds, saved, small_cnn, weights
from tests.support.jobs import workload_of

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'


def running(graph, change=lambda feeds: feeds):
    return lambda inputs: list(evaluate(graph, change(dict(zip(graph.inputs, inputs, strict=True)))).values())


def whole(workload, backend="onnxruntime"):
    return workload.open(PlanBench).check(Partitioning((Partition(workload.baseline(backend), {}),)))


def test_a_fault_that_only_left_padding_shows_is_found(tmp_path):
    text = """g (float[1,9] x, float[1,9] attention_mask) => (float[1,9] y) {
        seen = CumSum(attention_mask, axis)  count = Max(seen, least)  y = Div(x, count) }"""
    reference = workload_of(saved(model_of(text, axis=1, least=np.float32(0.5)), tmp_path), tmp_path).reference
    assert reference.check(running(graph_of(text, axis=1, least=np.float32(0.5)))).error == 0
    assert reference.check(running(graph_of(text, axis=1, least=np.float32(1)))).error > reference.tolerance


class Calibration(CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"image": weights(1, 3, 24, 24, seed=seed) * 60} for seed in range(4)])

    def get_next(self):
        return next(self.feeds, None)


def static(**options):
    return lambda source, target: quantize_static(source, target, Calibration(), per_channel=True, **options)


@pytest.mark.parametrize(
    "quantize",
    [quantize_dynamic, static(), static(quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8)],
    ids=["dynamic", "qdq", "qlinear"],
)
def test_other_rounding_passes_and_a_fault_does_not(tmp_path, quantize):
    source, path = saved(small_cnn(), tmp_path), tmp_path / "int8.onnx"
    quantize(source, path)
    workload = workload_of(path, tmp_path)
    graph, reference = workload.graph, workload.reference
    feeds = random_feeds(graph)
    (unquantised,), (floats,) = (
        evaluate(g, feeds).values() for g in (without_rounding(graph), import_model(source, {}))
    )
    assert 0 < np.abs(unquantised - floats).max() < 0.03 * np.abs(floats).max()  # only the weights are rounded

    nudged = running(graph, lambda feeds: {"image": feeds["image"] * np.float32(1.0002)})
    assert any((nudged([sample["image"]])[0] != outputs["logits"]).any() for sample, outputs in reference.cases)
    assert 0 < reference.check(nudged).error <= reference.tolerance < 0.02
    assert reference.check(lambda inputs: [nudged(inputs)[0] * 1.05]).error > reference.tolerance
    assert whole(workload).passed


def test_integer_sums_are_exact(tmp_path):
    text = """g (float[4,64] x) => (float[4,8] y) { q, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, zero)  real = Cast <to=1> (sums)  y = Mul(real, scale) }"""
    w = np.tile(np.array([127, -128, 5, -77], np.int8), (64, 2))
    workload = workload_of(saved(model_of(text, w=w), tmp_path), tmp_path)
    values = workload.values
    values.ensure(["q", "zero", "sums"])
    np.testing.assert_array_equal(values["sums"], (values["q"].astype(np.int64) - values["zero"]) @ w)

    product = Implementation("partition", "onnxruntime", "", (1,), (None,) * 3, "")
    trial, kernel = Trial.of(workload, product, values), workload.compile(product, {})
    assert trial.load(kernel)[1].error == 0
    trial.expected["sums"][0, 0] += 1
    assert trial.load(kernel)[1].error > workload.reference.tolerance


@pytest.mark.parametrize("kind", ["int4 blocks", "int8 blocks", "int8 columns", "level 0", "level 4"])
def test_activations_are_narrowed_only_if_the_model_says_so(tmp_path, kind):
    random = np.random.default_rng(0)
    if kind.startswith("level"):
        body = (
            f"y = com.microsoft.MatMulNBits <K=128, N=64, bits=4, block_size=32, accuracy_level={kind[-1]}> (x, q, s)"
        )
        q, s = random.integers(0, 256, (64, 4, 16), np.uint8), weights(64, 4)
    else:
        blocks = kind.endswith("blocks")
        body = f"w = DequantizeLinear <{'axis=0, block_size=32' if blocks else 'axis=1'}> (q, s)  y = MatMul(x, w)"
        dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(kind[:4].upper()))
        q, s = random.integers(-8, 8, (128, 64)).astype(dtype), weights(4, 64) if blocks else weights(64)
    model = model_of(f"{HEADER} g (float[4,128] x) => (float[4,64] y) {{ {body} }}", q=q, s=s)
    workload = workload_of(saved(model, tmp_path), tmp_path)
    assert (workload.reference.tolerance > 1e-4) == (kind == "level 4")
    assert whole(workload).passed and workload.reference.optimised_fallback_is_right


def test_random_ops_are_given_the_same_noise(tmp_path):
    text = """g (float[64] x) => (float[64] y) { a = RandomNormalLike(x)  b = RandomUniformLike(x)
        kept = Dropout(x, half, training)  sum = Sum(a, b, kept)  y = Mul(sum, half) }"""
    workload = workload_of(saved(model_of(text, half=np.float32(0.5), training=True), tmp_path), tmp_path)
    found = whole(workload)
    assert found.compared and found.error < 1e-6

    def check(graph, same_noise):
        session = reference_session(graph)
        return workload.reference.check(lambda inputs: session.run({"x": inputs[0]}), same_noise)

    wrong = graph_of(text.replace("Mul", "Div"), half=np.float32(0.5), training=True)
    assert check(workload.graph, True).error == 0 and check(wrong, True).error > 1
    assert not check(wrong, False).compared


def chaotic(depth):
    """Each layer about doubles any difference in its input."""
    layers = " ".join(f"m{n} = MatMul(x{n}, w{n})  x{n + 1} = Sin(m{n})" for n in range(depth))
    values = {f"w{n}": np.random.default_rng(n).normal(0, 3 / 8, (64, 64)).astype(np.float32) for n in range(depth)}
    return model_of(f"g (float[4,64] x0) => (float[4,64] x{depth}) {{ {layers} }}", **values)


@pytest.mark.parametrize(
    ("depth", "runtime_error", "asked", "widened"),
    [(8, 3e-4, None, True), (8, 0, None, False), (8, 0.5, None, False), (8, 3e-4, 1e-4, False), (1, 3e-4, None, False)],
    ids=["sensitive", "a runtime meets it", "a wrong runtime", "asked", "steady"],
)
def test_the_tolerance_widens_only_by_the_models_own_sensitivity(tmp_path, depth, runtime_error, asked, widened):
    reference = workload_of(saved(chaotic(depth), tmp_path), tmp_path, tolerance=asked).reference
    reference._optimised_error = runtime_error
    assert (1e-4 < reference.tolerance <= 5e-3) if widened else reference.tolerance == 1e-4
    assert any("magnifies" in note for note in reference.notes) == widened
    assert reference.float_tolerance == 1e-4
