"""A backend's failures become stored outcomes, and the job still ends with a right plan."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import create_engine, text

import intarsia
from intarsia_store.settings import Settings
from tests.cli.commands import error_of
from tests.cli.commands import intarsia as command
from tests.support.graphs import model_of, saved


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """The command, with the faulty backend installed through its entry point alone."""
    site = tmp_path / "site"
    (site / "faulty-1.dist-info").mkdir(parents=True)
    (site / "faulty-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1\n")
    (site / "faulty-1.dist-info/entry_points.txt").write_text(
        "[intarsia.backends]\nfaulty = faulty_backend:FaultyBackend\n"
    )
    shutil.copy(Path(__file__).with_name("faulty_backend.py"), site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("INTARSIA_KERNEL_TIMEOUT", "8")

    def run(model):
        result = command("tune", saved(model, tmp_path), "--backend", "faulty", "--json", "-o", tmp_path / "plan")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout), intarsia.load_plan(tmp_path / "plan")

    monkeypatch.syspath_prepend(site)
    return run


def test_four_kinds_of_failure_are_stored(tune, home):
    job, plan = tune(
        model_of("g (float[8] x) => (float[8] y) { a = Abs(x)  b = Neg(a)  c = Sigmoid(b)  d = Tanh(c)  y = Relu(d) }")
    )
    with create_engine(Settings.embedded(home).database_url).connect() as database:
        stored = dict(database.execute(text("SELECT ops, outcome FROM costs WHERE backend = 'faulty'")).all())
    assert stored == {"Abs": "ok", "Neg": "wrong", "Sigmoid": "unsupported", "Tanh": "hung", "Relu": "crashed"}
    assert [part["nodes"] for part in job["partitions"] if part["backend"] == "faulty"] == [["Abs#0"]]
    x = np.linspace(-2, 2, 8, dtype=np.float32)
    np.testing.assert_allclose(plan.run({"x": x})["y"], np.tanh(1 / (1 + np.exp(np.abs(x)))), 1e-5)


def test_a_cached_kernel_that_is_wrong_for_other_weights_is_found_and_replaced(tune):
    graph = "g (float[4] x) => (float[4] y) { a = Abs(x)  y = Mul(a, w) }"
    positive, mixed = np.float32([1, 2, 3, 4]), np.float32([1, -2, 3, -4])

    def backends(weights):
        job, plan = tune(model_of(graph, w=weights))
        np.testing.assert_allclose(plan.run({"x": -positive})["y"], positive * weights)
        return [part["backend"] for part in job["partitions"]]

    assert backends(positive) == ["faulty", "faulty"]
    assert backends(mixed) == ["faulty", "onnxruntime"]
    assert backends(positive) == ["faulty", "faulty"]


def test_a_loop_that_never_ends_is_bad_input(tmp_path, monkeypatch):
    monkeypatch.setenv("INTARSIA_LOOP_TIMEOUT", "2")
    model = model_of(
        """g (float[2] x) => (float[2] y) { [spin] y = Loop("", yes, x) <body = body (int64 i, bool go, float[2] v)
           => (bool again, float[2] w) { again = Identity(go)  w = Neg(v) }> }""",
        yes=True,
    )
    message = " ".join(error_of(command("tune", saved(model, tmp_path), "-o", tmp_path / "plan"), 2).split())
    assert "Loop in node 'spin' may never end" in message
    assert "trip count" in message
