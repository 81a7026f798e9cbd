"""A backend that runs dense layers in NumPy. Installing this package is all that it takes to enter it in jobs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from intarsia.backends import Kernel, ScheduleSpace, UnsupportedError


class NumpyBackend:
    name = "numpy"
    devices = ("cpu",)

    def version(self, device: Any) -> str:
        return f"1+{np.__version__}"

    def rule(self) -> Mapping[str, Any]:
        dense = {"rule": "pattern", "name": "dense", "pattern": "Relu?(Add?(MatMul(_, const), const))"}
        return {"rule": "only_valid", "max_exits": 1, "sub": dense}

    def layouts(self, region: Any, offered: Sequence[Any], target: Any) -> Sequence[Any]:
        if region.types[region.inputs[0]].dtype != np.float32:
            raise UnsupportedError("only float32 is supported")
        return offered[:1]  # row-major

    def schedules(self, region: Any, layouts: Any, target: Any) -> ScheduleSpace:
        return ScheduleSpace(({"order": "C"}, {"order": "F"}))  # how to store the weights; both get timed

    def compile(self, region: Any, layouts: Any, schedule: Mapping[str, Any], target: Any) -> Kernel:
        constants = tuple(name for node in region.nodes for name in node.inputs if name in region.constants)
        return Kernel(settings={**schedule, "relu": region.nodes[-1].op == "Relu"}, constants=constants)

    def load(self, kernel: Kernel, constants: Sequence[Any], target: Any, engine: Any) -> Dense:
        weights, *bias = constants
        return Dense(
            np.array(weights, order=kernel.settings["order"]), bias[0] if bias else None, kernel.settings["relu"]
        )


@dataclass(frozen=True)
class Dense:
    weights: Any
    bias: Any
    relu: bool

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        result = inputs[0] @ self.weights
        if self.bias is not None:
            result = result + self.bias
        return [np.asarray(np.maximum(result, 0) if self.relu else result)]
