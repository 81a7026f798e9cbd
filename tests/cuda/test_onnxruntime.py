"""ONNX Runtime as a GPU backend. Its CPU provider takes the CUDA one's place, on the simulated card's memory."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest

from intarsia.backends.onnxruntime import OnnxRuntimeBackend
from intarsia.errors import BadInputError, UnavailableError, UnsupportedError
from intarsia.graph.session import evaluate
from intarsia.runtime.cuda import onnxruntime as onnxruntime_cuda
from intarsia.runtime.kernel import DeviceStep
from tests.cuda.cases import case
from tests.cuda.support import TARGET, assert_matches, check_backend, feeds_for, retyped
from tests.support.graphs import weights

BACKEND = OnnxRuntimeBackend()
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
LAYER = case("float[3,8] x", "p = MatMul(x, w); y = Softmax(p)", w=weights(8, 4))
LOOK_UP = case("int64[2] i", "y = Gather(t, i)", t=weights(5, 4))
COMPUTED_LOOK_UP = case("int64[2] i", "j = Abs(i); y = Gather(t, j)", t=weights(5, 4))


@pytest.fixture
def provider(simulated, monkeypatch):
    state = SimpleNamespace(loads=True, asked=[], failure=None)

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers, **rest):
            state.asked.append(providers)
            super().__init__(model, options, providers=[CPU], **rest)
            native = self._sess

            def run(*arguments):
                if state.failure:
                    raise RuntimeError(state.failure)
                return native.run(*arguments)

            self._sess = Mock(wraps=native, run=run)

        def get_providers(self):
            return [CUDA, CPU] if state.loads else [CPU]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime_cuda, "_MEMORY", "cpu")
    onnxruntime_cuda.has_cuda_provider.cache_clear()
    yield state
    onnxruntime_cuda.has_cuda_provider.cache_clear()


def load(kernel, region, engine, target=TARGET):
    return BACKEND.load(kernel, [region.constants[name] for name in kernel.constants], target, engine)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_partition_works_in_the_plans_own_memory(engine, provider, dtype):
    check_backend(engine, BACKEND, retyped(LAYER(), dtype), {}, schedules=1)


@pytest.mark.parametrize(("precision", "tf32"), [("fp32", 0), ("tf32", 1)])
def test_a_baseline_uses_the_provider_and_tf32_only_when_asked(engine, provider, precision, tf32):
    region, target = LAYER(), replace(TARGET, precision=precision)
    load(BACKEND.compile_model(region, region, {}, target), region, engine, target)
    assert provider.asked[-1] == [(CUDA, {"device_id": 0, "use_tf32": tf32}), CPU]
    assert BACKEND.version(target.device).endswith("CUDA provider")


def test_a_baseline_is_raced_on_bound_arrays(provider):
    region = LAYER()
    kernel, feeds = BACKEND.compile_model(region, region, {}, TARGET), feeds_for(region)
    run = BACKEND.plain_call(kernel, [region.constants[name] for name in kernel.constants], TARGET, feeds)
    assert_matches({"y": run().copy_outputs_to_cpu()[0]}, evaluate(region, feeds))


def test_the_host_stays_a_choice(engine, provider):
    region = LAYER()
    kernel = BACKEND.compile(region, {}, BACKEND.schedules(region, {}, TARGET).schedules[1], TARGET)
    assert not isinstance(load(kernel, region, engine), DeviceStep) and provider.asked[-1] == [CPU]


def test_without_a_working_provider_only_a_plans_fallback_loads(engine, provider):
    region = LAYER()
    baseline, fallback = (BACKEND.compile_model(region, region, s, TARGET) for s in ({}, {"optimize": True}))
    provider.loads = False
    onnxruntime_cuda.has_cuda_provider.cache_clear()
    with pytest.raises(UnavailableError, match="install onnxruntime-gpu"):
        load(baseline, region, engine)
    load(fallback, region, engine)
    assert provider.asked[-1] == [CPU] and BACKEND.version(TARGET.device) == onnxruntime.__version__


def test_indices_are_checked_before_the_provider_sees_them(engine, provider):
    region, computed = LOOK_UP(), COMPUTED_LOOK_UP()
    step = load(BACKEND.compile(region, {}, {}, TARGET), region, engine)
    provider.failure = "CUDA failure 700"
    with pytest.raises(BadInputError, match="'i' holds an index outside"):
        step.run([np.array([0, 5])])
    with pytest.raises(UnsupportedError, match="computed index"):
        BACKEND.layouts(computed, [{}], TARGET)


@pytest.mark.parametrize(
    ("failure", "kind"), [("CUDA failure 700", RuntimeError), ("Failed to allocate memory for", MemoryError)]
)
def test_a_failure_of_the_card_is_not_bad_input(engine, provider, failure, kind):
    region = LOOK_UP()
    step = load(BACKEND.compile(region, {}, {}, TARGET), region, engine)
    provider.failure = failure
    with pytest.raises(kind, match=failure):
        step.run([np.array([0, 1])])
