"""Plans of format 1 run on their own kernels. Release 0.1.0 wrote the files, on a CPU with AVX-512."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import intarsia
from intarsia.devices.cpu import supports
from intarsia.runtime import format_1
from intarsia.runtime.file import plan_bytes, read_plan
from intarsia.runtime.sharded import ranks
from tests.formats.make import FOLDER, WEIGHTS

DATA = Path(__file__).with_name("data")


@pytest.fixture(params=["as released", "saved again"])
def load(request):
    """On a CPU that lacks their instructions, the plans must still be right, in the fallback."""

    def load(path):
        source = path if request.param == "as released" else plan_bytes(read_plan(path))
        with warnings.catch_warnings(action="error" if supports("avx512") else "ignore"):
            return intarsia.load_plan(source, threads=2)

    return load


def rows(count):
    return np.linspace(-2, 2, count * 8, dtype=np.float32).reshape(count, 8)


def assert_no_fallback(plan):
    assert bool(plan.fallback_runs) != supports("avx512")


def test_generated_and_runtime_steps(load):
    plan = load(FOLDER / "plan-1.zip")
    np.testing.assert_allclose(plan.run({"x": rows(2)})["y"], np.maximum(rows(2) @ WEIGHTS, 0), atol=1e-5)
    assert_no_fallback(plan)


def test_sizes_with_their_own_constants_a_memory_order_and_strings(load):
    plan, counts = load(DATA / "format-1-sizes.zip"), [3, 5] * 50
    with ThreadPoolExecutor(4) as pool:
        for count, found in zip(counts, pool.map(lambda n: plan.run({"x": rows(n)}), counts), strict=True):
            np.testing.assert_allclose(found["y"], rows(count) @ WEIGHTS + np.arange(count)[:, None], atol=1e-5)
            assert found["labels"].tolist() == ["cat", "é"]
    assert plan.orders == {"x": (1, 0)}
    assert_no_fallback(plan)


def test_a_sharded_plan(load, monkeypatch):
    monkeypatch.setattr(ranks, "usable_cores", lambda: 1)
    plan = load(DATA / "format-1-sharded.zip")
    np.testing.assert_allclose(plan.run({"x": rows(2)})["y"], np.maximum(rows(2) @ WEIGHTS, 0), atol=1e-5)
    assert_no_fallback(plan)
    (variant,) = read_plan(DATA / "format-1-sharded.zip").variants
    assert (variant.guard.shapes, variant.program.mesh, len(variant.program.stages)) == (((2, 8),), "x=2", 2)


def test_the_element_types_are_onnxs():
    names = [onnx.helper.tensor_dtype_to_np_dtype(code).name for code in range(1, len(format_1.DTYPES))]
    assert list(format_1.DTYPES[1:]) == names
