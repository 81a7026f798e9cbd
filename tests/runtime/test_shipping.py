"""A plan away from the tuner: as C, in the small install, and in the caller's arrays."""

import json
import platform
import shutil
import subprocess
import sys
import venv
from dataclasses import replace
from importlib.metadata import Distribution, distribution
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from typer.testing import CliRunner

import intarsia
from intarsia.export.c.folder import export_c
from intarsia.runtime.dlpack import on_host
from intarsia.runtime.file import read_plan
from intarsia_cli.main import app
from tests.packaging.checkout import ROOT
from tests.ranges.models import decoder
from tests.support.graphs import model_of, weights
from tests.support.jobs import tune_locally
from tests.support.programs import path_with, program

ROWS = np.arange(61) % 40


def run(*command, cwd, status=0):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(autouse=True)
def tools(monkeypatch):
    monkeypatch.setenv("PATH", path_with("g++"))


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")

    def tune(name, model, **options):
        onnx.save(model, folder / f"{name}.onnx")
        shutil.copy(tune_locally(folder / f"{name}.onnx", folder, threads=2, **options).plan, folder / f"{name}.plan")

    text = """g (int64[n] rows) => (float[n,96] y, int64[1] size)
        { x = Gather(t, rows) y = MatMul(x, w) size = Shape(rows) }"""
    lookup = model_of(text, t=weights(40, 256), w=weights(256, 96))
    lookup.metadata_props.add(key="labels", value="cat\ndog")
    tune("lookup", lookup, backends=["c"], dims={"n": "40..64"})
    dims = {"batch": "1..2", "seq": "1..8", "past": "0..20", "total": "past+seq"}
    tune("decoder", decoder(), backends=["c"], dims=dims, state=["past.*=present.*"])
    noisy = model_of("g (float[4] x) => (float[4] y) { r = RandomUniformLike(x) y = Add(x, r) }")
    tune("noisy", noisy, backends=["onnxruntime"])
    return folder


@pytest.fixture(scope="module", params=["address", "thread"])
def exports(request, plans, tmp_path_factory):
    """Two models, built with one sanitizer."""
    folder, flag = tmp_path_factory.mktemp(request.param), f"-fsanitize={request.param}"
    for name in ("decoder", "lookup"):
        command("export", plans / f"{name}.plan", "--format", "c", "-o", folder / name)
        run("make", "-j2", f"CFLAGS={flag}", cwd=folder / name)
    return folder, flag


def sanitized(*command, **options):
    """Older sanitizers fail where Linux randomises addresses widely, so that is turned off where it may be."""
    fixed_addresses = [program("setarch"), platform.machine(), "-R"]
    permitted = subprocess.run([*fixed_addresses, sys.executable, "-V"], capture_output=True).returncode == 0
    return run(*fixed_addresses * permitted, *command, **options)


def test_a_cpp_program_runs_two_models_from_threads_and_matches_python(plans, exports):
    folder, flag = exports
    ROWS.tofile(folder / "rows.bin")
    intarsia.load_plan(plans / "lookup.plan").run({"rows": ROWS})["y"].tofile(folder / "y.bin")
    for batch in (1, 2):
        session = intarsia.load_plan(plans / "decoder.plan").session()
        for turn, count in enumerate([5, 1, 1, 8, 5, 1]):
            ids = np.random.default_rng(turn).integers(0, 50, (batch, count))
            logits = session.run({"input_ids": ids, "attention_mask": np.ones((batch, session.length + count), int)})[
                "logits"
            ]
            ids.tofile(folder / f"ids-{batch}-{turn}.bin")
            logits.tofile(folder / f"logits-{batch}-{turn}.bin")
    sources = [Path(__file__).with_name("two_models.cpp"), "decoder/libdecoder.a", "lookup/liblookup.a"]
    run(program("g++"), flag, "-I.", *sources, "-pthread", "-o", "both", cwd=folder)
    assert sanitized(folder / "both", cwd=folder) == ""


def test_the_example_takes_and_returns_the_state_in_any_order(plans, exports, tmp_path):
    for name in ("example", "weights.bin"):
        shutil.copy(exports[0] / "decoder" / name, tmp_path)
    feeds = {"input_ids": np.array([[3, 4, 5], [6, 7, 8]]), "attention_mask": np.ones((2, 10), int)}
    feeds |= {"past.0.k": weights(2, 2, 7, 8), "past.0.v": np.asfortranarray(weights(2, 2, 7, 8, seed=1))}
    for name, array in feeds.items():
        np.save(tmp_path / f"{name}.npy", array)
    example = [tmp_path / "example", *(f"{name}.npy" for name in feeds)]
    sanitized(*example, cwd=tmp_path)
    for number, expected in enumerate(intarsia.load_plan(plans / "decoder.plan").run(feeds).values()):
        np.testing.assert_allclose(np.load(tmp_path / f"{number}.npy"), expected, atol=1e-4, strict=True)

    np.save(tmp_path / "past.0.k.npy", weights(2, 3, 7, 8))
    assert "axis 1 of input 'past.0.k' has size 3, but the model takes 2" in sanitized(*example, cwd=tmp_path, status=1)
    content = bytearray((tmp_path / "weights.bin").read_bytes())
    content[len(content) // 2] ^= 128
    (tmp_path / "weights.bin").write_bytes(content)
    assert "is damaged" in sanitized(*example, cwd=tmp_path, status=1)


def test_a_processor_without_the_instructions_is_an_error(plans, tmp_path):
    plan = read_plan(plans / "lookup.plan")
    plan.variants[0].program.steps[0].kernel.settings["extensions"] = ["avx9000"]
    export_c(plan, tmp_path, "lookup")
    run("make", "example", cwd=tmp_path)
    np.save(tmp_path / "rows.npy", ROWS)
    assert "avx9000, which this processor lacks" in run(tmp_path / "example", "rows.npy", cwd=tmp_path, status=1)


def test_what_cannot_be_exported_is_refused_with_the_remedy(plans, tmp_path):
    with pytest.raises(intarsia.BadInputError, match=r"runs '.+' in onnxruntime.*--backend c"):
        export_c(read_plan(plans / "noisy.plan"), tmp_path, "noisy")
    plan = read_plan(plans / "lookup.plan")
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(intarsia.BadInputError, match="new or empty folder"):
        export_c(plan, tmp_path, "lookup")
    variant = plan.variants[0]
    steps = tuple(replace(step, kernel=replace(step.kernel, source=b"")) for step in variant.program.steps)
    old = replace(plan, variants=(replace(variant, program=replace(variant.program, steps=steps)),))
    with pytest.raises(intarsia.BadInputError, match="tune the model again"):
        export_c(old, tmp_path / "old", "lookup")


def needed_by(*requirements):
    """The installed distributions that these bring."""
    found = {}
    for wanted in map(Requirement, requirements):
        if not wanted.marker or wanted.marker.evaluate({"extra": ""}):
            found[canonicalize_name(wanted.name)] = installed = distribution(wanted.name)
            found |= needed_by(*installed.requires or ())
    return found


SMALL_INSTALL = """
import sys, warnings, numpy as np, intarsia
warnings.simplefilter("ignore")
session = intarsia.InferenceSession("lookup.plan")
np.save("tuned.npy", session.run(["y"], {"rows": np.arange(61) % 40})[0])
assert not {"onnx", "onnxruntime"} & sys.modules.keys()
assert session.run(None, {"rows": np.arange(3)})[0].shape == (3, 96) and session.plan.fallback_runs
assert intarsia.load_plan("noisy.plan").run({"x": np.zeros(4)})["y"].any()
intarsia.load_plan("decoder.plan").session().run({"input_ids": [[1]], "attention_mask": [[1]]})
try:
    intarsia.tune
except ImportError as error:
    print(error)
"""


def test_the_small_install_runs_plans_and_adds_little(plans, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "environment", symlinks=True)
    (site,) = tmp_path.glob("environment/lib/*/site-packages")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--target", site]
    run(sys.executable, "-m", "pip", "install", *offline, ROOT / "runtime", cwd=tmp_path)
    added = sum(file.stat().st_size for file in site.rglob("*") if file.is_file())
    (own,) = site.glob("intarsia_runtime-*.dist-info")
    base = needed_by("numpy", "onnxruntime")
    for name, installed in needed_by(*Distribution.at(own).requires).items():  # it sees only what it declares
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(installed.locate_file(top))
        added += 0 if name in base else sum(file.locate().stat().st_size for file in installed.files)
    assert added < 50e6
    for plan in plans.glob("*.plan"):
        shutil.copy(plan, tmp_path)
    assert "pip install ." in run(tmp_path / "environment/bin/python", "-c", SMALL_INSTALL, cwd=tmp_path)
    expected = intarsia.load_plan(plans / "lookup.plan").run({"rows": ROWS})["y"]
    np.testing.assert_array_equal(np.load(tmp_path / "tuned.npy"), expected)


def test_a_session_describes_the_model_as_onnx_runtime_does(plans):
    ours, theirs = intarsia.InferenceSession(plans / "lookup.plan"), onnxruntime.InferenceSession(plans / "lookup.onnx")

    def described(session):
        ports, meta = session.get_inputs() + session.get_outputs(), session.get_modelmeta()
        return [(port.name, port.type, port.shape) for port in ports], meta.graph_name, meta.custom_metadata_map

    assert described(ours) == described(theirs)
    size, y = ours.run(["size", "y"], {"rows": ROWS})
    np.testing.assert_allclose(y, theirs.run(None, {"rows": ROWS})[0], atol=1e-3)
    assert size == [61]
    with pytest.raises(intarsia.BadInputError, match="no output 'z'"):
        ours.run(["z"], {"rows": ROWS})


class ForeignTensor:
    """Speaks DLPack, and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("order", "CF")
def test_run_writes_into_the_callers_tensors(plans, order):
    plan, y = intarsia.load_plan(plans / "lookup.plan"), np.zeros((61, 96), np.float32, order)
    given = ForeignTensor(y)
    assert plan.run({"rows": ForeignTensor(ROWS)}, {"y": given})["y"] is given
    np.testing.assert_array_equal(y, plan.run({"rows": ROWS})["y"])
    with pytest.raises(intarsia.BadInputError, match=r"is float32\[61,96\], but its array is float32\[60,96\]"):
        plan.run({"rows": ROWS}, {"y": y[:60]})


def test_a_bfloat16_tensor_is_shared_through_dlpack():
    import jax.numpy as jnp

    tensor = jnp.asarray(np.array([1.5, -2], ml_dtypes.bfloat16))
    shared = on_host("x", tensor)
    assert (shared.dtype, shared.tolist()) == (ml_dtypes.bfloat16, [1.5, -2])
    assert shared.ctypes.data == tensor.unsafe_buffer_pointer()


def test_inspect(plans):
    text = command("inspect", plans / "decoder.plan")
    assert "past.0.k: float32 [batch, 2, past, 8], state from present.0.k" in text and "seq=1..8" in text
    (size,) = json.loads(command("inspect", plans / "noisy.plan", "--json"))["sizes"]
    assert size["backends"] == {"onnxruntime": 1} and size["speedups"]["onnxruntime"] > 0 < size["latency_us"]
