"""A saved plan, as a program uses it."""

import json
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import intarsia
from intarsia.devices import cpu
from intarsia.runtime.arena import Allocation, place
from tests.support.graphs import model_of, saved, weights
from tests.support.jobs import tune_locally

TABLE, PROJECTION = weights(50, 64), weights(64, 48, seed=1)


def expected(ids):
    return np.tanh(TABLE[ids] @ PROJECTION)


@pytest.fixture(scope="module", params=["c", "onnxruntime", "openvino"])
def path(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    text = "g (int64[1,n] ids) => (float[1,n,48] y) { e = Gather(table, ids)  p = MatMul(e, w)  y = Tanh(p) }"
    model = saved(model_of(text, table=TABLE, w=PROJECTION), folder)
    finish = tune_locally(model, folder, dims={"n": 200}, backends=[request.param])
    assert {part.backend for part in finish.result.partitions} == {request.param}
    model.unlink()
    return finish.plan


def ids_for(seed, length=200):
    return np.random.default_rng(seed).integers(-50, 50, (1, length))


def test_threads_share_a_plan_and_own_their_results_with_no_compiler(path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    plan = intarsia.load_plan(path)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: plan.run({"ids": ids_for(seed)})["y"], range(200)))
    for seed, result in enumerate(results):
        np.testing.assert_allclose(result, expected(ids_for(seed)), atol=1e-5)
        assert result.flags.writeable


def test_loading_imports_no_kernel_generator(path):
    script = "import sys, intarsia; intarsia.load_plan(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True).stdout
    assert "intarsia.runtime.file" in modules
    assert "intarsia.kernels.lowering" not in modules


def test_an_index_out_of_range_names_the_tensor_and_spoils_nothing(path):
    plan, ids = intarsia.load_plan(path), ids_for(0)
    with pytest.raises(intarsia.BadInputError, match=r"tensor 'ids' holds an index outside \[-50, 49\]"):
        plan.run({"ids": np.where(np.arange(200) == 150, 50, ids)})
    np.testing.assert_allclose(plan.run({"ids": ids})["y"], expected(ids), atol=1e-5)


def test_another_size_runs_in_the_fallback_with_a_warning(path):
    with pytest.warns(intarsia.FallbackWarning, match=r"tuned for \[1, 200\]"):
        result = intarsia.load_plan(path).run({"ids": ids_for(0, 7)})["y"]
    np.testing.assert_allclose(result, expected(ids_for(0, 7)), atol=1e-5)


def test_arrays_as_users_make_them(path):
    plan, ids = intarsia.load_plan(path), ids_for(0)
    for array in (ids.astype(np.int32), ids.tolist(), np.repeat(ids, 2, 1)[:, ::2], ids.astype(">i8")):
        np.testing.assert_allclose(plan.run({"ids": array})["y"], expected(ids), atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "input 'ids' is missing"),
        ({"id": ids_for(0)}, "no input 'id'; its inputs are 'ids'"),
        ({"ids": ids_for(0)[0]}, r"has shape \[200\], but the model takes int64\[1,n\]"),
        ({"ids": ids_for(0).reshape(2, 100)}, r"has shape \[2, 100\]"),
        ({"ids": ids_for(0) / 2}, "is float64"),
    ],
)
def test_bad_inputs(path, inputs, message):
    with pytest.raises(intarsia.BadInputError, match=message):
        intarsia.load_plan(path).run(inputs)


@pytest.mark.parametrize("path", ["c"], indirect=True)
def test_a_cpu_without_the_instructions_uses_the_fallback(path, monkeypatch):
    lacking = cpu.InstructionSet(("NO_SUCH_FEATURE",), (), 4, 16)
    monkeypatch.setitem(cpu.INSTRUCTION_SETS, cpu.cpu_device().isa, lacking)
    with pytest.warns(intarsia.FallbackWarning, match="which this CPU lacks"):
        plan = intarsia.load_plan(path)
    np.testing.assert_allclose(plan.run({"ids": ids_for(0)})["y"], expected(ids_for(0)), atol=1e-5)


@pytest.mark.parametrize("path", ["c"], indirect=True)
def test_files_that_are_not_whole_plans(path, tmp_path):
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-100])
    (tmp_path / "spoilt").write_bytes(path.read_bytes().replace(TABLE[9].tobytes(), TABLE[8].tobytes()))
    with zipfile.ZipFile(tmp_path / "newer", "w") as archive:
        archive.writestr("plan.json", json.dumps({"format": 99}))
    for name, message in (
        ("cut", "not a plan, or is damaged"),
        ("spoilt", "damaged"),
        ("newer", "upgrade Intarsia"),
        ("absent", "cannot read"),
    ):
        with pytest.raises(intarsia.BadInputError, match=message):
            intarsia.load_plan(tmp_path / name)


@pytest.mark.parametrize("seed", range(5))
def test_blocks_alive_together_never_overlap_and_others_share(seed):
    random = np.random.default_rng(seed)
    blocks = [Allocation(int(random.integers(1, 5000)), first, first + int(random.integers(4))) for first in range(60)]
    offsets, size = place(blocks)
    for step in range(64):
        live = sorted((at, at + b.nbytes) for at, b in zip(offsets, blocks, strict=True) if b.first <= step <= b.last)
        assert all(end <= start for (_, end), (start, _) in zip(live, [*live[1:], (size, 0)], strict=False))
    assert size < sum(block.nbytes for block in blocks) / 4
