"""One rank's process. It answers the calls that `intarsia.runtime.sharded.ranks` sends it, and ends when they do."""

from __future__ import annotations

import json
import os
import signal
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Client
from typing import Any

import numpy as np

from intarsia.devices.device import DeviceKind, Target
from intarsia.errors import IntarsiaError
from intarsia.layout.mesh import Mesh
from intarsia.layout.order import Order, laid_out
from intarsia.layout.placement import Entry
from intarsia.runtime.sharded.communicators import Communicator, Group, Mpi, Nccl, exchange
from intarsia.runtime.sharded.moves import Exchange, Reshard
from intarsia.runtime.sharded.program import ShardedProgram
from intarsia.runtime.sharded.shards import trimmed
from intarsia.runtime.sharded.stages import RankStage, Runner, StageLoader

MEETING_VARIABLE = "INTARSIA_RANKS"  # the launcher's address and key; a command line would show the key to everyone


class Rank:
    def open(self, kind: DeviceKind, mesh: Mesh, device: int) -> dict[Group, Any]:
        self._mesh, self._at = mesh, mesh.coordinates[device]
        self._communicator: Communicator = Mpi(mesh, device) if kind == "cpu" else Nccl(mesh, device)
        return self._communicator.invitations()

    def join(self, invitations: Mapping[Group, Any]) -> None:
        self._communicator.join(invitations)

    def start(self, program: ShardedProgram, target: Target, team_library: bytes, stored: Mapping[int, Any]) -> None:
        self._program, self._loader = program, StageLoader(target, team_library)
        self._stored = {number: self._on_device(array) for number, array in stored.items()}
        self._runners: list[Runner] = []
        self._moves = {
            number: Reshard(*(program.values[value].parsed for value in step.inputs + step.outputs))
            for number, step in enumerate(program.steps)
            if step.stage is None
        }

    def load(self, stage: RankStage) -> None:
        self._runners.append(self._loader.runner(stage.program, self._loader.load(stage)))

    def run(self, inputs: Sequence[Any], orders: Sequence[Order | None], wanted: Sequence[int]) -> dict[int, Any]:
        """The shards of the wanted outputs, on the host."""
        self._inputs = [laid_out(self._on_device(array), order) for array, order in zip(inputs, orders, strict=True)]
        held = self._run()
        return {n: held[n].get() if self._loader.engine.owns(held[n]) else held[n] for n in wanted}

    def time_run(self, repeats: int) -> list[float]:
        """On the inputs of the last run."""
        return self._time(self._run, repeats)

    def time_exchange(self, item: Exchange, repeats: int) -> list[float]:
        array = self._on_device(np.ones(item.operand.dims, item.operand.element))
        return self._time(lambda: self.exchange(array, item.mesh_axis, item.before, item.after), repeats)

    def _on_device(self, array: Any) -> Any:
        return array if array.dtype == object else self._communicator.arrays.asarray(array)

    def exchange(self, array: Any, axis: int, before: Entry, after: Entry) -> Any:
        return exchange(self._communicator, array, axis, before, after, self._mesh.shape[axis], self._at[axis])

    def _run(self) -> dict[int, Any]:
        program = self._program
        held = {**self._stored, **dict(zip(program.inputs, self._inputs, strict=True))}
        for number, step in enumerate(program.steps):
            operands = [held[value] for value in step.inputs]
            if step.stage is None:
                move = self._moves[number]
                axis = move.mesh_axis
                moved = self.exchange(operands[0], axis, move.source[axis], move.target[axis])
                results = [trimmed(moved, move.source[axis], program.values[step.inputs[0]].padded)]
            else:
                results = self._runners[step.stage](operands)
            held.update(zip(step.outputs, results, strict=True))
            for value in program.spent[number]:
                del held[value]
        return held

    def _time(self, work: Callable[[], object], repeats: int) -> list[float]:
        """The ranks start each sample together. A first one warms up, and is left out."""
        taken = []
        for _ in range(repeats + 1):
            self._communicator.barrier()
            start = time.perf_counter()
            work()
            self._communicator.finish()
            taken.append((time.perf_counter() - start) * 1e6)
        return taken[1:]


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # an interrupted launcher ends the ranks itself
    address, key = json.loads(os.environ[MEETING_VARIABLE])
    rank = Rank()
    with Client(address, "AF_UNIX", bytes.fromhex(key)) as connection:
        while True:
            try:
                method, arguments = connection.recv()
            except (EOFError, ConnectionError):
                return
            try:
                connection.send((True, getattr(rank, method)(*arguments)))
            except Exception as error:
                cause = IntarsiaError(f"a rank failed: {traceback.format_exc()}")
                try:
                    connection.send((False, error if isinstance(error, IntarsiaError) else cause))
                finally:
                    os._exit(1)  # MPI's orderly exit would wait for ranks that are waiting for this one


if __name__ == "__main__":
    main()
