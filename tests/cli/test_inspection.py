"""The commands that look at a machine or a model, and run no job."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from tests.cli.commands import intarsia
from tests.support.graphs import model_of


def test_doctor_says_why_a_backend_or_the_store_is_unavailable(monkeypatch):
    monkeypatch.setenv("INTARSIA_BROKER_URL", f"sqlite:///{Path.cwd()}/dense.onnx")
    result = intarsia("doctor", "--json")
    report = json.loads(result.stdout)
    (cpu,) = report["devices"]
    reasons = {backend["name"]: backend["unavailable"] for backend in cpu["backends"]}
    assert (reasons["onnxruntime"], bool(reasons["cupy"]), bool(report["cuda_unavailable"])) == (None, True, True)
    assert (result.returncode, "broker" in report["store_error"]) == (1, True)


def test_kernels_writes_the_files_that_it_lists():
    result = intarsia("kernels", "dense.onnx", "-o", "out/sources", "--json")
    listing = json.loads(result.stdout)
    assert listing["unsupported"] == []
    written = {file.name for file in Path("out/sources").glob("*.c")}
    assert written == {Path(kernel["file"]).name for kernel in listing["kernels"]} != set()


def test_kernels_takes_sizes_from_samples_and_says_what_stays_outside():
    onnx.save(model_of("g (float[n,4] x) => (y) { a = Atan(x)  b = Atan(a)  y = Relu(b) }"), "open.onnx")
    np.savez("sample.npz", x=np.ones((3, 4), np.float32))
    (entry,) = json.loads(intarsia("kernels", "open.onnx", "--inputs", "sample.npz", "--json").stdout)["outside"]
    assert (entry["op"], entry["nodes"], entry["reason"]) == ("Atan", 2, "no generated kernel for Atan")
    assert 0.5 < entry["share"] < 1
    assert "Atan" in intarsia("kernels", "open.onnx", "--dim", "n=2").stdout


def test_starting_the_command_imports_nothing_heavy():
    script = "import sys, intarsia_cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"celery", "fastapi", "numpy", "onnx", "onnxruntime", "sqlalchemy"} & set(loaded)
