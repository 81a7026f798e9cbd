"""Loads the stages of a sharded plan for one device. Kernels are the same on every device, and weights differ."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from intarsia.devices.device import Target
from intarsia.graph.types import Array
from intarsia.runtime.backend_loaders import ONNX_RUNTIMES
from intarsia.runtime.engine import Memory
from intarsia.runtime.engines import open_engine
from intarsia.runtime.executor import Executor, LoadedStep, load_steps
from intarsia.runtime.manifest import Manifest
from intarsia.runtime.program import DeviceProgram, Step
from intarsia.runtime.sharded.program import ShardedProgram
from intarsia.runtime.sharded.shards import block_of, shard

if TYPE_CHECKING:
    import onnx

Runner = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class RankStage:
    program: DeviceProgram
    constants: Mapping[str, Array]


class StageWeights:
    def __init__(self, manifest: Manifest, program: ShardedProgram) -> None:
        self._manifest, self._program = manifest, program
        self._weights = [[self._sharded_weights(step) for step in stage.steps] for stage in program.stages]

    def _sharded_weights(self, step: Step) -> list[str]:
        inline = [tensor.name for tensor in model.graph.initializer] if (model := _model_in(step)) else []
        return [name for name in (*step.kernel.constants, *inline) if name in self._program.weights]

    def blocks(self, number: int, device: int) -> list[object]:
        """For each step of a stage, something that is equal on the devices that have the same weights for it."""
        weights, mesh = self._program.weights, self._program.grid
        return [tuple(block_of(weights[n].parsed, mesh, device) for n in names) for names in self._weights[number]]

    def on(self, device: int, number: int, positions: Sequence[int] | None = None) -> RankStage:
        """`positions` selects some of the stage's steps."""
        stage, steps, constants = self._program.stages[number], [], {}
        for position in range(len(stage.steps)) if positions is None else positions:
            step = stage.steps[position]
            shards = {name: self._shard(name, device) for name in self._weights[number][position]}
            for name in step.kernel.constants:
                constants[name] = shards.pop(name) if name in shards else self._manifest.constants[name]
            steps.append(_with_inline(step, shards) if shards else step)
        return RankStage(replace(stage, steps=tuple(steps)), constants)

    def stored(self, device: int) -> dict[int, Array]:
        program = self._program
        values = {number: program.values[number] for number in program.stored}
        return {n: shard(self._manifest.constants[v.tensor], v.parsed, program.grid, device) for n, v in values.items()}

    def _shard(self, name: str, device: int) -> Array:
        value = self._program.weights[name]
        return shard(self._manifest.constants[value.tensor], value.parsed, self._program.grid, device)


def _model_in(step: Step) -> onnx.ModelProto | None:
    """A runtime's kernel is an ONNX model, which holds its smallest weights itself."""
    if step.backend not in ONNX_RUNTIMES:
        return None
    import onnx

    return onnx.ModelProto.FromString(step.kernel.binary)


def _with_inline(step: Step, shards: Mapping[str, Array]) -> Step:
    from onnx import ModelProto, helper, numpy_helper

    model = ModelProto.FromString(step.kernel.binary)
    for tensor in model.graph.initializer:
        if tensor.name in shards:
            value = shards[tensor.name].astype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
            tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))
    return replace(step, kernel=replace(step.kernel, binary=model.SerializeToString()))


class StageLoader:
    """StageWeights run one after another and keep nothing in their arenas, so they share one where they can."""

    def __init__(self, target: Target, team_library: bytes) -> None:
        self._target = target
        self.engine = open_engine(target, lambda: team_library)
        self._arenas: dict[int, Memory] = {}

    def load(self, stage: RankStage) -> list[LoadedStep]:
        return load_steps(stage.program, stage.constants, self._target, self.engine)

    def runner(self, program: DeviceProgram, loaded: Sequence[LoadedStep]) -> Runner:
        keeps_status = any(step.kernel.faults for step in program.steps)
        return Executor(program, loaded, {}, self.engine, None if keeps_status else self._arena).run

    def _arena(self, nbytes: int) -> Memory:
        if nbytes > max(self._arenas, default=-1):
            self._arenas[nbytes] = self.engine.allocate(nbytes)
        return self._arenas[max(self._arenas)]
