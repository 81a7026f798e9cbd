"""`intarsia.tune`, as scripts, threads and notebooks call it."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import intarsia
from intarsia.client import tuning
from tests.cli.commands import intarsia as command
from tests.packaging.checkout import ROOT
from tests.support.graphs import model_of, weights

WEIGHTS = weights(24, 40)


def dense():
    return model_of("g (float[n,24] x) => (float[n,40] y) { y = MatMul(x, w) }", w=WEIGHTS)


# No __main__ guard, and not the main thread. As in a notebook, an event loop is running and the streams are no files.
SCRIPT = """
import asyncio, contextlib, io, signal, threading
import intarsia, onnx, psutil

async def cell():
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        intarsia.tune(onnx.load("dense.onnx"), dims={"n": 4}, backends=["onnxruntime"], device="cpu").save("dense.plan")

thread = threading.Thread(target=asyncio.run, args=[cell()])
thread.start()
thread.join()
print(psutil.Process().children(), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


def test_a_script_tunes_in_a_thread_and_shares_the_commands_costs(tmp_path):
    onnx.save(dense(), tmp_path / "dense.onnx")
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[] True\n", "")
    x = weights(4, 24)
    np.testing.assert_allclose(intarsia.load_plan(tmp_path / "dense.plan").run({"x": x})["y"], x @ WEIGHTS, atol=1e-5)

    options = ["--dim", "n=4", "--backend", "onnxruntime", "--device", "cpu", "--json"]
    job = json.loads(command("tune", "dense.onnx", *options, cwd=tmp_path).stdout)
    assert job["measured"] == 0 < job["cached"]


def test_a_server_takes_arrays_and_a_model_too_large_for_one_file(service, monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_INLINE_BYTES", 0)
    model, x, progress = dense(), weights(3, 24), []
    plan = intarsia.tune(
        model, inputs={"x": x}, backends=["onnxruntime"], server=service.url, on_progress=progress.append
    )
    np.testing.assert_allclose(plan.run({"x": x})["y"], x @ WEIGHTS, atol=1e-5)
    assert progress and model == dense()
    with intarsia.Client(service.url) as client:
        job = client.job(next(client.jobs()).id)
        assert (job.dims, list(client.graph(job.graph_id).weights)) == ({"n": 3}, ["model.onnx.data"])
    with pytest.raises(intarsia.BadInputError, match="'n'"):
        intarsia.tune(model, server=service.url)


def test_an_interruption_cancels_the_job(service):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        intarsia.tune(dense(), dims={"n": (5, 6, 7)}, server=service.url, on_progress=interrupt)
    with intarsia.Client(service.url) as client:
        assert next(client.jobs()).state == "cancelled"


def unloaded():
    model = dense()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.bin")
    return model


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("absent.onnx", {}, "absent.onnx, is not a file"),
        (b"bytes", {}, "give a path or an onnx.ModelProto"),
        (unloaded(), {}, "external weights are not loaded"),
        (dense(), {"dim": {"n": 1}}, "no option 'dim'; use dims, "),
        (dense(), {"threads": 0}, "threads has 0"),
        (dense(), {"inputs": __file__}, "not an .npz archive"),
        (dense(), {"specs": [ROOT / "absent.yaml"]}, "absent.yaml"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_a_service_starts(model, options, message, home):
    with pytest.raises(intarsia.BadInputError, match=message):
        intarsia.tune(model, **options)
    assert list(home.iterdir()) == []


def test_the_runtime_alone_says_what_to_install(tmp_path):
    shutil.copytree(ROOT / "intarsia", tmp_path / "intarsia", ignore=shutil.ignore_patterns("client", "__pycache__"))
    script = [sys.executable, "-c", "import intarsia; intarsia.tune('model.onnx')"]
    assert "pip install" in subprocess.run(script, cwd=tmp_path, capture_output=True, text=True).stderr
