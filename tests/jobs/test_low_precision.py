"""Jobs that lower a float model's precision."""

import re

import numpy as np
import pytest

import intarsia
from intarsia.backends.openvino import runs_bfloat16
from intarsia.devices.cpu import cpu_device
from intarsia.errors import BadInputError
from intarsia.tuning.other_precisions import OtherPrecisions
from intarsia.tuning.plan_bench import runtime_alone
from tests.support.graphs import model_of, saved, small_cnn, weights
from tests.support.jobs import tune_locally, workload_of

LAYERS = "g (float[4,64] x) => (float[4,64] y) { a = MatMul(x, w)  b = Relu(a)  y = MatMul(b, v) }"


def layers(folder):
    return saved(model_of(LAYERS, w=weights(64, 64), v=weights(64, 64, seed=1)), folder, external=True)


@pytest.mark.parametrize(("precision", "least", "most"), [("int8", 1e-3, 0.05), ("int4", 0.03, 0.3)])
def test_a_float_model_is_quantised_and_compared_with_itself(tmp_path, precision, least, most):
    found = tune_locally(layers(tmp_path), tmp_path, precision=precision, backends=["c"], threads=1)
    assert found.result.precision == precision
    assert {part.backend for part in found.result.partitions} == {"c"}
    (note,) = (note for note in found.result.notes if "as fast as the float model" in note)
    assert least < float(re.search(r"by (\S+) \(relative", note)[1]) < most
    x = weights(4, 64, seed=2)
    exact = np.maximum(x @ weights(64, 64), 0) @ weights(64, 64, seed=1)
    result = intarsia.load_plan(found.plan).run({"x": x})["y"]
    assert least < np.linalg.norm(result - exact) / np.linalg.norm(exact) < most


def test_convolutions_are_calibrated_on_the_given_inputs(tmp_path):
    path = saved(small_cnn(), tmp_path)
    with pytest.raises(BadInputError, match="calibrated on real inputs"):
        workload_of(path, tmp_path, precision="int8")
    np.savez(tmp_path / "inputs.npz", image=np.linspace(0, 51, 3 * 24 * 24, dtype=np.float32).reshape(1, 3, 24, 24))
    graph = workload_of(path, tmp_path, inputs=tmp_path / "inputs.npz", precision="int8").graph
    first = graph.nodes[graph.consumers["image"][0]]
    assert (first.op, graph.constants[first.inputs[1]].item()) == ("QuantizeLinear", pytest.approx(51 / 255))


def test_a_model_with_nothing_to_quantise_is_refused(tmp_path):
    path = saved(model_of("g (float[4] x) => (float[4] y) { y = Relu(x) }"), tmp_path)
    with pytest.raises(BadInputError, match="no int4 weights"):
        workload_of(path, tmp_path, precision="int4")


def test_a_cpu_rounds_only_the_operands_of_products_to_bfloat16(tmp_path):
    graph = workload_of(layers(tmp_path), tmp_path, precision="bf16").graph
    types = {node.op: graph.types[node.inputs[0]].dtype.name for node in graph.nodes if node.op != "Cast"}
    assert types == {"MatMul": "bfloat16", "Relu": "float32"}


@pytest.mark.processor
@pytest.mark.skipif(not runs_bfloat16(cpu_device()), reason="needs AVX-512 BF16")
def test_openvino_follows_the_job_s_precision_and_its_default_is_reported(tmp_path):
    pytest.importorskip("openvino")
    works = {name: workload_of(layers(tmp_path), tmp_path, precision=name, threads=1) for name in ("fp32", "bf16")}
    exact, rounded = (runtime_alone(work, "openvino", {})()[0] for work in works.values())
    assert 1e-4 < np.abs(exact - rounded).max() < 0.1
    (note,) = OtherPrecisions(works["fp32"]).lower_default(latency_us=1e9)
    assert "--precision bf16" in note
    assert not OtherPrecisions(works["bf16"]).lower_default(latency_us=1e9)
