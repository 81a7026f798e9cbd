"""Generated kernels compile with NVRTC, and match the reference in the emulator."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from intarsia.backends.cuda.cupy import CupyBackend
from intarsia.backends.protocol import Generator
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.frontend.importer import import_model
from intarsia.graph.ir import BFLOAT16
from intarsia.graph.session import evaluate
from intarsia.kernels.cuda.nvrtc import compile_cuda, run_nvrtc
from intarsia.kernels.cuda.schedule import CudaSchedule
from intarsia.kernels.lowering import LOWERERS
from intarsia.kernels.printer import C_TYPES
from intarsia.measure.values import trace
from intarsia.rules import enumerate_candidates, members, parse_spec
from tests.cuda.cases import GENERATED, case, ints
from tests.cuda.emulated import Variant, check, emulate
from tests.cuda.support import TARGET, assert_matches, feeds_for, images_last, retyped
from tests.support.graphs import HAZARDS, weights

BACKEND = CupyBackend()
STRATEGIES = [
    CudaSchedule(block=64, vector=1, reduction="thread"),
    CudaSchedule(block=128, vector=4, unroll=4, reduction="warp"),
    CudaSchedule(block=256, vector=2, reduction="block"),
]


def variants(region, schedules, feeds=None):
    feeds = feeds or feeds_for(region)
    all_layouts = [{}, images_last(region)] if images_last(region) else [{}]
    return [Variant(region, layouts, schedule, feeds) for layouts in all_layouts for schedule in schedules]


def space_of(region):
    return [CudaSchedule(**schedule) for schedule in BACKEND.schedules(region, {}, TARGET).schedules]


@pytest.mark.parametrize("name", GENERATED)
def test_each_template_matches_the_reference(name):
    check(variants(GENERATED[name](), STRATEGIES))


def test_every_offered_schedule_is_right_and_distinct():
    region = case("float[3,520] x", "y = Softmax(x)")()
    schedules = space_of(region)
    assert {schedule.reduction for schedule in schedules} == {"warp", "block"}
    assert {schedule.vector for schedule in schedules} == {2, 4}
    assert len({BACKEND.source(region, {}, schedule.model_dump(), TARGET) for schedule in schedules}) == len(schedules)
    check(variants(region, schedules))


def test_a_full_block_of_warps_reduces():
    check(variants(GENERATED["total"](), [CudaSchedule(block=1024, vector=1, reduction="block")]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types(dtype):
    regions = [retyped(GENERATED[name](), dtype) for name in ("bias and gelu", "layer norm", "batch norm", "matmul")]
    schedules = [STRATEGIES[0], CudaSchedule(vector=8, reduction="block")]
    check([variant for region in regions for variant in variants(region, schedules)])


def test_halves_are_summed_in_float32():
    region = retyped(case("float[4096] x", "y = ReduceSum(x)")(), "float16")
    for _, outputs, _ in emulate(variants(region, STRATEGIES, {"x": np.ones(4096, np.float16)})):
        assert outputs["y"] == 4096  # a float16 sum stops at 2048


def test_bfloat16_rounds_to_nearest_even():
    bits = [0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0x7F800001, 0xFFFFFFFF, 0x80000000, 0x00018000]
    values = np.array(bits, np.uint32).view(np.float32)
    region = case("float[8] x", "y = Cast<to=16>(x)", "bfloat16 y")()
    for _, outputs, _ in emulate(variants(region, STRATEGIES[:2], {"x": values})):
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(outputs["y"].astype(np.float32), values.astype(BFLOAT16).astype(np.float32))


def test_every_type_is_moved_and_reduced():
    """Against NumPy, since ONNX Runtime has no reduction for several of them."""
    template = case("float[3,72] x", "m = ReduceMax(x, a); y = Max(x, m)", a=ints(1))()
    regions = [retyped(template, dtype) for dtype in C_TYPES]
    schedule = CudaSchedule(vector=8, reduction="block")
    for variant, outputs, _ in emulate([Variant(region, {}, schedule, feeds_for(region)) for region in regions]):
        x = variant.feeds["x"]
        assert outputs["y"].tobytes() == np.maximum(x, x.max(axis=1, keepdims=True)).tobytes(), x.dtype


def test_float64_uses_its_own_functions():
    check(variants(retyped(GENERATED["odd softmax"](), "float64"), STRATEGIES[1:]))


def test_layout_conversions():
    region = case("float[2,8,3,5] x", "y = Identity(x)")()
    feeds = feeds_for(region)
    check([Variant(region, images_last(region, [name]), schedule, feeds) for name in "xy" for schedule in STRATEGIES])


def test_an_index_out_of_range_is_a_fault_and_reads_nothing_outside():
    region = case("int64[3] tokens", "y = Gather(t, tokens)", t=weights(10, 8))()
    rows = [(0, 9, -10), (0, 10, 1), (-11, 0, 0), (1, 2, 2**32 + 3)]
    tried = [variant for row in rows for variant in variants(region, STRATEGIES[:2], {"tokens": ints(*row)})]
    for variant, outputs, fault in emulate(tried):
        if tuple(variant.feeds["tokens"]) == rows[0]:
            assert fault is None
            assert_matches(outputs, evaluate(region, variant.feeds))
        else:
            assert "tensor 'tokens' holds an index outside [-10, 9]" in fault


def test_integer_division_by_zero_is_a_fault():
    region = case("int32[4] x, int32[4] z", "y = Div(x, z)", "int32 y")()
    for _, _, fault in emulate(variants(region, STRATEGIES[:2], feeds_for(region, z=[1, 2, 0, 3]))):
        assert "divides by zero" in fault


@pytest.mark.parametrize("hazard", json.loads((HAZARDS / "cases.json").read_text()), ids=lambda hazard: hazard["name"])
def test_the_largest_regions_of_a_hazard_model(hazard):
    graph = import_model(HAZARDS / f"{hazard['name']}.onnx", hazard.get("dims", {}))
    arrays = np.load(HAZARDS / f"{hazard['name']}.npz")
    feeds = feeds_for(graph, **{key.removeprefix("in:"): arrays[key] for key in arrays if key.startswith("in:")})
    candidates = enumerate_candidates(graph, parse_spec({"name": "cupy", "rule": BACKEND.rule()}))
    covered, tried = 0, []
    for nodes in sorted((candidate.nodes for candidate in candidates), key=int.bit_count, reverse=True):
        region = graph.extract(members(nodes))
        if not nodes & covered and all(node.kind in LOWERERS and graph.is_static(node) for node in region.nodes):
            covered |= nodes
            values = {name: value.astype(graph.types[name].dtype) for name, value in trace(graph, feeds, region.inputs)}
            tried += variants(region, space_of(region)[:1], values)
    assert tried or not any(graph.is_static(node) and node.kind in LOWERERS for node in graph.nodes)
    check(tried)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_a_file_compiles_alone_and_names_nothing_of_the_graph(architecture):
    region = case("float16[4,64] secret_input", "secret_result = Softmax(secret_input)", "float16 secret_result")()
    source = BACKEND.source(region, {}, {}, TARGET)
    assert isinstance(BACKEND, Generator)
    assert "secret" not in source and "#include" not in source
    assert compile_cuda(source, architecture).code.startswith(b"\x7fELF")


def test_other_names_and_weights_give_the_same_kernel():
    first, second = (
        BACKEND.compile(case(f"float[3,8] {x}", f"y = Mul({x}, w)", w=weights(8, seed=seed))(), {}, {}, TARGET)
        for seed, x in enumerate("ab")
    )
    assert first == second


@pytest.mark.parametrize("name", ["bias and gelu", "layer norm", "concat", "max pool"])
def test_contiguous_accesses_become_vector_instructions(name):
    region = GENERATED[name]()

    def accesses(vector):
        source = BACKEND.source(region, images_last(region), {"vector": vector}, TARGET)
        return set(
            re.findall(r"(ld|st)\.global(?:\.nc)?(\.v\d)?\.[fub]32", run_nvrtc(source, "sm_90", "PTX")[0].decode())
        )

    once_a_row = {("ld", "")} if name == "layer norm" else set()  # the values that its mean starts from
    assert accesses(4) == {("ld", ".v4"), ("st", ".v4"), *once_a_row}
    assert accesses(1) == {("ld", ""), ("st", "")}


def test_indices_widen_only_when_a_buffer_needs_it():
    def source(rows):
        region = case(f"float[{rows},65536] x", "y = Slice(x, s, e)", s=ints(rows - 2), e=ints(rows))()
        return BACKEND.source(region, {}, {}, TARGET)

    assert "long long" not in source(30_000)
    assert "const int" not in source(40_000)
    huge = BACKEND.compile(case("float[40000,65536] x", "y = Softmax(x)")(), {}, {"reduction": "block"}, TARGET)
    assert huge.settings["calls"]["stages"][0]["grid"] == 40_000


def test_wide_indices_give_the_same_results(monkeypatch):
    monkeypatch.setattr("intarsia.kernels.cuda.kernel._index_type", lambda *_: "long long")
    check([variant for name in ("layer norm", "pad") for variant in variants(GENERATED[name](), STRATEGIES[1:])])


def test_regions_of_one_family_have_one_space():
    def space(body, shape="8,256"):
        return BACKEND.schedules(case(f"float[{shape}] x", body)(), {}, TARGET)

    assert space("y = Softmax(x)") == space("a = Relu(x); y = Softmax(a)")
    assert space("y = Softmax(x)").family != space("y = Softmax(x)", "800,256").family


def test_refusals_give_their_reasons():
    with pytest.raises(UnsupportedError, match="no generated kernel for Hardmax"):
        BACKEND.layouts(case("float[4] x", "y = Hardmax(x)")(), [{}], TARGET)
    with pytest.raises(UnsupportedError, match='identifier "missing" is undefined'):
        compile_cuda("__global__ void broken() { missing(); }", "sm_90")
    with pytest.raises(UnavailableError, match="cannot compile for sm_60"):
        BACKEND.version(replace(TARGET.device, isa="sm_60"))
