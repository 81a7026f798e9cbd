"""cuBLASLt calls, made with the real library's descriptors and interpreted in NumPy."""

import ctypes
import re
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from intarsia.backends.cuda.cublas import CublasBackend
from intarsia.backends.cuda.cupy import CupyBackend
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.rules import enumerate_candidates, node_names, parse_spec
from intarsia.runtime.cuda.cublas.library import SIGNATURES, HeuristicResult, library
from tests.cuda.cases import ERF_GELU, PRODUCTS, case, ints
from tests.cuda.library_cases import FOLDED, PACKED, POINTWISE
from tests.cuda.models import narrow_product
from tests.cuda.simulated.cublas import WORKSPACES, enum, header
from tests.cuda.support import TARGET, check_backend, images_last, retyped, whole
from tests.support.graphs import imported, weights

BACKEND = CublasBackend()
TF32 = replace(TARGET, precision="tf32")


def candidates(graph):
    return enumerate_candidates(graph, parse_spec({"name": "cublas", "rule": BACKEND.rule()}))


def test_the_signatures_are_those_of_the_header():
    scalars = {"int": ctypes.c_int, "size_t": ctypes.c_size_t, "uint64_t": ctypes.c_uint64, "int64_t": ctypes.c_int64}

    def expected(parameter):
        if "*" in parameter or "[" in parameter:
            return "pointer"
        kind = parameter.split()[0]
        return scalars.get(kind) or (ctypes.c_int if re.search("Type|Attribute", kind) else "pointer")

    for name, types in SIGNATURES.items():
        parameters = re.search(rf"CUBLASWINAPI\s+{name}\(([^)]*)\)", header())[1].split(",")
        declared = ["pointer" if kind is ctypes.c_void_p or hasattr(kind, "contents") else kind for kind in types]
        assert declared == [expected(parameter) for parameter in parameters], name
    assert (ctypes.sizeof(HeuristicResult), HeuristicResult.workspaceSize.offset) == (96, 64)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_each_call_matches_the_reference(engine, cublas_log, name, dtype):
    check_backend(engine, BACKEND, retyped(PRODUCTS[name](), dtype), {})


@pytest.mark.parametrize("make", [*PRODUCTS.values(), ERF_GELU], ids=[*PRODUCTS, "erf gelu"])
def test_the_rule_finds_each_region_once_and_its_product_alone(make):
    region = make()
    sets = [candidate.nodes for candidate in candidates(region)]
    assert sets.count(2 ** len(region.nodes) - 1) == 1
    assert any(nodes.bit_count() == 1 for nodes in sets)


def test_the_rule_hides_no_value_that_is_needed_elsewhere():
    graph = case("float[5,7] x", "p = MatMul(x, w); y = Relu(p)", "float p, float y", w=weights(7, 3))()
    assert [len(node_names(graph, candidate.nodes)) for candidate in candidates(graph)] == [1]


def test_schedules_are_the_usable_algorithms_of_each_packing(cublas_log):
    schedules = BACKEND.schedules(PRODUCTS["plain"](), {}, TARGET).schedules
    tried = [(schedule["workspace_bytes"], schedule["by_column"]) for schedule in schedules]
    assert tried == [(workspace, by_column) for workspace in WORKSPACES for by_column in (True, False)]
    assert len(BACKEND.schedules(PRODUCTS["batches"](), {}, TARGET).schedules) == len(WORKSPACES)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", [*PACKED, *POINTWISE])
def test_each_packed_call_is_found_and_matches_the_reference(engine, cublas_log, name, dtype):
    region = retyped({**PACKED, **POINTWISE}[name](), dtype)
    assert 2 ** len(region.nodes) - 1 in [candidate.nodes for candidate in candidates(region)]
    check_backend(engine, BACKEND, region, images_last(region))


def test_siblings_are_one_batched_call(engine, cublas_log):
    region = PACKED["siblings, one without bias"]()
    assert BACKEND.compile(region, {}, {}, TARGET).adjacent_outputs
    check_backend(engine, BACKEND, region, {}, schedules=1)
    assert [(call.shape, call.epilogue) for call in cublas_log.products] == [((3, 16, 10), "BIAS")] * 2


def test_an_odd_width_is_tried_both_padded_and_not(engine, cublas_log):
    check_backend(engine, BACKEND, retyped(PACKED["odd width"](), "float16"), {})
    assert {call.shape for call in cublas_log.products} == {(1, 16, 5), (1, 13, 5)}


def test_a_batch_with_shared_weights_is_one_tall_product(engine, cublas_log):
    check_backend(engine, BACKEND, PRODUCTS["bias, residual, relu"](), {})
    assert {(call.shape, call.epilogue) for call in cublas_log.products} == {((1, 12, 10), "RELU_BIAS")}


@pytest.mark.parametrize(("target", "compute"), [(TARGET, "32F"), (TF32, "32F_FAST_TF32")])
def test_tf32_is_used_only_when_asked_for(engine, cublas_log, target, compute):
    check_backend(engine, BACKEND, PRODUCTS["plain"](), {}, target)
    assert {call.compute for call in cublas_log.products} == {enum(f"CUBLAS_COMPUTE_{compute}")}


def test_halves_are_summed_in_float32(engine, cublas_log):
    check_backend(engine, BACKEND, retyped(PRODUCTS["plain"](), "float16"), {})
    assert {call.compute for call in cublas_log.products} == {enum("CUBLAS_COMPUTE_32F")}
    assert set(cublas_log.schemes) == {enum("CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE")}


def test_the_erf_gelu_is_fused_only_below_true_float32(engine, cublas_log):
    with pytest.raises(UnsupportedError, match="tanh form"):
        BACKEND.layouts(ERF_GELU(), [{}], TARGET)
    check_backend(engine, BACKEND, ERF_GELU(), {}, TF32, tolerance=5e-4)
    for dtype in ("float16", "bfloat16"):
        check_backend(engine, BACKEND, retyped(ERF_GELU(), dtype), {})
    assert {call.epilogue for call in cublas_log.products} == {"GELU_BIAS"}


@pytest.mark.parametrize(
    ("version", "architecture", "splits", "sound"),
    [
        (130100, "sm_90", 1, True),
        (130100, "sm_90", 7, True),
        (130100, "sm_90", 2, False),
        (130700, "sm_90", 2, False),
        (130800, "sm_90", 2, True),
        (130100, "sm_100", 1, False),
        (130101, "sm_100", 1, True),
        (130201, "sm_100", 1, False),
        (130100, "sm_120", 1, True),
    ],
)
def test_an_algorithm_with_a_known_fault_is_neither_tried_nor_loaded(
    engine, cublas_log, monkeypatch, version, architecture, splits, sound
):
    region = case("float[5,7] x, float[7,3] z", "y = MatMul(x, z)")()
    target = replace(TARGET, device=replace(TARGET.device, isa=architecture))
    engine.architecture, cublas_log.settings = architecture, {"ID": 66, "SPLITK_NUM": splits}
    monkeypatch.setattr(library(), "cublasLtGetVersion", lambda: 130801)
    doubtful, other = BACKEND.schedules(region, {}, target).schedules
    monkeypatch.setattr(library(), "cublasLtGetVersion", lambda: version)
    assert BACKEND.schedules(region, {}, target).schedules == (doubtful,) * sound + (other,)
    with nullcontext() if sound else pytest.raises(UnavailableError, match="the plan's algorithm may"):
        BACKEND.load(BACKEND.compile(region, {}, doubtful, target), [], target, engine)


def test_a_lookalike_of_gelu_is_refused():
    region = ERF_GELU()
    region = replace(region, constants={**region.constants, "root": np.array(1.5, np.float32)})
    with pytest.raises(UnsupportedError, match="no epilogue"):
        BACKEND.layouts(region, [{}], TF32)


def test_channels_last_is_taken_where_strides_can_express_it(engine, cublas_log):
    body = "t = Transpose<perm=[0,2,3,1]>(x); y = MatMul(t, w)"
    region = case("float[2,7,3,5] x", body, w=weights(7, 4))()
    only_input, both = images_last(region, ["x"]), images_last(region)
    assert BACKEND.layouts(region, [{}, only_input, both], TARGET) == [only_input]
    check_backend(engine, BACKEND, region, only_input)


REFUSALS = {
    "not for int32": case("int32[2,3] x, int32[3,2] z", "y = MatMul(x, z)", "int32 y"),
    "no empty tensor": case("float[2,0] x, float[0,2] z", "y = MatMul(x, z)"),
    "the region has 2": case("float[2,2] x", "p = MatMul(x, x); y = MatMul(p, x)"),
    "no single stride": case("float[2,1,3,4] x, float[1,5,4,3] z", "y = MatMul(x, z)"),
    "no constant strides": case(
        "float[4,6] x", "t = Transpose(x); r = Reshape(t, s); y = MatMul(r, w)", s=ints(4, 6), w=weights(6, 2)
    ),
    "separate, dense rows": case("float[3,3] x, float[3,1] z", "p = MatMul(x, x); y = Add(p, z)"),
    "to a larger shape": case("float[3,3] x, float[2,3,3] z", "p = MatMul(x, x); y = Add(p, z)"),
    "one matrix at most": case("float[3,3] x, float[3,3] z", "p = MatMul(x, x); s = Add(p, z); y = Add(s, x)"),
    "no epilogue for Relu.Add": case("float[3,3] x", "p = MatMul(x, x); r = Relu(p); y = Add(r, x)"),
    "no epilogue for Add": case("float[3,3] x", "p = MatMul(x, x); y = Add(p, p)"),
    "operand with Relu": case("float[3,3] x", "r = Relu(x); y = MatMul(r, x)"),
    "separate products of one input": case(
        "float[3,3] x", "p = MatMul(x, w); y = Relu(p)", "float p, float y", w=weights(3, 3)
    ),
    "differ only in their constant": case(
        "float[3,3] x", "p = Gemm(x, w); y = Gemm<alpha=2.0>(x, w)", "float p, float y", w=weights(3, 3)
    ),
    "constant 1x1 filters": FOLDED["3x3, batch norm, residual"],
    "whose channels are last": POINTWISE["1x1, bare"],
    "is zero": case("float[3,3] x", "y = Gemm<alpha=0.0>(x, x)"),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_what_the_call_cannot_do_is_refused_without_a_device(reason):
    with pytest.raises(UnsupportedError, match=reason):
        BACKEND.layouts(REFUSALS[reason](), [{}], TARGET)


def test_a_kernel_holds_no_weights_and_needs_its_own_library(engine, cublas_log):
    first, second = (
        BACKEND.compile(case("float[5,7] x", "y = MatMul(x, w)", w=weights(7, 3, seed=seed))(), {}, {}, TARGET)
        for seed in (0, 1)
    )
    assert first == second and first.settings["library"] in BACKEND.version(TARGET.device)
    with pytest.raises(UnavailableError, match="made for cuBLASLt 12"):
        BACKEND.load(replace(first, settings={**first.settings, "library": "cuBLASLt 12"}), [], TARGET, engine)


def test_calls_on_one_array_share_its_packed_copy_while_any_of_them_lives(engine, simulated, cublas_log):
    def load(rows, array, by_column=True):
        region = case(f"float[{rows},8] x", "y = MatMul(x, w)", w=array)()
        schedule = next(s for s in BACKEND.schedules(region, {}, TARGET).schedules if s["by_column"] == by_column)
        return BACKEND.load(BACKEND.compile(region, {}, schedule, TARGET), [array], TARGET, engine)

    shared = weights(8, 16)
    steps = [load(3, shared), load(5, shared)]
    assert len(simulated.blocks) == 1
    steps += [load(3, shared, by_column=False), load(3, weights(8, 16, seed=1))]
    assert len(simulated.blocks) == 3
    steps.clear()
    assert not simulated.blocks


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("form", [(4, 32, 96, False, False), (4, 16, 72, True, True), (8, 32, 64, True, False)])
def test_narrow_weights_are_dequantised_for_the_library(engine, cublas_log, form, dtype):
    region = retyped(whole(imported(narrow_product(*form))), dtype)
    assert [candidate.nodes for candidate in candidates(region)] == [1]
    check_backend(engine, BACKEND, region, {})
    assert cublas_log


def test_few_rows_read_narrow_weights_in_one_generated_kernel(engine):
    region = whole(imported(narrow_product(4, 32, 96, True, True, rows="1,1")))
    check_backend(engine, CupyBackend(), region, {})
    calls = CupyBackend().compile(region, {}, {}, TARGET).settings["calls"]
    assert (len(calls["stages"]), calls["prepared_bytes"]) == (1, [])
