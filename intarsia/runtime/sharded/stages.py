"""Loads the stages of a sharded plan for one device. Kernels are the same on every device, and weights differ."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx
from onnx import helper, numpy_helper

from intarsia.devices.device import Target
from intarsia.graph.types import Array
from intarsia.layout.order import inverse
from intarsia.runtime.engine import Memory
from intarsia.runtime.engines import open_engine
from intarsia.runtime.executor import Executor, Loaded, load_steps
from intarsia.runtime.loaders import ONNX_RUNTIMES
from intarsia.runtime.manifest import DeviceProgram, Manifest, Step
from intarsia.runtime.sharded.program import Program
from intarsia.runtime.sharded.shards import block_of, shard

Runner = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class DeviceStage:
    route: DeviceProgram
    constants: Mapping[str, Array]


class Stages:
    def __init__(self, data: Manifest, program: Program) -> None:
        self._data, self._program = data, program
        self._weights = [[self._sharded_weights(step) for step in route.steps] for route in data.stages]

    def _sharded_weights(self, step: Step) -> list[str]:
        inline = [tensor.name for tensor in model.graph.initializer] if (model := _model_in(step)) else []
        return [name for name in (*step.kernel.constants, *inline) if name in self._program.weights]

    def blocks(self, number: int, device: int) -> list[object]:
        """For each step of a stage, something that is equal on the devices that have the same weights for it."""
        weights, mesh = self._program.weights, self._program.grid
        return [tuple(block_of(weights[n].parsed, mesh, device) for n in names) for names in self._weights[number]]

    def on(self, device: int, number: int, positions: Sequence[int] | None = None) -> DeviceStage:
        """`positions` selects some of the stage's steps."""
        route, steps, constants = self._data.stages[number], [], {}
        for position in range(len(route.steps)) if positions is None else positions:
            step = route.steps[position]
            shards = {name: self._shard(name, device) for name in self._weights[number][position]}
            for name in step.kernel.constants:
                constants[name] = shards.pop(name) if name in shards else self._data.constants[name]
            steps.append(_with_inline(step, shards) if shards else step)
        return DeviceStage(replace(route, steps=tuple(steps)), constants)

    def stored(self, device: int) -> dict[int, Array]:
        program = self._program
        values = {number: program.values[number] for number in program.stored}
        return {n: shard(self._data.constants[v.tensor], v.parsed, program.grid, device) for n, v in values.items()}

    def _shard(self, name: str, device: int) -> Array:
        value = self._program.weights[name]
        return shard(self._data.constants[value.tensor], value.parsed, self._program.grid, device)


def _model_in(step: Step) -> onnx.ModelProto | None:
    """A runtime's kernel is an ONNX model, which holds its smallest weights itself."""
    return onnx.ModelProto.FromString(step.kernel.binary) if step.backend in ONNX_RUNTIMES else None


def _with_inline(step: Step, shards: Mapping[str, Array]) -> Step:
    model = onnx.ModelProto.FromString(step.kernel.binary)
    for tensor in model.graph.initializer:
        if tensor.name in shards:
            value = shards[tensor.name].astype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
            tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))
    return replace(step, kernel=replace(step.kernel, binary=model.SerializeToString()))


class Loader:
    """Stages run one after another and keep nothing in their arenas, so they share one where they can."""

    def __init__(self, target: Target, team_library: bytes) -> None:
        self._target = target
        self.engine = open_engine(target, lambda: team_library)
        self._arenas: dict[int, Memory] = {}

    def load(self, stage: DeviceStage) -> list[Loaded]:
        return load_steps(stage.route, stage.constants, self._target, self.engine)

    def runner(self, route: DeviceProgram, loaded: Sequence[Loaded]) -> Runner:
        keeps_status = any(step.kernel.faults for step in route.steps)
        executor = Executor(route, loaded, {}, self.engine, None if keeps_status else self._arena)
        orders = route.orders

        def run(inputs: Sequence[Any]) -> list[Any]:
            arrays = [x.transpose(orders[v]) if v in orders else x for v, x in zip(route.inputs, inputs, strict=True)]
            results = zip(route.outputs, executor.run(arrays), strict=True)
            return [x.transpose(inverse(orders[v])) if v in orders else x for v, x in results]

        return run

    def _arena(self, nbytes: int) -> Memory:
        if nbytes > max(self._arenas, default=-1):
            self._arenas[nbytes] = self.engine.allocate(nbytes)
        return self._arenas[max(self._arenas)]
