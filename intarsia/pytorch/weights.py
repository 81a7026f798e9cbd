"""Notices that weights have changed, quickly enough to ask on every call."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from intarsia.pytorch.tensors import host_array, raw_bytes

_PROBES = 16  # elements of each weight


def digest_of(tensors: Iterable[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tensor.shape}".encode())
        digest.update(raw_bytes(tensor))
    return digest.hexdigest()


class WeightWatch:
    """PyTorch counts a tensor's in-place changes, except through `.data` or NumPy, so some values are compared too."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._owners = list(map(weakref.ref, weights))
        self._counted = [place for place, weight in enumerate(weights) if not weight.is_inference()]
        self._probes = [_probe(weight) for weight in weights if weight.is_cpu and weight.numel()]
        self._addresses = list(map(torch.Tensor.data_ptr, weights))
        self._state = self._state_of(weights)
        self.digest = digest_of(weights)

    @property
    def abandoned(self) -> bool:
        return any(owner() is None for owner in self._owners)

    def unchanged(self, weights: Sequence[torch.Tensor]) -> bool:
        # The addresses come first, because a probe must not read memory that its weight has left.
        return list(map(torch.Tensor.data_ptr, weights)) == self._addresses and self._state_of(weights) == self._state

    def _state_of(self, weights: Sequence[torch.Tensor]) -> tuple[list[int], list[bytes]]:
        return [weights[place]._version for place in self._counted], [probe.tobytes() for probe in self._probes]


def _probe(weight: torch.Tensor) -> Any:
    """A view of elements spread over the weight's memory. An odd step reaches different columns."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(weight.shape, weight.stride(), strict=True))
    step = span // _PROBES | 1
    return host_array(weight.detach().as_strided([(span - 1) // step + 1], [step]))
