"""What each schedule promises shows in the code that NVRTC makes of it, and holds for random regions."""

import random
import re
import threading
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from onnx.helper import make_attribute

from intarsia.backends.cuda.cupy import CupyBackend
from intarsia.devices.cuda import cuda_devices
from intarsia.devices.device import Target
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Node, ValueType
from intarsia.graph.session import evaluate
from intarsia.kernels.cuda import nvrtc
from intarsia.kernels.cuda.schedule import CudaSchedule
from intarsia.kernels.lowering.movement import PLACE
from intarsia.runtime.cuda.engine import CudaEngine
from intarsia.tuning.kernel_bench import KernelBench
from tests.cuda.cases import GENERATED, case, ints
from tests.cuda.emulated import Variant, check, compile_with_nvrtc, emulate
from tests.cuda.support import TARGET, assert_matches, feeds_for, images_last, retyped, run_on_engine, whole
from tests.support.graphs import imported, random_feeds, weights
from tests.support.random_graphs import random_model

BACKEND = CupyBackend()


def instructions(region, layouts, **schedule):
    """How often each memory or shuffle instruction stands in the PTX of the region's only stage."""
    ptx = nvrtc.run_nvrtc(BACKEND.source(region, layouts, schedule, TARGET), "sm_90", "PTX")[0].decode()
    assert "stage1" not in ptx
    found = re.findall(r"\b(ld|st)\.(global|shared)(?:\.nc)?(\.v4\.[fub]32)?|\b(shfl)\.", ptx.partition("stage0")[2])
    return Counter(f"{op} {space}{' wide' * bool(wide)}" if op else shuffle for op, space, wide, shuffle in found)


def test_a_residual_and_its_normalisation_are_one_pass():
    body = "s = Add(x, z); y = LayerNormalization(s, gain)"
    region = case("float[128,768] x, float[128,768] z", body, "float y, float s", gain=weights(768))()
    counts = instructions(retyped(region, "float16"), {}, vector=8)
    turns = 768 // 8 // 32
    pivots = 2 * 2  # two values of each operand's row, which show whether it is constant
    assert counts == {"ld global wide": 3 * turns, "ld global": pivots, "st global wide": 2 * turns, "shfl": 2 * 5}


def test_a_transpose_is_wide_on_both_sides():
    region = case("float[256,512] x", "y = Transpose(x)")()
    assert instructions(region, {}) == {"ld global wide": 1, "st shared": 4, "ld shared": 4, "st global wide": 1}
    assert instructions(region, {}, tiled=False) == {"ld global": 4, "st global wide": 1}


def test_depthwise_windows_share_their_pixels():
    region = case("float[1,32,3,16] x", "y = Conv<group=32>(x, w)", w=weights(32, 1, 3, 3))()
    counts = instructions(region, images_last(region, "x") | {"y": (0, 2, 3, 1)}, unroll=8)
    assert counts == {"ld global wide": 3 * (7 + 2) + 3 * 3, "st global wide": 7}  # seven windows in a row


def test_few_rows_read_each_weight_once():
    region = case("float[4,256] x", "y = MatMul(x, w)", w=weights(256, 64))()
    assert instructions(region, {}, unroll=4) == {"ld global wide": 2 * (4 + 1), "shfl": 4 * 5, "st global": 4}


def test_a_schedule_that_spills_is_refused_before_it_is_timed():
    region = case("float[64,64] x", "y = MatMul(x, w)", w=weights(64, 64))()
    assert BACKEND.compile(region, {}, {"block": 128, "vector": 8, "unroll": 8}, TARGET).binary
    for _ in ("compiled", "cached"):
        with pytest.raises(UnsupportedError, match=r"spill \d+ bytes"):  # 64 totals in 64 registers
            BACKEND.compile(region, {}, {"block": 1024, "vector": 8, "unroll": 8}, TARGET)


def test_a_binary_is_compiled_once_for_each_architecture(monkeypatch):
    calls, run = [], nvrtc.run_nvrtc
    monkeypatch.setattr(nvrtc, "run_nvrtc", lambda *arguments: calls.append(arguments[1]) or run(*arguments))
    source = BACKEND.source(GENERATED["scalar"](), {}, {}, TARGET)
    first, other, again = (nvrtc.compile_cuda(source, architecture) for architecture in ("sm_90", "sm_80", "sm_90"))
    assert first == again != other
    assert calls == ["sm_90", "sm_80"]


def test_schedules_compile_side_by_side_on_the_hosts_cores(simulated, monkeypatch):
    monkeypatch.setattr("intarsia.devices.cuda.usable_cores", lambda: 2)
    meeting, run = threading.Barrier(2, timeout=60), nvrtc.run_nvrtc
    monkeypatch.setattr(nvrtc, "run_nvrtc", lambda *arguments: (meeting.wait(), run(*arguments))[1])
    region = case("float[64,64] x", "y = Exp(x)")()
    kernels = []
    workload = SimpleNamespace(
        target=SimpleNamespace(device=cuda_devices()[0]),
        compile=lambda _, schedule: kernels.append(BACKEND.compile(region, {}, schedule, TARGET)),
    )
    KernelBench(workload).compile_ahead([(None, {"vector": 1}), (None, {"vector": 4})])
    assert len({kernel.binary for kernel in kernels}) == 2


def test_wide_tiles_of_halves_and_more_operands_than_shared_memory_holds():
    body = "; ".join(f"{name}t = Transpose({name})" for name in "abc") + "; y = Sum(at, bt, ct)"
    region = retyped(case(", ".join(f"float[72,80] {name}" for name in "abc"), body)(), "float16")
    check([Variant(region, {}, CudaSchedule(vector=8), feeds_for(region))])


def test_a_long_row_is_a_loop_in_each_pass():
    region = case("float[2,4200] x", "s = Relu(x); y = Softmax(s)", "float y, float s")()
    schedules = [CudaSchedule(block=64, reduction=team) for team in ("warp", "block")]
    for schedule, threads in zip(schedules, (32, 64), strict=True):
        source = BACKEND.source(region, {}, schedule.model_dump(), TARGET)
        # The peak, the total and the results, each over 1050 vectors.
        assert re.findall(r"for \(.* < (\d+); \w+ \+= (\d+)\)", source) == [("1050", str(threads))] * 3
    short = case("float[2,256] x", "s = Relu(x); y = Softmax(s)", "float y, float s")()
    assert "for (" not in BACKEND.source(short, {}, schedules[0].model_dump(), TARGET)
    check([Variant(region, {}, schedule, feeds_for(region)) for schedule in schedules])


LONG = {
    "softmax": (case("float[2,8219] x", "y = Softmax(x)"), False),
    "layer norm": (case("float[1,8192] x", "y = LayerNormalization(x, gain)", gain=weights(8192)), False),
    "maximum of all": (case("float[3,37,79] x", "y = ReduceMax(x)"), False),
    "pool, channels last": (case("float[2,8,91,93] x", "y = GlobalAveragePool(x)"), True),
    "two axes apart": (case("int32[50,3,170] x", "y = ReduceSum(x, axes)", "int32 y", axes=ints(0, 2)), False),
}


def long_variants():
    for make, last in LONG.values():
        region = make()
        layouts = images_last(region, ["x"]) if last else {}
        space = BACKEND.schedules(region, layouts, TARGET).schedules
        for parts in (16, 128):
            schedule = next(schedule for schedule in space if schedule["parts"] == parts)
            yield Variant(region, layouts, CudaSchedule(**schedule), feeds_for(region))


def test_a_long_reduction_is_spread_over_several_blocks():
    variants = list(long_variants())
    check(variants)
    sources = [BACKEND.source(each.region, each.layouts, each.schedule.model_dump(), TARGET) for each in variants]
    compile_with_nvrtc(sources[::2], ["sm_80"])
    assert int(re.search(r"<<<(\d+),", sources[3])[1]) > 1  # of the layer norm's one row
    product = case("float[1,4096] x", "y = MatMul(x, w)", w=weights(4096, 2))()
    assert {schedule["parts"] for schedule in BACKEND.schedules(product, {}, TARGET).schedules} == {1}


@pytest.mark.gpu
def test_generated_kernels_of_long_reductions_on_a_card():
    for variant in long_variants():
        check_on_a_card(variant)


def test_an_early_kernel_touches_no_memory_before_it_has_waited():
    source = BACKEND.source(GENERATED["layer norm"](), {}, {"early": True}, TARGET)
    before, wait, after = nvrtc.run_nvrtc(source, "sm_90", "PTX")[0].decode().partition("griddepcontrol.wait")
    assert wait and not re.search(r"(ld|st)\.global", before) and "ld.global" in after and ".nc" not in after
    ampere = replace(TARGET, device=replace(TARGET.device, isa="sm_80"))
    with pytest.raises(UnsupportedError, match="compute capability 9"):
        BACKEND.compile(GENERATED["layer norm"](), {}, {"early": True}, ampere)


def test_a_window_of_a_concat_is_written_and_the_rest_left_alone():
    """Windows that start on and off a vector's edge, written directly and through tiles."""
    inner, tried = case("float[2,8,3,4] x", "y = Relu(x)")(), []
    for start in (4, 5):
        place = Node("window", PLACE, ("y",), ("whole",), {"starts": make_attribute("starts", [0, start, 0, 0])})
        types = {**inner.types, "whole": ValueType(np.dtype(np.float32), (2, 16, 3, 4))}
        region = replace(inner, nodes=(*inner.nodes, place), outputs=("whole",), types=types)
        orders = [{}, images_last(region), images_last(region, ["x"]), images_last(region, ["whole"])]
        tried += [Variant(region, layouts, CudaSchedule(block=64), feeds_for(inner)) for layouts in orders]
    for variant, outputs, _ in emulate(tried):
        start, expected = variant.region.nodes[-1].attr("starts")[1], np.full((2, 16, 3, 4), np.nan, np.float32)
        expected[:, start : start + 8] = np.maximum(variant.feeds["x"], 0)
        np.testing.assert_array_equal(outputs["whole"], expected)


def random_variant(seed):
    choose, graph = random.Random(seed), imported(random_model(seed))
    region = whole(graph)
    ranks = {name: len(region.types[name].dims) for name in region.inputs + region.outputs}
    layouts = {name: tuple(choose.sample(range(rank), rank)) for name, rank in ranks.items() if choose.random() < 0.4}
    schedule = CudaSchedule(
        block=choose.choice([32, 64, 128]),
        vector=choose.choice([1, 2, 4, 8]),
        unroll=choose.choice([1, 2, 4, 8]),
        reduction=choose.choice(["thread", "warp", "block"]),
    )
    return Variant(region, layouts, schedule, {n: np.asarray(v) for n, v in random_feeds(graph, seed).items()})


def test_random_regions_in_random_layouts_and_schedules():
    check([random_variant(seed) for seed in range(12)])


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(24))
def test_generated_kernels_of_random_regions_on_a_card(seed):
    check_on_a_card(random_variant(seed))


def check_on_a_card(variant):
    target = Target(device=cuda_devices()[0])
    region, schedule = variant.region, variant.schedule.model_dump()
    for outputs in run_on_engine(CudaEngine(), BACKEND, region, variant.layouts, schedule, variant.feeds, target):
        assert_matches(outputs, evaluate(region, variant.feeds), tolerance=1e-4)
