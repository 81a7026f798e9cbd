"""Generated CUDA C behaves as the reference does on edge values. It runs in the emulator."""

import numpy as np
import pytest

pytest.importorskip("cupy", reason="needs the cuda extra, whose wheels do not exist for every platform")

from intarsia.backends.cuda.cupy import CupyBackend
from intarsia.kernels.cuda.builder import LONG_REDUCTION, lower_for_gpu
from intarsia.kernels.cuda.nvrtc import run_nvrtc
from intarsia.kernels.cuda.schedule import CudaSchedule
from tests.cuda.emulated import Variant, emulate
from tests.cuda.support import TARGET, images_last
from tests.edges import values
from tests.edges.suites import GENERATED, Formula, suite, suite_of
from tests.support.graphs import graph_of

BY_THREAD = CudaSchedule(block=64, vector=1, reduction="thread")
BY_TEAM = [CudaSchedule(block=64, vector=4, reduction="warp"), CudaSchedule(block=64, vector=2, reduction="block")]
ROW_WISE = ("softmax of rows", "reduction of rows", "normalizations")


def test_every_suite_under_each_way_to_reduce():
    chosen = [(name, {}, BY_THREAD) for name in GENERATED]
    chosen += [(name, {}, schedule) for name in ROW_WISE for schedule in BY_TEAM]
    chosen += [("images", images_last(suite("images").graph), BY_TEAM[0])]
    cases = {id(suite(name).graph): suite(name) for name in GENERATED}
    variants = [Variant(suite(name).graph, layouts, schedule, suite(name).feeds) for name, layouts, schedule in chosen]
    for variant, outputs, fault in emulate(variants):
        assert fault is None
        assert not cases[id(variant.region)].errors(outputs), variant.schedule


def test_long_reductions_in_parts():
    random, length = np.random.default_rng(13), LONG_REDUCTION + 8
    feeds = {"x": values.score_rows(length, random)[3::4], "z": values.feature_rows(length, random)[6::3]}
    formulas = [Formula("t = Mul(x, scale); Softmax(t)"), Formula("LayerNormalization(z, ones)", 1)]
    case = suite_of(feeds, formulas, scale=np.float32(1 / 1.3), ones=np.ones(length, np.float32))
    assert len(lower_for_gpu(case.graph, {}, 16).stages) > len(lower_for_gpu(case.graph, {}).stages)
    for _, outputs, _ in emulate([Variant(case.graph, {}, CudaSchedule(block=64, parts=16), case.feeds)]):
        assert not case.errors(outputs)


@pytest.mark.parametrize(("dtype", "bits"), [("float", 32), ("double", 64)])
def test_a_product_is_rounded_before_it_is_subtracted(dtype, bits):
    """The emulator's compiler merges nothing. NVRTC and the assembler may, unless a product names its rounding."""
    graph = graph_of(f"g ({dtype}[64] x, {dtype}[64] z) => (y) {{ p = Mul(x, x)  y = Sub(p, z) }}")
    ptx = run_nvrtc(CupyBackend().source(graph, {}, {}, TARGET), "sm_90", "PTX")[0].decode()
    assert f"mul.rn.f{bits}" in ptx
    assert "fma." not in ptx
