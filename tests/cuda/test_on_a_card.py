"""Each kind of kernel and library call on a real GPU, direct and captured, and the engine under them."""

from contextlib import closing
from dataclasses import replace

import cupy
import numpy as np
import pytest

from intarsia.backends.registry import get_backend
from intarsia.devices.cuda import cuda_devices
from intarsia.devices.device import Target
from intarsia.errors import BadInputError
from intarsia.graph.ir import ValueType
from intarsia.graph.session import evaluate
from intarsia.isolation.child import Child, ChildFailedError
from intarsia.jobs import Outcome
from intarsia.runtime.cuda.engine import CudaEngine
from intarsia.runtime.engine import StreamSlot
from intarsia.runtime.plan import FallbackWarning
from intarsia.tuning.plan_bench import PlanBench
from tests.cuda import cases
from tests.cuda.cases import ERF_GELU, GENERATED, case
from tests.cuda.library_cases import ATTENTIONS, FOLDED, PACKED, PADDED, POINTWISE
from tests.cuda.models import narrow_product, small_cnn, small_transformer
from tests.cuda.planning import planned, with_every_refinement
from tests.cuda.support import assert_matches, check_backend, feeds_for, images_last, retyped, run_on_engine
from tests.cuda.test_attention import MASK_VALUES, check_left_padding, check_masked_rows
from tests.cuda.test_device_arrays import DENSE, IMAGE, LOOKUP, loaded
from tests.support.graphs import imported

pytestmark = pytest.mark.gpu

CONVOLUTIONS, PRODUCTS = cases.CONVOLUTIONS | FOLDED, cases.PRODUCTS | PACKED | POINTWISE

# The types and precisions of library calls, each with the error that a job allows it.
PRECISIONS = {
    "fp32": ("float32", 1e-4),
    "tf32": ("float32", 2e-2),
    "fp16": ("float16", 2e-2),
    "bf16": ("bfloat16", 2e-1),
}


@pytest.fixture
def engine():
    return CudaEngine()


@pytest.fixture
def target():
    return Target(device=cuda_devices()[0])


@pytest.mark.parametrize("name", GENERATED)
def test_generated_kernels_in_every_schedule(engine, target, name):
    region = GENERATED[name]()
    for layouts in [{}, images_last(region)] if images_last(region) else [{}]:
        check_backend(engine, get_backend("cupy"), region, layouts, target, tolerance=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["bias and gelu", "layer norm", "batch norm"])
def test_generated_kernels_on_half_types(engine, target, name, dtype):
    check_backend(engine, get_backend("cupy"), retyped(GENERATED[name](), dtype), {}, target)


def test_an_index_out_of_range_is_reported(engine, target):
    region = GENERATED["embedding"]()
    with pytest.raises(IndexError, match="tensor 'x' holds an index outside"):
        run_on_engine(engine, get_backend("cupy"), region, {}, {}, feeds_for(region, x=np.full((2, 5), 100)), target)


def test_a_tensor_beyond_32_bit_indices(engine, target):
    region, backend = case("int8[40000,65536] x", "y = Neg(x)", "int8 y")(), get_backend("cupy")
    step = backend.load(backend.compile(region, {}, {}, target), [], target, engine)
    source, result = (engine.allocate(region.types[name].nbytes) for name in "xy")
    row = ValueType(np.dtype(np.int8), (65536,))
    engine.write(source.view(source.nbytes - row.nbytes, row), np.full(row.dims, 3, np.int8))
    engine.execute(step.bind([source.pointer], [result.pointer], 0, 0))
    assert (engine.read(result.view(result.nbytes - row.nbytes, row)) == -3).all()


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_cublas_calls_in_every_algorithm(engine, target, name, precision):
    (dtype, tolerance), target = PRECISIONS[precision], replace(target, precision=precision)
    region = retyped(PRODUCTS[name](), dtype)
    layouts = images_last(region) if name in POINTWISE else {}
    check_backend(engine, get_backend("cublas"), region, layouts, target, tolerance)


@pytest.mark.parametrize("backend", ["cublas", "cupy"])
def test_four_bit_weights(engine, target, backend):
    region = imported(narrow_product(4, 32, 96, True, True))
    check_backend(engine, get_backend(backend), region, {}, target, tolerance=1e-4)


def test_the_gelu_epilogue_is_the_tanh_form(engine, target):
    check_backend(engine, get_backend("cublas"), PRODUCTS["gelu op"](), {}, target, tolerance=1e-5)
    check_backend(engine, get_backend("cublas"), retyped(ERF_GELU(), "float16"), {}, target, tolerance=2e-2)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_cudnn_graphs_in_their_best_plans(engine, target, name, precision):
    (dtype, tolerance), target = PRECISIONS[precision], replace(target, precision=precision)
    region = retyped(CONVOLUTIONS[name](), dtype)
    for layouts in ({}, images_last(region, region.inputs + region.outputs)):
        check_backend(engine, get_backend("cudnn"), region, layouts, target, tolerance, schedules=3)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_cudnn_attention_in_its_best_plans(engine, target, name, precision):
    (dtype, tolerance), target = PRECISIONS[precision], replace(target, precision=precision)
    check_backend(engine, get_backend("cudnn"), retyped(ATTENTIONS[name](), dtype), {}, target, tolerance, schedules=2)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("hidden", MASK_VALUES)
def test_cudnn_attention_on_rows_that_are_masked_whole(engine, target, precision, hidden):
    check_masked_rows(engine, precision, hidden, target)


@pytest.mark.parametrize("name", PADDED)
def test_a_padded_first_layer_in_every_plan(engine, target, name):
    region = PADDED[name]()
    check_backend(engine, get_backend("cudnn"), region, images_last(region, ["y"]), target, tolerance=2e-2)


@pytest.mark.parametrize(("text", "precision"), [(DENSE, "fp32"), (IMAGE, "fp16")], ids=["cublas", "cudnn"])
def test_a_fused_relu_loses_no_nan(target, tmp_path, text, precision):
    plan, graph, _ = loaded(text, tmp_path, precision, target.device)
    feeds = feeds_for(graph)
    assert np.isfinite(plan.run(feeds)["y"]).all()
    feeds["x"].flat[3] = np.nan
    with pytest.warns(FallbackWarning):
        np.testing.assert_array_equal(np.isnan(plan.run(feeds)["y"]), np.isnan(evaluate(graph, feeds)["y"]))
    assert np.isnan(plan.run({"x": cupy.asarray(feeds["x"])})["y"].get()).all()
    with pytest.raises(BadInputError, match="earlier run"):
        plan.synchronize()


def test_a_bound_plan_follows_its_arrays_and_reports_a_bad_index_later(target, tmp_path):
    plan, graph, _ = loaded(LOOKUP, tmp_path, device=target.device)
    x = cupy.zeros(3, np.int64)
    bound = plan.bind({"x": x})
    for values in np.array([[3, 4, 5], [9, 1, 1], [0, 2, 7]]):
        x.set(values)
        bound.run()
        assert_matches({name: array.get() for name, array in bound.outputs.items()}, evaluate(graph, {"x": values}))
    x.fill(10)
    bound.run()
    with pytest.raises(BadInputError, match="'x' holds an index"):
        bound.synchronize()
    assert np.isnan(bound.outputs["y"].get()).all()


def test_lanes_fork_and_join_within_one_graph(engine, target):
    region, backend = case("float[512,512] x, float[512,512] z", "y = Add(x, z)")(), get_backend("cupy")
    step = backend.load(backend.compile(region, {}, {}, target), [], target, engine)
    memories = [engine.allocate(region.types["y"].nbytes) for _ in range(5)]
    first, *_, last = (memory.view(0, region.types["y"]) for memory in memories)
    steps = [
        step.bind([memories[operand].pointer for operand in operands], [memories[result].pointer], 0, 0)
        for result, operands in enumerate([(0, 0), (1, 0), (1, 1), (2, 3)], 1)
    ]
    segment = engine.branches(steps, [StreamSlot(0), StreamSlot(0), StreamSlot(1, (0,)), StreamSlot(0, (2,))])
    for value in (1, 2, 3):
        engine.write(first, np.full(first.shape, value, np.float32))
        segment.run()
        assert (engine.read(last) == 7 * value).all()


@pytest.mark.parametrize("model_bytes", [0, 1 << 30])
def test_the_timers_run_their_launches(engine, target, model_bytes):
    region, backend = case("float[1024,1024] x", "y = Exp(x)")(), get_backend("cupy")
    step = backend.load(backend.compile(region, {}, {}, target), [], target, engine)
    memories = [engine.allocate(region.types[name].nbytes) for name in "xy"]
    source, result = (memory.view(0, region.types["x"]) for memory in memories)
    launches = step.bind([memories[0].pointer], [memories[1].pointer], 0, 0)
    for timer in (engine.stopwatch(launches, [source], model_bytes), engine.segment([launches, launches]).profile):
        engine.write(result, np.zeros(result.shape, np.float32))
        assert np.isfinite(timer()).all()
        assert (engine.read(result) == 1).all()


def test_a_callers_strided_array_is_read_after_the_work_on_its_stream(engine):
    value_type = ValueType(np.dtype(np.float32), (2048, 4096))
    view = engine.allocate(value_type.nbytes).view(0, value_type)
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros((4096, 2048), np.float32)
        for _ in range(200):
            array += 1
        engine.write(view, array.T)
        array.fill(-1)
        assert bool((engine.clone(view, on_device=True) == 200).all())


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("model", [small_cnn, small_transformer])
def test_a_whole_plan_with_each_of_its_refinements(target, tmp_path, model, precision):
    workload, cover = planned(model(), precision, tmp_path, target.device)
    for each in (cover, with_every_refinement(workload, cover)):
        found = workload.open(PlanBench).check(each, profile=True)
        assert found.passed, found.detail


def write_through_a_null_pointer():
    engine, target = CudaEngine(), Target(device=cuda_devices()[0])
    backend, region = get_backend("cupy"), case("float[64] x", "y = Exp(x)")()
    engine.execute(backend.load(backend.compile(region, {}, {}, target), [], target, engine).bind([0], [0], 0, 0))


def allocate(nbytes):
    return CudaEngine().allocate(nbytes).nbytes


@pytest.mark.parametrize(
    ("call", "outcome", "cause"),
    [
        ((write_through_a_null_pointer,), Outcome.CRASHED, "IllegalAddress"),
        ((allocate, 1 << 44), Outcome.OUT_OF_MEMORY, "no room"),
    ],
    ids=["illegal access", "out of memory"],
)
def test_the_card_serves_again_after_a_failure(call, outcome, cause):
    with closing(Child(memory_limit=8 << 30)) as child:
        with pytest.raises(ChildFailedError, match=cause) as failure:
            child.call(*call, timeout=60)
        assert failure.value.outcome == outcome
        assert child.call(allocate, 256, timeout=60) == 256


def test_left_padded_distilgpt2_in_float16(tmp_path, target):
    check_left_padding(tmp_path, target.device)
