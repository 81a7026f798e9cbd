"""Each kind of kernel and library call on a real GPU, direct and captured, and the engine under them."""

import cupy
import numpy as np
import pytest

from intarsia.backends.registry import get_backend
from intarsia.devices.cuda import cuda_devices
from intarsia.devices.cuda_engine import CudaEngine
from intarsia.devices.device import Target
from intarsia.graph.ir import ValueType
from tests.cuda.cases import CONVOLUTIONS, ERF_GELU, GENERATED, PRODUCTS, case
from tests.cuda.support import check_backend, feeds_for, images_last, retyped, run_on_engine

pytestmark = pytest.mark.gpu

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
    (dtype, tolerance), target = PRECISIONS[precision], target.model_copy(update={"precision": precision})
    check_backend(engine, get_backend("cublas"), retyped(PRODUCTS[name](), dtype), {}, target, tolerance)


def test_the_gelu_epilogue_is_the_tanh_form(engine, target):
    check_backend(engine, get_backend("cublas"), PRODUCTS["gelu op"](), {}, target, tolerance=1e-5)
    check_backend(engine, get_backend("cublas"), retyped(ERF_GELU(), "float16"), {}, target, tolerance=2e-2)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_cudnn_graphs_in_their_best_plans(engine, target, name, precision):
    (dtype, tolerance), target = PRECISIONS[precision], target.model_copy(update={"precision": precision})
    region = retyped(CONVOLUTIONS[name](), dtype)
    for layouts in ({}, images_last(region, region.inputs + region.outputs)):
        check_backend(engine, get_backend("cudnn"), region, layouts, target, tolerance, schedules=3)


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
