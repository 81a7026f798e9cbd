"""What a GPU job chooses to measure. Nothing is timed."""

import pytest

from intarsia.jobs import Outcome
from intarsia.tuning.kernel_bench import KernelBench
from intarsia.tuning.measuring import Measurer
from intarsia.tuning.planner import Planner
from intarsia.tuning.records import Cost, Round
from tests.cuda.planning import price
from tests.cuda.support import TARGET
from tests.support.graphs import model_of, saved, weights
from tests.support.jobs import workload_of

pytestmark = pytest.mark.usefixtures("cublas_log", "cudnn_log")


def first_rounds(model, folder):
    workload = workload_of(saved(model, folder), folder, TARGET.device, precision="fp16")
    planner = workload.open(Planner)
    first = planner.next_round(Round.FIRST_COVERS, [], {}).missing
    costs = {item.key: Cost(Outcome.OK, 20 * price(workload.graph, item)) for item in first}
    return workload, first, planner.next_round(Round.RIVALS, [], costs).missing


def ops(workload, item):
    return [workload.graph.nodes[index].op for index in item.nodes]


def test_a_librarys_algorithms_are_all_tried_whatever_won_at_a_similar_shape(tmp_path):
    model = model_of("g (float[1,32,8,8] x) => (float[] y) { y = Conv<pads=[1,1,1,1]>(x, w) }", w=weights(32, 32, 3, 3))
    workload, first, _ = first_rounds(model, tmp_path)
    item, bench = next(item for item in first if item.backend == "cudnn"), workload.open(KernelBench)
    offered = bench.schedule_space(item).schedules
    assert len(offered) == 16
    assert Measurer(workload, None, None, 1e-2, None, print)._shortened({item: bench.schedule_space(item)}, 2) == {}


def test_no_rival_is_on_the_host_or_convolves_without_tensor_cores_or_channels_first(tmp_path):
    body = """a = Conv<pads=[1,1,1,1]>(x, w); b = Relu(a); c = Conv<pads=[1,1,1,1]>(b, w); d = Add(c, b); e = Relu(d);
        y = GlobalAveragePool(e)"""
    model = model_of(f"g (float[1,32,28,28] x) => (float[] y) {{ {body.replace(';', ' ')} }}", w=weights(32, 32, 3, 3))
    workload, _, rivals = first_rounds(model, tmp_path)
    convolutions = [item for item in rivals if "Conv" in ops(workload, item)]
    assert convolutions and all(item.backend == "cudnn" and any(item.layouts) for item in convolutions)
    assert "onnxruntime" not in {item.backend for item in rivals}


@pytest.mark.parametrize(
    "results", ["float[] y", "float[] y, float[] s"], ids=["normalised after", "normalised before"]
)
def test_a_residual_is_tried_with_the_product_and_with_the_normalisation(tmp_path, results):
    body = "p = MatMul(x, w)  q = Add(p, b)  s = Add(q, x)  n = LayerNormalization(s, b)  y = MatMul(n, w)"
    text = f"g (float16[4,8,16] x) => ({results.replace('float', 'float16')}) {{ {body} }}"
    constants = {"w": weights(16, 16).astype("float16"), "b": weights(16).astype("float16")}
    _, first, rivals = first_rounds(model_of(text, **constants), tmp_path)
    tried = {(item.backend, item.nodes) for item in first + rivals}
    assert tried >= {("cublas", (0, 1, 2)), ("cupy", (3,)), ("cublas", (0, 1)), ("cupy", (2, 3))}
