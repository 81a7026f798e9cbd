"""Runs a sharded plan on whole arrays: on one rank for each device if this host has them, and else in turns."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from intarsia.devices.cuda import import_cupy
from intarsia.layout.order import laid_out
from intarsia.runtime.forks import ProcessLocal
from intarsia.runtime.manifest import Manifest
from intarsia.runtime.sharded.program import ShardedProgram
from intarsia.runtime.sharded.ranks import LIBRARIES, Ranks, missing_resources
from intarsia.runtime.sharded.sequential import SequentialRanks
from intarsia.runtime.sharded.shards import holders, joined, shard
from intarsia.runtime.sharded.stages import StageWeights

_LEAST_RUNS, _MOST_RUNS = 9, 201
_TIMING_US = 8e6  # long enough to outlast a busy moment, which on any one core holds up every rank


class LoadedShardedProgram:
    """Its devices serve one run at a time, so threads queue for them."""

    def __init__(self, manifest: Manifest, program: ShardedProgram) -> None:
        self._manifest = manifest
        self._lock = ProcessLocal(threading.Lock)
        self.missing_resources = missing_resources(manifest.target, program.grid.size)
        self._runner = (
            SequentialRanks(manifest, program) if self.missing_resources else _ParallelRanks(manifest, program)
        )

    @property
    def transport(self) -> Literal["mpi", "nccl", "turns"]:
        return "turns" if self.missing_resources else LIBRARIES[self._manifest.target.device.kind]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Arrays on a GPU pass through the host, and the outputs are then on a GPU too."""
        on_gpu = [hasattr(array, "__cuda_array_interface__") for array in inputs]
        arrays = [import_cupy().asnumpy(array) if there else array for array, there in zip(inputs, on_gpu, strict=True)]
        with self._lock.get():
            outputs = self._runner.run(arrays)
        outputs = list(map(import_cupy().asarray, outputs)) if any(on_gpu) else outputs
        return list(map(laid_out, outputs, map(self._manifest.orders.get, self._manifest.outputs)))

    def time_runs(self) -> list[float]:
        """Of the slowest rank, with the last run's shards already in place. Ranks that take turns give none."""
        return self._runner.time_runs() if isinstance(self._runner, _ParallelRanks) else []

    def close(self) -> None:
        if isinstance(self._runner, _ParallelRanks):
            self._runner.ranks.close()


class _ParallelRanks:
    def __init__(self, manifest: Manifest, program: ShardedProgram) -> None:
        self._manifest, self._program = manifest, program
        self._start()

    def _start(self) -> None:
        self._ranks = ProcessLocal(partial(_started_ranks, self._manifest, self._program))
        self._ranks.get()

    @property
    def ranks(self) -> Ranks:
        """A forked process starts its own."""
        return self._ranks.get()

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        if not self.ranks.close.alive:  # the last run failed, perhaps on its inputs
            self._start()
        program, mesh = self._program, self._program.grid
        placements = [value.parsed for value in program.values]
        orders = list(map(self._manifest.orders.get, self._manifest.inputs))
        senders = {number: holders(placements[number], mesh) for number in program.outputs}

        def arguments(device: int) -> Sequence[Any]:
            shards = [
                shard(array, placements[n], mesh, device) for array, n in zip(inputs, program.inputs, strict=True)
            ]
            return shards, orders, [number for number, devices in senders.items() if device in devices]

        results = self.ranks.call("run", arguments)
        return [
            joined([results[d][n] for d in senders[n]], placements[n], mesh, program.values[n].padded)
            for n in program.outputs
        ]

    def time_runs(self) -> list[float]:
        (first,) = slowest(self.ranks.call("time_run", lambda _: (1,)))
        repeats = int(np.clip(_TIMING_US / first, _LEAST_RUNS, _MOST_RUNS))
        return slowest(self.ranks.call("time_run", lambda _: (repeats,)))


def _started_ranks(manifest: Manifest, program: ShardedProgram) -> Ranks:
    weights, ranks = StageWeights(manifest, program), Ranks(manifest.target, program.grid)
    outline = replace(program, stages=())  # each stage follows with the rank's own weights
    ranks.call("start", lambda device: (outline, manifest.target, manifest.team_library, weights.stored(device)))
    for number in range(len(program.stages)):
        ranks.call("load", lambda device, number=number: (weights.on(device, number),))  # type: ignore[misc]
    return ranks


def slowest(samples: dict[int, list[float]]) -> list[float]:
    return list(map(max, zip(*samples.values(), strict=True)))
