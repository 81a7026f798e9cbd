"""Constant weights, into which the constant steps that follow them channel by channel are folded at load time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from intarsia.graph.types import Array

FoldOp = Literal["add", "multiply", "normalize"]


class ChannelFold(BaseModel):
    """`constants` are places among the kernel's. Those of a batch normalisation are in ONNX's order."""

    op: FoldOp
    constants: tuple[int, ...]
    epsilon: float = 0


class FoldedWeights(BaseModel):
    constant: int
    channel_axis: int  # of the result's channels
    folds: tuple[ChannelFold, ...] = ()

    def folded(self, constants: Sequence[Array]) -> tuple[Array, Array]:
        """The weights with the result's channels first, and the bias. Each is rounded once."""
        weights = np.moveaxis(constants[self.constant], self.channel_axis, 0)
        gain, bias = np.ones(len(weights)), np.zeros(len(weights))
        for fold in self.folds:
            first, *rest = (constants[number].astype(np.float64).reshape(-1) for number in fold.constants)
            if fold.op == "add":
                bias = bias + first
            elif fold.op == "multiply":
                gain, bias = gain * first, bias * first
            else:
                shift, mean, variance = rest
                factor = first / np.sqrt(variance + fold.epsilon)
                gain, bias = gain * factor, (bias - mean) * factor + shift
        if (gain != 1).any():
            weights = (weights.astype(np.float64).T * gain).T.astype(weights.dtype)
        return weights, bias.astype(weights.dtype)
