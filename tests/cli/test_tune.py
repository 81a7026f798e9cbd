import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from intarsia_store.costs import CostQuery
from intarsia_store.job_search import JobQuery
from intarsia_store.settings import Settings
from intarsia_store.store import open_store
from tests.cli.commands import descendants, error_of, intarsia, read_until, started, wait_until_all_ended
from tests.service.models import WEIGHTS, dense_model, dense_outputs, slow_model
from tests.store.waiting import PATIENCE_SECONDS, wait_until
from tests.support.graphs import model_of, saved


@pytest.fixture
def store(home):
    with open_store(Settings.embedded(home)) as opened:
        yield opened


def test_a_tuned_plan_runs(service):
    Path("[bold]a.onnx").write_bytes(dense_model(batch="n", location="w.bin"))
    Path("w.bin").write_bytes(WEIGHTS.tobytes())
    x = np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32)
    np.savez("in.npz", x=x)
    options = ["--dim", "n=3", "--inputs", "in.npz", "--threads", 1, "--backend", "onnxruntime"]
    tuned = intarsia("tune", "[bold]a.onnx", "--server", service.url, *options)
    assert tuned.returncode == 0, tuned.stderr
    assert "prepare" in tuned.stderr
    assert "\x1b" not in tuned.stdout + tuned.stderr
    for expected in ("[bold]a.onnx on ", "1 thread, fp32, n=3", "onnxruntime alone", "Largest error", " reused"):
        assert expected in tuned.stdout

    ran = intarsia("run", "[bold]a.plan", "--inputs", "in.npz", "-o", "out.npz")
    assert ran.returncode == 0, ran.stderr
    np.testing.assert_allclose(np.load("out.npz")["y"], dense_outputs(x), atol=1e-5)

    np.savez("wrong.npz", x=x[:, :5])
    assert "'x'" in error_of(intarsia("run", "[bold]a.plan", "--inputs", "wrong.npz", "-o", "out.npz"), 2)


def test_two_embedded_calls_can_share_a_new_home(home):
    arguments = ["tune", "dense.onnx", "--json", "--backend", "onnxruntime", "-o"]
    with started(*arguments, "a.plan") as first, started(*arguments, "b.plan") as second:
        outputs = [process.communicate(timeout=PATIENCE_SECONDS) for process in (first, second)]
    assert [first.returncode, second.returncode] == [0, 0], outputs
    assert [json.loads(stdout)["state"] for stdout, _ in outputs] == ["succeeded"] * 2
    assert Path("a.plan").stat().st_size and Path("b.plan").stat().st_size
    assert list((home / "scratch").iterdir()) == []


def test_ctrl_c_cancels_the_job_stops_every_process_and_keeps_the_costs(store, home):
    Path("slow.onnx").write_bytes(slow_model())
    with started("tune", "slow.onnx") as tune:
        read_until(tune, "Submitted job")
        wait_until(lambda: store.costs.find(CostQuery()).items or tune.poll() is not None, "the first cost")
        measured = store.costs.find(CostQuery(limit=1000)).items
        processes = descendants(tune)
        os.killpg(tune.pid, signal.SIGINT)
        _, stderr = tune.communicate(timeout=PATIENCE_SECONDS)
    assert (tune.returncode, "Traceback" in stderr, "measurements are kept" in stderr) == (1, False, True), stderr
    wait_until_all_ended(processes)
    assert [job.state for job in store.jobs.find(JobQuery()).items] == ["cancelled"]
    kept = store.costs.find(CostQuery(limit=1000)).items
    assert measured and all(cost in kept for cost in measured)
    assert not Path("slow.plan").exists()
    assert list((home / "scratch").iterdir()) == []


def test_a_job_that_could_compare_no_value_says_not_checked(home):
    text = "g (float[8] x) => (int64[1,n] y) { huge = IsInf(x)  y = NonZero(huge) }"
    tuned = intarsia("tune", saved(model_of(text), Path("model")), "--backend", "onnxruntime", "--budget", 0)
    assert tuned.returncode == 0 and "not checked" in tuned.stdout and "0.0e+00" not in tuned.stdout, tuned.stderr
