"""Loads programs onto one device, so that they share its threads and whatever they have in common."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from intarsia.devices.device import Target
from intarsia.errors import IntarsiaError
from intarsia.graph.mapped import release_pages
from intarsia.graph.types import Array
from intarsia.runtime.engine import Accelerator, Engine
from intarsia.runtime.engines import open_engine
from intarsia.runtime.executor import Executor, KnownSteps, LoadedStep, load_steps
from intarsia.runtime.formulas import Sizes
from intarsia.runtime.program import DeviceProgram
from intarsia.runtime.state import StateBuffers

if TYPE_CHECKING:
    from intarsia.runtime.cuda.binding import BoundPlan
    from intarsia.runtime.cuda.engine import CudaEngine
    from intarsia.runtime.cuda.session import DeviceState


class ProgramLoader:
    def __init__(self, target: Target, team_library: bytes) -> None:
        self._target, self._team_library = target, team_library
        self._engine = open_engine(target, lambda: team_library)
        self._steps: KnownSteps = {}
        self.on_accelerator = isinstance(self._engine, Accelerator)

    def load(self, program: DeviceProgram, constants: Mapping[str, Array]) -> LoadedProgram:
        steps = load_steps(program, constants, self._target, self._engine, self._steps)
        release_pages()
        return LoadedProgram(program, steps, constants, self)

    def engine(self) -> Engine:
        """For one more concurrent run. On a GPU each has its own stream, and on a CPU all share one team of threads."""
        if not isinstance(self._engine, Accelerator):
            return self._engine
        with self._engine.current():
            return open_engine(self._target, lambda: self._team_library)


class LoadedProgram:
    """A program's kernels, loaded once, and as many executors as have been needed at one time."""

    def __init__(
        self,
        program: DeviceProgram,
        steps: Sequence[LoadedStep],
        constants: Mapping[str, Array],
        loader: ProgramLoader,
        resident: Sequence[tuple[int, int]] = (),
    ) -> None:
        self._parts, self._loader, self._resident = (program, steps, constants), loader, resident
        self._gpu_process = os.getpid() if loader.on_accelerator else None
        # On a GPU, `synchronize` must not spoil another thread's capture, or take the fault that its run waits for.
        self._locks: dict[Executor, threading.Lock] = {}
        self._idle = [self._new_executor()]  # a list needs no lock, which a fork could leave held

    def _new_executor(self) -> Executor:
        executor = Executor(*self._parts, self._loader.engine(), defers_faults=True, resident=self._resident)
        if self._gpu_process:
            self._locks[executor] = threading.Lock()
        return executor

    def with_resident(self, pairs: Sequence[tuple[int, int]]) -> LoadedProgram:
        """The same kernels for sessions, which keep the inputs and outputs at these positions in their own buffers."""
        program, steps, constants = self._parts
        resident = [(program.inputs[before], program.outputs[after]) for before, after in pairs]
        kept = {value for pair in resident for value in pair}
        inputs, outputs = (tuple(v for v in side if v not in kept) for side in (program.inputs, program.outputs))
        return LoadedProgram(replace(program, inputs=inputs, outputs=outputs), steps, constants, self._loader, resident)

    def synchronize(self) -> None:
        for executor, lock in list(self._locks.items()):
            with lock:
                executor.synchronize()

    def bind(
        self, inputs: Mapping[str, Any], names: Sequence[str], outputs: Mapping[str, Any], sizes: Sizes
    ) -> BoundPlan:
        from intarsia.runtime.cuda.binding import BoundPlan, with_fixed_ends

        program = with_fixed_ends(self._parts[0], sizes)
        new_executor = partial(Executor, program, *self._parts[1:], defers_faults=True, sizes=sizes)
        return BoundPlan(program, new_executor, cast("CudaEngine", self._loader.engine()), inputs, names, outputs)

    def run(
        self,
        inputs: Sequence[Any],
        times: list[float] | None = None,
        sizes: Sizes = (),
        state: StateBuffers | DeviceState | None = None,
        into: Mapping[int, Array] | None = None,
    ) -> list[Any]:
        """Arrays have the model's own shapes. Only their strides follow the program's orders."""
        if self._gpu_process and self._gpu_process != os.getpid():
            raise IntarsiaError("CUDA does not survive a fork; load a GPU plan in each process, after the fork")
        if state is not None and not isinstance(state, StateBuffers):
            return state.run(*self._parts, inputs, sizes)
        try:
            executor = self._idle.pop()
        except IndexError:
            executor = self._new_executor()
        try:
            if not self._gpu_process:
                return executor.run(inputs, times, sizes, state, into)
            with self._locks[executor]:
                return executor.run(inputs, times, sizes)
        finally:
            self._idle.append(executor)
