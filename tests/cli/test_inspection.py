"""The commands that look at a machine or a model, and run no job."""

import json
import subprocess
import sys
from pathlib import Path

from tests.cli.commands import intarsia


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


def test_starting_the_command_imports_nothing_heavy():
    script = "import sys, intarsia_cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"celery", "fastapi", "numpy", "onnx", "onnxruntime", "sqlalchemy"} & set(loaded)
