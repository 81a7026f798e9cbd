"""A saved plan, as a program uses it."""

import json
import os
import pickle
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

import httpx2
import numpy as np
import pytest

import intarsia
from intarsia.backends.engines import open_tuning_engine
from intarsia.backends.registry import get_backend
from intarsia.devices import cpu
from intarsia.kernels.toolchain import build_library
from intarsia.runtime.arena import Allocation, place, stack
from intarsia.runtime.cpu.native import load_library
from intarsia.runtime.file import plan_bytes, read_plan
from intarsia.runtime.guards import SizeGuard
from tests.support.graphs import graph_of, model_of, random_feeds, saved, weights
from tests.support.jobs import tune_locally
from tests.support.kernels import assert_matches_reference, cpu_target, whole_region

BACKENDS = ["c", "onnxruntime", "openvino"]
TABLE, PROJECTION = weights(50, 64), weights(64, 48, seed=1)


def expected(ids):
    return np.tanh(TABLE[ids] @ PROJECTION)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    @cache
    def tuned(backend):
        folder = tmp_path_factory.mktemp("plan")
        text = "g (int64[1,n] ids) => (float[1,n,48] y) { e = Gather(table, ids)  p = MatMul(e, w)  y = Tanh(p) }"
        model = saved(model_of(text, table=TABLE, w=PROJECTION), folder)
        finish = tune_locally(model, folder, dims={"n": 200}, backends=[backend], threads=2)
        assert {part.backend for part in finish.result.partitions} == {backend}
        model.unlink()
        return finish.plan

    return tuned


@pytest.fixture(params=BACKENDS)
def path(request, tuned):
    return tuned(request.param)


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


def python(script, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout


def assert_right(plan):
    np.testing.assert_allclose(plan.run({"ids": ids_for(0)})["y"], expected(ids_for(0)), atol=1e-5)
    assert not plan.fallback_runs


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_plan_imports_only_the_runtime_and_its_own_backends(tuned, backend):
    script = "import sys, intarsia; intarsia.load_plan(sys.argv[1]).run({'ids': [[0] * 200]}); print(*sys.modules)"
    modules = set(python(script, tuned(backend)).split())
    assert modules & {"onnx", "onnx_ir", "ml_dtypes", "lark", "onnxruntime", "openvino"} == {backend} - {"c"}
    parts = {name.split(".")[1] for name in modules if name.startswith("intarsia.")}
    assert parts <= {"runtime", "graph", "layout", "devices", "errors", "telemetry", "limits", "paths"}


def test_a_forking_server_recycles_its_workers_while_the_files_are_overwritten(tuned, tmp_path):
    paths = [shutil.copy(tuned(backend), tmp_path / backend) for backend in BACKENDS]
    with socket.create_server(("127.0.0.1", 0)) as listener, (tmp_path / "log").open("w") as log:
        options = ["--preload", "--workers=2", "--max-requests=2", "--timeout=120", "--no-control-socket"]
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options, f"--bind=fd://{listener.fileno()}", "served_plans"],
            cwd=Path(__file__).parent,
            env={**os.environ, "PLANS": json.dumps(list(map(str, paths)))},
            pass_fds=[listener.fileno()],
            stderr=log,
        )
        first_answers = {}
        try:
            for seed in range(12):
                url, ids = f"http://127.0.0.1:{listener.getsockname()[1]}", ids_for(seed)
                answer = httpx2.post(url, json=ids.tolist(), timeout=60, trust_env=False).json()
                np.testing.assert_allclose(answer["outputs"], [expected(ids)] * len(paths), atol=1e-5)
                assert answer["fallbacks"] == 0
                first_answers.setdefault(answer["pid"], answer)
                for file in paths:  # in place, as `cp` does: with other bytes, or with none yet
                    file.write_bytes(b"\x7f" * 200_000 * (seed % 2))
        finally:
            server.terminate()
            assert server.wait(60) == 0
    assert len(first_answers) >= 6
    needed = [1, 1, min(2, cpu.usable_cores())]  # OpenVINO computes on none of the caller's threads
    assert all(np.greater_equal(each["started"], needed).all() for each in first_answers.values()), "too few threads"
    assert not re.search("ERROR|WARNING|CRITICAL", text := (tmp_path / "log").read_text()), text


def test_children_forked_in_the_middle_of_runs_work_and_exit(tuned):
    script = """
        import os, signal, sys, threading, intarsia, numpy as np
        plans, feeds = [intarsia.load_plan(path, threads=2) for path in sys.argv[1:]], {"ids": [list(range(50)) * 4]}
        expected, done, wrong = [plan.run(feeds)["y"] for plan in plans], threading.Event(), []

        def right(number):
            return np.array_equal(plans[number].run(feeds)["y"], expected[number])

        def keep_running(number):
            while not done.is_set():
                wrong.extend([number] * (not right(number)))

        threads = [threading.Thread(target=keep_running, args=[n]) for n in range(len(plans))]
        for thread in threads:
            thread.start()
        for _ in range(4):
            if not os.fork():
                signal.alarm(60)
                sys.exit(not all(map(right, range(len(plans)))))
            print(os.wait()[1])
        print(all(thread.is_alive() for thread in threads), wrong)
        done.set()
    """
    assert python(script, *map(tuned, BACKENDS)).split() == ["0"] * 4 + ["True", "[]"]


@pytest.mark.parametrize("backend", ["c", "onnxruntime"])
@pytest.mark.parametrize("threads", [1, 3])
def test_all_sizes_and_callers_share_one_set_of_threads(tuned, backend, threads):
    manifest = read_plan(tuned(backend))
    others = [replace(manifest.variants[0], guard=SizeGuard(((1, size),))) for size in range(7)]
    content, meeting = plan_bytes(replace(manifest, variants=(*others, *manifest.variants))), threading.Barrier(8)

    def call(_):
        meeting.wait()
        for _ in range(20):
            assert_right(plan)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: meeting.wait(), range(8)))
        before = set(os.listdir("/proc/self/task"))
        plan = intarsia.load_plan(content, threads=threads)
        list(pool.map(call, range(8)))
        assert len(set(os.listdir("/proc/self/task")) - before) == threads - 1 == plan.threads - 1


def test_openvino_pins_no_thread(tuned):
    plan = intarsia.load_plan(tuned("openvino"), threads=1)
    assert_right(plan)
    (step,) = plan._variants[0][1]._parts[1]
    assert not step._model.get_property("ENABLE_CPU_PINNING")


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2"])
def test_a_bad_number_of_threads(threads):
    with pytest.raises(intarsia.BadInputError, match="threads must be a whole number"):
        intarsia.load_plan("model.plan", threads=threads)


def test_a_plan_is_saved_and_pickled_after_its_file_is_gone(path, tmp_path):
    file = shutil.copy(path, tmp_path / "plan")
    plan = intarsia.load_plan(file, threads=3)
    file.write_bytes(b"")
    file.chmod(0o600)
    plan.save(str(file))
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (path.read_bytes(), 0o600)
    copy = pickle.loads(pickle.dumps(plan))
    assert_right(copy)
    assert copy.threads == 3
    with pytest.raises(intarsia.BadInputError, match=r"cannot write .*: Is a directory"):
        plan.save(tmp_path)
    assert not list(tmp_path.parent.glob(".*.partial"))


def test_no_folder_need_be_writable(path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/proc")  # not even root can make a file there
    assert_right(intarsia.load_plan(path))


def test_libraries_are_told_apart_and_hold_no_descriptor():
    binaries = [build_library(f"int which(void) {{ return {number}; }}", ()) for number in range(3)]
    before = set(os.listdir("/proc/self/fd"))
    libraries = list(map(load_library, binaries))
    assert [library.functions.which() for library in libraries] == [0, 1, 2]
    assert set(os.listdir("/proc/self/fd")) <= before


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
        ({"ids": ids_for(0), "id": ids_for(0)}, "no input 'id'"),
        ({"ids": ids_for(0)[0]}, r"has shape \[200\], but the model takes int64\[1,n\]"),
        ({"ids": ids_for(0).reshape(2, 100)}, r"has shape \[2, 100\]"),
        ({"ids": ids_for(0) / 2}, "is float64"),
    ],
)
def test_bad_inputs(path, inputs, message):
    plan = intarsia.load_plan(path)
    assert_right(plan)  # the checks that a known signature skips still hold for the others
    with pytest.raises(intarsia.BadInputError, match=message):
        plan.run(inputs)


@pytest.mark.parametrize("path", ["c"], indirect=True)
def test_a_cpu_without_the_instructions_uses_the_fallback(path, monkeypatch):
    lacking = cpu.InstructionSet("lacking", ("NO_SUCH_FEATURE",), (), 4, 16)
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


def test_a_flipped_byte_outside_the_blobs_is_refused_or_changes_nothing(tuned):
    content = tuned("c").read_bytes()
    directory, refused = content.index(b"PK\x01\x02", content.rindex(b'"orders"')), 0
    for position in [*range(64), *range(directory, len(content))]:
        flipped = bytearray(content)
        flipped[position] ^= 0xFF
        try:
            assert plan_bytes(read_plan(flipped)) == content
        except intarsia.BadInputError as error:
            refused += "damaged" in str(error)
    assert refused > 100


def test_kernels_share_the_weights_that_they_pack_alike_whatever_else_they_read():
    target, backend, other = cpu_target(), get_backend("c"), weights(64, 48, seed=2)
    engine = open_tuning_engine(target)

    def prepared(rows, projection):
        text = f"g (float[{rows},64] x) => (float[{rows},48] y) {{ p = MatMul(x, w)  y = Add(p, position) }}"
        region = whole_region(graph_of(text, w=projection, position=weights(rows, 48)))
        region = replace(region, constants={**region.constants, "w": projection})
        kernel = backend.compile(region, {}, {}, target)
        step = backend.load(kernel, [region.constants[name] for name in kernel.constants], target, engine)
        assert_matches_reference(region, random_feeds(region))
        return step, set(step.addresses[len(kernel.constants) :])

    (_, first), (_, second), (_, third) = _held = [
        prepared(*each) for each in ((24, PROJECTION), (48, PROJECTION), (24, other))
    ]
    assert first & second and not first & third


@pytest.mark.parametrize("seed", range(5))
def test_blocks_alive_together_never_overlap_and_others_share(seed):
    random = np.random.default_rng(seed)
    blocks = [Allocation(int(random.integers(1, 5000)), first, first + int(random.integers(4))) for first in range(60)]
    stacking = stack(blocks)
    if seed % 2:  # as at other run-time sizes
        blocks = [replace(block, nbytes=int(random.integers(1, 5000))) for block in blocks]
    offsets, size = place(stacking, [block.nbytes for block in blocks])
    for step in range(64):
        live = sorted((at, at + b.nbytes) for at, b in zip(offsets, blocks, strict=True) if b.first <= step <= b.last)
        assert all(end <= start for (_, end), (start, _) in zip(live, [*live[1:], (size, 0)], strict=False))
    assert size < sum(block.nbytes for block in blocks) / 4
