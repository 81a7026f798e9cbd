"""Runs that are only queued, arrays that are bound, and bad inputs that the device finds, on a simulated card."""

from concurrent.futures import ThreadPoolExecutor, wait

import cupy
import numpy as np
import pytest

from intarsia.errors import BadInputError
from intarsia.graph.ir import BFLOAT16
from intarsia.graph.session import evaluate
from intarsia.measure.timing import Timing
from intarsia.runtime.cuda import faults
from intarsia.runtime.plan import FallbackWarning, Plan
from intarsia.tuning.building import PlanBuilder
from intarsia.tuning.plan_bench import PlanBench
from tests.cuda.emulated import compile_with_nvrtc
from tests.cuda.emulator import Emulator, Launch
from tests.cuda.planning import planned
from tests.cuda.simulated import card
from tests.cuda.support import TARGET, assert_matches, feeds_for
from tests.support.graphs import imported, model_of, weights

pytestmark = pytest.mark.usefixtures("cublas_log", "cudnn_log")

_W = {"w": weights(8, 8), "f": weights(8, 8, 3, 3), "table": weights(10, 8)}
DENSE = "g (float[2,8] x) => (float[2,8] y) { a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, w)  y = Relu(c) }"
IMAGE = """g (float[2,8,7,7] x) => (float[] y) {
    a = Conv<pads=[1,1,1,1]>(x, f)  b = Relu(a)  c = Conv<pads=[1,1,1,1]>(b, f)  d = Add(c, b)  y = Relu(d) }"""
ROOT = "g (float[2,8] x) => (float[2,8] y) { a = MatMul(x, w)  b = Relu(a)  r = Log(b)  c = MatMul(r, w)  y = Relu(c) }"
LOOKUP = "g (int64[3] x) => (float[3,8] y, float[3,8] rows) { rows = Gather(table, x)  y = MatMul(rows, w) }"


def loaded(text, folder, precision="fp32", device=TARGET.device):
    model = model_of(text, **{name: value for name, value in _W.items() if f" {name})" in text or f"({name}," in text})
    workload, cover = planned(model, precision, folder, device)
    builder = workload.open(PlanBuilder)
    program = builder.build(cover).program
    return Plan(builder.manifest(cover, program)), imported(model), program


def on_device(value, offset=0):
    array = cupy.ndarray(value.shape, value.dtype, card.MemoryPointer(card.Memory(value.nbytes + offset), offset))
    card.contents(array)[...] = value
    card.state.pool.append(array)
    return array


def fetched(outputs):
    return {name: card.fetched(array) for name, array in outputs.items()}


@pytest.mark.parametrize(
    ("text", "precision", "value", "scans"),
    [(DENSE, "fp32", np.nan, 1), (IMAGE, "tf32", np.inf, 1), (IMAGE, "fp16", np.nan, 1), (ROOT, "fp32", 0, 2)],
    ids=["product", "infinity", "convolution", "made inside"],
)
def test_a_fused_relu_loses_no_nan(tmp_path, text, precision, value, scans):
    plan, graph, program = loaded(text, tmp_path, precision)
    assert sum(step.backend != "cupy" for step in program.steps) == 2 and "'relu'" in repr(program.steps)
    assert sum("scans" in step.kernel.settings for step in program.steps) == scans
    feeds = feeds_for(graph)
    feeds["x"].flat[3] = value
    expected = evaluate(graph, feeds)["y"]
    assert np.isnan(expected).any()
    with pytest.warns(FallbackWarning, match="fused ReLU"):
        np.testing.assert_allclose(plan.run(feeds)["y"], expected, atol=1e-5)
    assert np.isnan(card.fetched(plan.run({"x": on_device(feeds["x"])})["y"])).all()
    with pytest.raises(BadInputError, match=r"earlier run.*NumPy arrays"):
        plan.synchronize()


def test_a_job_whose_sample_holds_nan_gets_a_plan_that_keeps_it(tmp_path):
    x = weights(2, 8)
    x[0, 3] = np.nan
    np.savez(tmp_path / "x.npz", x=x)
    workload, cover = planned(model_of(DENSE, w=_W["w"]), "fp32", tmp_path, inputs=tmp_path / "x.npz")
    assert [part.backend for part in cover.partitions] == ["cublas", "cupy"] * 2
    assert workload.open(PlanBench).check(cover).passed


def test_a_run_with_an_embedding_is_only_queued_and_its_fault_comes_later(simulated, tmp_path):
    plan, graph, _ = loaded(LOOKUP, tmp_path)
    good, bad = {"x": np.array([1, 2, 9])}, {"x": np.array([1, 10, 9])}
    with pytest.raises(BadInputError, match=r"^tensor 'x' holds an index"):
        plan.run(bad)
    waits = simulated.waits
    first, second, third = (plan.run({"x": on_device(feeds["x"])}) for feeds in (good, bad, good))
    assert simulated.waits == waits
    assert all(np.isnan(value).all() for value in fetched(second).values())
    for outputs in (first, third):
        assert_matches(fetched(outputs), evaluate(graph, good))
    with pytest.raises(BadInputError, match=r"earlier run.*tensor 'x' holds an index"):
        plan.run({"x": on_device(good["x"])})
    plan.run({"x": on_device(bad["x"])})
    with pytest.raises(BadInputError, match="earlier run"):
        plan.run(good)
    assert_matches(plan.run(good), evaluate(graph, good))


def test_waiting_for_a_plan_does_not_disturb_another_threads_capture(tmp_path, monkeypatch):
    plan, graph, _ = loaded(DENSE, tmp_path)
    begin, waiting = card.Stream.begin_capture, []
    with ThreadPoolExecutor(1) as other:

        def begin_and_wait(stream):
            begin(stream)
            waiting.append(other.submit(plan.synchronize))
            wait(waiting, timeout=0.2)

        monkeypatch.setattr(card.Stream, "begin_capture", begin_and_wait)
        assert_matches(plan.run(feeds_for(graph)), evaluate(graph, feeds_for(graph)))
    assert [each.exception() for each in waiting] == [None]


@pytest.mark.parametrize("offset", [0, 8], ids=["aligned", "copied"])
def test_a_bound_plan_works_in_the_callers_arrays(simulated, tmp_path, monkeypatch, offset):
    plan, graph, _ = loaded(LOOKUP, tmp_path)
    x, y = on_device(np.array([0, 0, 0]), offset), on_device(np.zeros((3, 8), np.float32), offset)
    bound = plan.bind({"x": x}, {"y": y})
    assert bound.outputs["y"] is y
    bound.run()
    if not offset:
        monkeypatch.delattr(cupy.cuda.runtime, "memcpyAsync")
    for values in ([3, 4, 5], [9, 1, 1]):
        earlier, simulated.caller, waits = simulated.caller, cupy.cuda.Stream(), simulated.waits
        simulated.caller.wait_event(earlier.record())
        simulated.caller.enqueue(lambda values=values: card.contents(x).__setitem__(..., values))
        bound.run()
        assert simulated.waits == waits
        assert_matches(fetched(bound.outputs), evaluate(graph, {"x": np.array(values)}))
    card.contents(x)[0] = 10
    bound.run()
    with pytest.raises(BadInputError, match="'x' holds an index"):
        bound.synchronize()
    assert np.isnan(card.contents(y)).all()


def test_a_race_copies_nothing_to_or_from_the_host_and_waits_for_each_run(simulated, tmp_path, monkeypatch):
    workload, cover = planned(model_of(DENSE, w=_W["w"]), "fp32", tmp_path)
    copy, directions = cupy.cuda.runtime.memcpyAsync, set()

    def race(runners, after_turn, spinning):
        runners[0]()
        with monkeypatch.context() as patch:
            patch.setattr(cupy.cuda.runtime, "memcpyAsync", lambda *given: (directions.add(given[3]), copy(*given)))
            outputs = runners[0]()
        assert_matches({"y": card.contents(outputs["y"])}, workload.reference.cases[0][1])
        return [Timing(1, 0, 1)]

    monkeypatch.setattr("intarsia.tuning.plan_bench.race", race)
    (timed,) = workload.open(PlanBench).time([cover])
    assert directions == {cupy.cuda.runtime.memcpyDeviceToDevice} and timed.copies_us > 0


def test_arrays_that_cannot_be_bound_are_named(tmp_path):
    plan, _, _ = loaded(DENSE, tmp_path)
    x = on_device(weights(2, 8))
    refusals = {
        "'x' must be an array on GPU 0": ({"x": weights(2, 8)}, {}),
        r"'y' is float32\[8,2\]": ({"x": x}, {"y": on_device(weights(8, 2))}),
        r"'x' is float64": ({"x": on_device(np.zeros((2, 8)))}, {}),
        "overlaps": ({"x": x}, {"y": x}),
        "no output 'z'": ({"x": x}, {"z": x}),
    }
    for reason, arguments in refusals.items():
        with pytest.raises(BadInputError, match=reason):
            plan.bind(*arguments)


def test_a_scan_finds_one_bad_value_anywhere_and_passes_the_largest_good_one():
    compile_with_nvrtc([faults.SOURCE], ["sm_80", "sm_90"])
    kinds = {
        "scan_float32": (np.float32, 1e30, -3e38),
        "scan_bfloat16": (BFLOAT16, 1e30, -3e38),
        "scan_float16": (np.float16, 65504, -np.inf),
        "scan_float32_for_float16": (np.float32, 65519, 65520),
    }
    buffers, launches, expected = [], [], []
    for name, (dtype, good, bad) in kinds.items():
        for size, place, value in [
            (3, 2, bad),
            (4099, 4098, np.nan),
            (4099, 2050, bad),
            (4099, 0, -good),
            (8, 7, good),
        ]:
            values = np.full(size, good, dtype)
            values[place] = value
            arguments = [(len(buffers), 0), (len(buffers), values.nbytes), (len(buffers) + 1, 0)]
            launches.append(Launch(0, name, -(-values.nbytes // 4096), 256, arguments))
            buffers += [values.tobytes(), bytes(4)]
            expected.append(abs(value) != good)
    assert [any(status) for status in Emulator([faults.SOURCE]).run(buffers, launches)[1::2]] == expected
