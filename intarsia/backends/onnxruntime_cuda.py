"""ONNX Runtime's CUDA provider, which the `onnxruntime-gpu` package has."""

from __future__ import annotations

import onnxruntime

_PROVIDER = "CUDAExecutionProvider"


def has_cuda_provider() -> bool:
    return _PROVIDER in onnxruntime.get_available_providers()
