"""Shares memory between PyTorch's tensors and a plan's arrays."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import torch


def host_array(tensor: torch.Tensor) -> Any:
    """Through DLPack, since `Tensor.numpy` forbids the tensor's owner ever to resize it."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return np.from_dlpack(tensor.view(torch.int16)).view(ml_dtypes.bfloat16)
    return np.from_dlpack(tensor)


def plan_input(tensor: torch.Tensor) -> Any:
    return host_array(tensor) if tensor.is_cpu else tensor.detach()


def tensor_of(array: Any) -> torch.Tensor:
    if not isinstance(array, np.ndarray):
        return torch.from_dlpack(array)
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """A view of its memory, from its first element to its last."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.detach().as_strided([span if tensor.numel() else 0], [1]).view(torch.uint8)
