"""Runs a sharded plan on one device, with the ranks taking turns at each step."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from intarsia.layout.placement import PARTIAL, REPLICATED, Split
from intarsia.runtime.manifest import Manifest
from intarsia.runtime.sharded.moves import Reshard
from intarsia.runtime.sharded.program import RankStep, ShardedProgram
from intarsia.runtime.sharded.shards import as_blocks, block_of, dense, from_blocks, holders, joined, shard, trimmed
from intarsia.runtime.sharded.stages import Runner, StageLoader, StageWeights

_Held = dict[int, Any]  # one value's shards, by device


class SequentialRanks:
    """Devices that hold the same arrays share them, and would compute the same, so only one of them does."""

    def __init__(self, manifest: Manifest, program: ShardedProgram) -> None:
        self._manifest, self._program, self._mesh = manifest, program, program.grid
        self._stages = StageWeights(manifest, program)
        self._loader = StageLoader(manifest.target, manifest.team_library)
        self._loaded: dict[object, Any] = {}
        self._runners: dict[object, Runner] = {}
        for number in range(len(program.stages)):  # so that a kernel that does not suit this machine says so now
            self._runner(number, self._mesh.device_ids[0])

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        program, mesh = self._program, self._mesh
        wholes = dict(zip(program.inputs, inputs, strict=True))
        wholes |= {number: self._manifest.constants[program.values[number].tensor] for number in program.stored}
        held = {number: self._spread(whole, number) for number, whole in wholes.items()}
        for step, spent in zip(program.steps, program.spent, strict=True):
            operands = [held[number] for number in step.inputs]
            results = [self._move(step, *operands)] if step.stage is None else self._compute(step, operands)
            held.update(zip(step.outputs, results, strict=True))
            for number in spent:
                del held[number]
        outputs = [(held[number], program.values[number]) for number in program.outputs]
        return [joined([shards[d] for d in holders(v.parsed, mesh)], v.parsed, mesh, v.padded) for shards, v in outputs]

    def _spread(self, whole: Any, number: int) -> _Held:
        placement, mesh = self._program.values[number].parsed, self._mesh
        distinct = {mesh.coordinates[d]: shard(whole, placement, mesh, d) for d in holders(placement, mesh)}
        return {device: distinct[block_of(placement, mesh, device)] for device in mesh.device_ids}

    def _runner(self, number: int, device: int) -> Runner:
        keys = [(number, position, block) for position, block in enumerate(self._stages.blocks(number, device))]
        if (number, *keys) not in self._runners:
            missing = [position for position, key in enumerate(keys) if key not in self._loaded]
            fresh = self._loader.load(self._stages.on(device, number, missing))
            self._loaded.update(zip((keys[position] for position in missing), fresh, strict=True))
            loaded = [self._loaded[key] for key in keys]
            self._runners[number, *keys] = self._loader.runner(self._program.stages[number], loaded)
        return self._runners[number, *keys]

    def _compute(self, step: RankStep, operands: Sequence[_Held]) -> list[_Held]:
        assert step.stage is not None
        done: dict[object, list[Any]] = {}
        results: list[_Held] = [{} for _ in step.outputs]
        for device in self._mesh.device_ids:
            runner, arrays = self._runner(step.stage, device), [shards[device] for shards in operands]
            key = (runner, *map(id, arrays))
            if key not in done:
                done[key] = runner(arrays)
            for shards, array in zip(results, done[key], strict=True):
                shards[device] = array
        return results

    def _move(self, step: RankStep, shards: _Held) -> _Held:
        move = Reshard(*(self._program.values[number].parsed for number in step.inputs + step.outputs))
        axis, groups = move.mesh_axis, dict[object, list[int]]()
        for device, at in self._mesh.coordinates.items():
            groups.setdefault(at[:axis] + at[axis + 1 :], []).append(device)
        done: dict[object, list[Any]] = {}
        results: _Held = {}
        for devices in groups.values():
            key = tuple(id(shards[device]) for device in devices)
            if key not in done:
                padded = self._program.values[step.inputs[0]].padded
                done[key] = _exchange([shards[device] for device in devices], move, padded)
            results.update(zip(devices, done[key], strict=True))
        return results


def _exchange(arrays: Sequence[Any], move: Reshard, padded: Mapping[int, int]) -> list[Any]:
    """What each device along a mesh axis holds after the move."""
    before, after, count = move.source[move.mesh_axis], move.target[move.mesh_axis], len(arrays)
    if after == PARTIAL:
        return [arrays[0], *[np.zeros_like(arrays[0])] * (count - 1)]
    if before == PARTIAL:
        whole = np.asarray(functools.reduce(operator.add, arrays))
    else:
        whole = arrays[0] if before == REPLICATED else trimmed(from_blocks(np.stack(arrays), before), before, padded)
    return list(map(dense, as_blocks(whole, after, count))) if isinstance(after, Split) else [whole] * count
