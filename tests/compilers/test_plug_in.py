"""The example backend, installed as a package."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from intarsia.frontend.files import read_arrays, write_arrays
from tests.cli.commands import intarsia
from tests.support.graphs import model_of, saved, weights

EXAMPLE = Path(__file__).parents[2] / "examples/numpy_backend"


def test_its_entry_point_is_enough(tmp_path, monkeypatch):
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-build-isolation",
        "--target",
        tmp_path / "site",
    ]
    subprocess.run([*install, EXAMPLE], check=True, capture_output=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    w, b, x = weights(8, 5), weights(5), weights(3, 8, seed=2)
    text = "g (float[3,8] x) => (float[3,5] y) { p = MatMul(x, w)  q = Add(b, p)  r = Relu(q)  y = Tanh(r) }"
    tuned = intarsia(
        "tune", saved(model_of(text, w=w, b=b), tmp_path), "--backend", "numpy", "-o", tmp_path / "plan", "--json"
    )
    parts = [(part["rule_name"], len(part["nodes"])) for part in json.loads(tuned.stdout)["partitions"]]
    assert parts == [("numpy.dense", 3), ("onnxruntime.Tanh", 1)]
    write_arrays(tmp_path / "in.npz", {"x": x})
    intarsia("run", tmp_path / "plan", "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz", check=True)
    np.testing.assert_allclose(read_arrays(tmp_path / "out.npz")["y"], np.tanh(np.maximum(x @ w + b, 0)), atol=1e-6)
