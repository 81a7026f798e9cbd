"""The README's commands, taken from the README and run."""

import os
import shlex
import subprocess
import sys

import httpx2
import onnx

from tests.cli.commands import intarsia, read_until, started
from tests.docs.pages import README, code
from tests.packaging.checkout import PROJECT, ROOT
from tests.support.graphs import model_of, weights

# A command that is added to the README fails here, until it has a test.
DEMO, TEST, INSTALL, TUNE, SERVE = (
    shlex.split(line, comments=True) for block in code(README, "sh") for line in block.splitlines()
)
(SCRIPT,) = code(README, "python")


def output_of(command, **environment):
    inherited = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MODEL")}
    result = subprocess.run(command, cwd=ROOT, env=inherited | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_demo_tunes_squeezenet():
    installed = [f"--old-file={sys.prefix}/.installed-{extra}" for extra in ("openvino", "cuda")]
    report = output_of([*DEMO, *installed], VENV=sys.prefix, ARGS="--budget 1 --device cpu")
    assert "squeezenet.onnx on " in report and "onnxruntime alone" in report


def test_ci_runs_the_same_tests():
    assert shlex.join(TEST) in (ROOT / ".ci/run").read_text().splitlines()


def test_the_installation_resolves():
    """Against what is installed already. tests/packaging makes real installations."""
    offline = ["--dry-run", "--no-index", "--no-build-isolation"]
    assert f"intarsia-{PROJECT['project']['version']}" in output_of([sys.executable, "-m", *INSTALL, *offline])
    assert INSTALL[-1].strip(".[]") in PROJECT["project"]["optional-dependencies"]  # pip would only warn


def test_a_model_is_tuned_run_and_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g (float[batch,3,224,224] image) => (float[batch,3,224,224] y) { y = Add(image, bias) }"
    bias = weights(3, 1, 1)
    onnx.save(model_of(text, bias=bias), "model.onnx")
    assert TUNE[0] == SERVE[0] == "intarsia"
    tuned = intarsia(*TUNE[1:])
    assert tuned.returncode == 0, tuned.stderr

    names = {}
    exec(SCRIPT, names)
    assert (names["outputs"]["y"] == bias).all()

    with started(*SERVE[1:], "--port", 0, "--workers", 0) as serve:
        url = read_until(serve, r"Serving at (\S+) ")[1]
        assert "<title>Intarsia" in httpx2.get(url, trust_env=False).text
        (job,) = httpx2.get(f"{url}/v1/jobs", trust_env=False).json()["items"]
    assert (job["graph_name"], job["state"]) == ("model.onnx", "succeeded")
