"""The whole job on a real GPU: `intarsia tune`, and then the saved plan on NumPy and CuPy arrays."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import onnx
import pytest

import intarsia
from intarsia.errors import BadInputError
from intarsia.graph.session import evaluate
from tests.cuda.models import small_cnn, small_transformer
from tests.cuda.ranged_plans import CheckedPlan, Conversation, sentences
from tests.cuda.support import assert_matches, feeds_for
from tests.ranges.models import decoder
from tests.support.graphs import HAZARDS, imported

# A plan that fell back to ONNX Runtime would give the right outputs too.
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::intarsia.runtime.plan.FallbackWarning")]

GPU_BACKENDS = ("cupy", "cublas", "cudnn")


def tune(model, folder, *options, backends=()):
    plan = folder / "tuned.plan"
    command = [sys.executable, "-m", "intarsia_cli", "tune", model, "--device", "cuda", "--json", "-o", plan]
    done = subprocess.run(
        [*command, *options, *(f"--backend={name}" for name in backends)], capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), intarsia.load_plan(plan)


def run_both_ways(plan, feeds):
    on_host = plan.run(feeds)
    with cupy.cuda.Stream(non_blocking=True):
        on_device = plan.run({name: cupy.asarray(value) for name, value in feeds.items()})
        assert all(isinstance(value, cupy.ndarray) for value in on_device.values())
        return on_host, {name: value.get() for name, value in on_device.items()}


@pytest.mark.parametrize("backends", [(), GPU_BACKENDS, ("cupy",)], ids=["default", "gpu only", "generated"])
@pytest.mark.parametrize("make", [small_cnn, small_transformer])
def test_a_small_model_tunes_and_its_plan_runs(tmp_path, make, backends):
    model, graph = tmp_path / "model.onnx", imported(make())
    onnx.save(make(), model)
    job, plan = tune(model, tmp_path, backends=backends)
    assert job["device"]["kind"] == "cuda" and job["max_error"] <= 1e-4
    assert not any(job["outcomes"].get(outcome) for outcome in ("crashed", "hung", "wrong"))
    assert not backends or {partition["backend"] for partition in job["partitions"]} <= set(backends)

    first = feeds_for(graph)
    samples = [first, {name: value[..., ::-1].copy() for name, value in first.items()}] * 4
    with ThreadPoolExecutor(4) as threads:
        for feeds, results in zip(samples, threads.map(lambda feeds: run_both_ways(plan, feeds), samples), strict=True):
            for outputs in results:
                assert_matches(outputs, evaluate(graph, feeds), tolerance=1e-4)
    assert tune(model, tmp_path, backends=backends)[0]["measured"] == 0


def test_ranges_tune_and_serve_every_size(tmp_path):
    model = small_transformer("batch", "length")
    onnx.save(model, tmp_path / "model.onnx")
    job, plan = tune(tmp_path / "model.onnx", tmp_path, "--dim=batch=1..4", "--dim=length=1..24", backends=GPU_BACKENDS)
    assert not any(job["outcomes"].get(outcome) for outcome in ("crashed", "hung", "wrong"))
    for feeds in (sentences(*size) for size in ((1, 1), (4, 24), (3, 7))):
        for outputs in run_both_ways(plan, feeds):
            CheckedPlan(model, "fp32", plan).check(outputs, feeds)


def test_ranges_tune_with_state_and_a_session_decodes(tmp_path):
    onnx.save(decoder(), tmp_path / "model.onnx")
    dims = (f"--dim={dim}" for dim in ("batch=1", "seq=1..8", "past=0..40", "total=past+seq"))
    _, plan = tune(tmp_path / "model.onnx", tmp_path, *dims, "--state=past.*=present.*", backends=GPU_BACKENDS)
    conversation = Conversation(CheckedPlan(decoder(), "fp32", plan))
    for length in (5, *[1] * 20):
        conversation.say(length)


def test_a_plan_survives_an_index_out_of_range(tmp_path):
    onnx.save(small_transformer(), tmp_path / "model.onnx")
    _, plan = tune(tmp_path / "model.onnx", tmp_path, backends=GPU_BACKENDS)
    feeds = feeds_for(imported(small_transformer()))
    with pytest.raises(BadInputError, match="'tokens'"):
        plan.run({**feeds, "tokens": feeds["tokens"] + 100})
    assert np.isfinite(plan.run(feeds)["logits"]).all()


@pytest.mark.parametrize("hazard", json.loads((HAZARDS / "cases.json").read_text()), ids=lambda hazard: hazard["name"])
def test_a_hazard_model_gives_its_stored_outputs(tmp_path, gpu_service, hazard):
    arrays = np.load(HAZARDS / f"{hazard['name']}.npz")
    feeds, expected = (
        {key.removeprefix(side): arrays[key] for key in arrays if key.startswith(side)} for side in ("in:", "out:")
    )
    dims = [f"--dim={name}={size}" for name, size in hazard.get("dims", {}).items()]
    model = HAZARDS / f"{hazard['name']}.onnx"
    _, plan = tune(model, tmp_path, "--server", gpu_service.url, *dims, backends=GPU_BACKENDS)
    for outputs in run_both_ways(plan, feeds):
        assert outputs.keys() == expected.keys()
        for name, wanted in expected.items():
            assert (outputs[name].shape, outputs[name].dtype) == (wanted.shape, wanted.dtype), name
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(outputs[name], wanted, hazard["rtol"], hazard["atol"], err_msg=name)
            else:
                np.testing.assert_array_equal(outputs[name], wanted, err_msg=name)
