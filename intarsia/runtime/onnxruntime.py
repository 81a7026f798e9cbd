"""Loads and runs steps in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from intarsia.devices.cuda import current_device
from intarsia.devices.device import Device, Target
from intarsia.errors import BadInputError, UnavailableError, UnsupportedError
from intarsia.graph.ort_session import OrtSession, RuntimeRefusalError, widen_feeds, with_seeds
from intarsia.graph.types import Array, dtype_named, widen_array
from intarsia.runtime import index_guards
from intarsia.runtime.cuda import onnxruntime as onnxruntime_cuda
from intarsia.runtime.engine import Engine
from intarsia.runtime.forks import ProcessLocal
from intarsia.runtime.kernel import Kernel


def load(
    kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine
) -> OnnxRuntimeStep | onnxruntime_cuda.OrtDeviceStep:
    settings = kernel.settings
    on_gpu = settings["gpu"] and has_gpu(target.device)
    session = ProcessLocal(partial(open_session, kernel, constants, target, shares_cores=True))
    opened = session.get()
    if on_gpu and settings.get("ports"):
        return onnxruntime_cuda.OrtDeviceStep(opened, settings["ports"], current_device())
    return OnnxRuntimeStep(session, settings, on_gpu)


def has_gpu(device: Device) -> bool:
    return device.kind == "cuda" and onnxruntime_cuda.has_cuda_provider()


def open_session(kernel: Kernel, constants: Sequence[Array], target: Target, shares_cores: bool) -> OrtSession:
    settings = kernel.settings
    on_gpu = settings["gpu"] and has_gpu(target.device)
    if settings["needs_gpu"] and not on_gpu:
        raise UnavailableError("ONNX Runtime has no working CUDA provider here; install onnxruntime-gpu")
    providers = onnxruntime_cuda.cuda_providers(target.precision) if on_gpu else []
    if settings["narrow_to"]:
        constants = [widen_array(value) for value in constants]
    model = with_seeds(kernel.binary, repeatable=False) if settings["random"] else kernel.binary
    weights = dict(zip(kernel.constants, constants, strict=True))
    try:
        return OrtSession(
            model, weights, target.threads, settings["optimize"], providers, shares_cores, "exact_sums" in settings
        )
    except RuntimeRefusalError as error:
        if on_gpu:
            onnxruntime_cuda.raise_device_failure(error)
        raise UnsupportedError(str(error)) from error


@dataclass(frozen=True)
class OnnxRuntimeStep:
    session: ProcessLocal[OrtSession]
    settings: Mapping[str, Any]
    on_gpu: bool

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        feeds, narrow_to = dict(zip(self.settings["inputs"], inputs)), self.settings["narrow_to"]  # noqa: B905
        if self.on_gpu:  # where an index out of range gives zeros
            index_guards.enforce(self.settings["guards"], inputs)
        try:
            results = self.session.get().run(widen_feeds(feeds) if narrow_to else feeds)
        except RuntimeRefusalError as error:
            if self.on_gpu:
                onnxruntime_cuda.raise_device_failure(error)
            index_guards.enforce(self.settings["guards"], inputs)
            for node, tensor in self.settings["indices"].items():
                if f"Name:'{node}'" in str(error):
                    raise BadInputError(f"tensor {tensor!r} holds an index out of range: {error}") from error
            raise BadInputError(f"the model fails on these inputs: {error}") from error
        if not narrow_to:
            return results
        return [
            value.astype(dtype_named(name)) if name else value for value, name in zip(results, narrow_to, strict=True)
        ]
