"""Runs a route: each run of consecutive device steps as one segment over an arena, and host steps between them."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from intarsia.devices.device import Target
from intarsia.errors import BadInputError, IntarsiaError
from intarsia.graph.mapped import release_pages
from intarsia.graph.types import Array, ValueType
from intarsia.runtime.cpu.engine import CpuEngine, CpuSegment
from intarsia.runtime.engine import Accelerator, Engine, Launch, Memory, Segment
from intarsia.runtime.kernel import DeviceStep, HostStep
from intarsia.runtime.loaders import load_kernel
from intarsia.runtime.manifest import DeviceProgram
from intarsia.runtime.placement import lay_out
from intarsia.runtime.streams import assign_streams

Loaded = DeviceStep | HostStep
_STATUS = np.dtype(np.int32)
_LEAST_LENT_BYTES = 1 << 14  # fewer are copied sooner than the launches are pointed at them
_RELEASE_BYTES = 1 << 24


def load_steps(route: DeviceProgram, constants: Mapping[str, Array], target: Target, engine: Engine) -> list[Loaded]:
    loaded, touched = [], 0
    for step in route.steps:
        values = [constants[name] for name in step.kernel.constants]
        loaded.append(load_kernel(step.backend, step.kernel, values, target, engine))
        touched += sum(value.nbytes for value in values)
        if touched > _RELEASE_BYTES:
            release_pages()
            touched = 0
    return loaded


@dataclass(frozen=True)
class _Stretch:
    steps: list[int]
    uploads: list[int]  # the values that come from the host
    launches: list[Sequence[Launch]]
    segment: Segment
    can_fault: bool


class Executor:
    """Owns an arena, so it serves one thread at a time. Loaded steps may be shared with other executors."""

    def __init__(
        self,
        route: DeviceProgram,
        loaded: Sequence[Loaded],
        constants: Mapping[str, Array],
        engine: Engine,
        allocate_arena: Callable[[int], Memory] | None = None,
    ) -> None:
        self._route, self._loaded, self._engine = route, loaded, engine
        self._allocate_arena = allocate_arena or engine.allocate
        self._accelerator = engine if isinstance(engine, Accelerator) else None
        self._fixed = {value: constants[name] for value, name in route.fixed.items()}
        self._last_use = {value: number for number, step in enumerate(route.steps) for value in step.inputs}
        self._last_use |= dict.fromkeys(route.outputs, len(route.steps))
        self._views: dict[int, Any] = {}
        self._lent: dict[int, list[Callable[[Array], None]]] = {}  # the caller's arrays, which are used where they lie
        self._stopwatch: Callable[[], float] | None = None
        runs = [
            (on_device, list(numbers))
            for on_device, numbers in itertools.groupby(range(len(loaded)), lambda n: isinstance(loaded[n], DeviceStep))
        ]
        stretches = iter(self._bind([numbers for on_device, numbers in runs if on_device]))
        self._program: list[_Stretch | int] = []
        for on_device, numbers in runs:
            self._program += [next(stretches)] if on_device else numbers

    def _bind(self, runs: Sequence[list[int]]) -> list[_Stretch]:
        if not runs:
            return []
        steps = self._route.steps
        born: dict[int, int] = {}
        uploads: list[list[int]] = []
        for numbers in runs:
            made = {value: number for number in reversed(numbers) for value in steps[number].outputs}
            read = dict.fromkeys(value for number in numbers for value in steps[number].inputs)
            uploads.append([value for value in read if value not in made and value not in born])
            born = dict.fromkeys(uploads[-1], numbers[0]) | made | born  # several steps may each write a part
        side_by_side = self._accelerator if self._route.side_by_side else None
        lanes = [assign_streams([steps[number] for number in numbers]) for numbers in runs] if side_by_side else []
        ends = list(range(len(steps)))
        for numbers, spread_out in zip(runs, lanes, strict=False):
            ends[numbers[0] : numbers[-1] + 1] = [numbers[last] for last in spread_out.horizons]
        status = ValueType(_STATUS, (len(steps),))
        if isinstance(self._engine, CpuEngine):
            hosts = {value for fed in uploads for value in fed}.difference(self._route.inputs)
            outer = {*self._route.inputs, *self._route.outputs}.intersection(born) - hosts
            self._lent = {value: [] for value in outer if self._route.values[value].nbytes >= _LEAST_LENT_BYTES}
        placed = lay_out(self._route, born, ends, status.nbytes, apart=self._lent)
        self._arena = arena = self._allocate_arena(placed.size)
        self._views = {value: arena.view(offset, self._route.values[value]) for value, offset in placed.values.items()}
        self._status = arena.view(placed.status, status)
        self._clear_status()

        def launches(number: int) -> Sequence[Launch]:
            step, loaded = steps[number], self._loaded[number]
            assert isinstance(loaded, DeviceStep)
            inputs, outputs = ([arena.pointer + placed.values[v] for v in side] for side in (step.inputs, step.outputs))
            status_word = arena.pointer + placed.status + number * _STATUS.itemsize
            return loaded.bind(inputs, outputs, arena.pointer + placed.workspaces[number], status_word)

        stretches = []
        for position, (numbers, fed) in enumerate(zip(runs, uploads, strict=True)):
            bound = [launches(number) for number in numbers]
            can_fault = any(steps[number].kernel.faults for number in numbers)
            segment = (
                side_by_side.branches(bound, lanes[position].slots) if side_by_side else self._engine.segment(bound)
            )
            for value, redirects in self._lent.items():
                redirects.append(cast(CpuSegment, segment).redirector(self._views[value]))
            stretches.append(_Stretch(numbers, fed, bound, segment, can_fault))
        return stretches

    def _clear_status(self) -> None:
        self._engine.write(self._status, np.zeros(len(self._route.steps), _STATUS))

    def run(self, inputs: Sequence[Any], times: list[float] | None = None) -> list[Any]:
        """The outputs are the caller's. `times`, if given, receives each step's microseconds."""
        if self._accelerator and any(map(self._engine.owns, inputs)):
            with self._accelerator.callers_stream():
                return self._run(inputs, times, on_device=True)
        return self._run(inputs, times, on_device=False)

    def _run(self, inputs: Sequence[Any], times: list[float] | None, on_device: bool) -> list[Any]:
        route = self._route
        held: dict[int, Any] = dict(zip(route.inputs, inputs, strict=True))
        for value, redirects in self._lent.items():
            view = self._views[value]
            held[value] = np.require(held[value], view.dtype, ["C", "A"]) if value in held else np.empty_like(view)
            for redirect in redirects:
                redirect(held[value])
        for item in self._program:
            if isinstance(item, _Stretch):
                self._run_stretch(item, held, times)
                if item is not self._program[-1]:
                    self._raise_faults(item)
                continue
            step, loaded, start = route.steps[item], self._loaded[item], time.perf_counter()
            operands = [self._on_host(value, held) for value in step.inputs]
            held.update(zip(step.outputs, loaded.run(operands), strict=True))  # type: ignore[union-attr]
            for value in step.inputs:
                if self._last_use[value] == item:
                    held.pop(value, None)
            if times is not None:
                times.append((time.perf_counter() - start) * 1e6)
        results = [self._result(value, held, on_device) for value in route.outputs]
        if self._program and isinstance(last := self._program[-1], _Stretch):
            self._raise_faults(last)  # it waits for the device, so the results' copies are queued first
        return results

    def _run_stretch(self, stretch: _Stretch, held: Mapping[int, Any], times: list[float] | None) -> None:
        for value in stretch.uploads:
            if held[value].shape != self._views[value].shape:
                raise IntarsiaError(
                    f"a step gave shape {held[value].shape} where {self._route.values[value]} was planned"
                )
            if value not in self._lent:
                self._engine.write(self._views[value], held[value])
        if times is None:
            stretch.segment.run()
        else:
            times += stretch.segment.profile()

    def _raise_faults(self, stretch: _Stretch) -> None:
        if stretch.can_fault and (status := self._engine.read(self._status)).any():
            number = int(np.flatnonzero(status)[0])
            message = self._route.steps[number].kernel.faults[status[number] - 1]
            self._clear_status()
            raise BadInputError(message)

    def _on_host(self, value: int, held: Mapping[int, Any]) -> Any:
        if value not in held:
            return self._engine.read(self._views[value])
        return self._engine.read(held[value]) if self._engine.owns(held[value]) else held[value]

    def _result(self, value: int, held: Mapping[int, Any], on_device: bool) -> Any:
        if value not in held and value not in self._fixed:
            return self._engine.clone(self._views[value], on_device)
        result = self._fixed[value] if value in self._fixed else held[value]
        if value in self._fixed or value in self._route.inputs:
            result = result.copy()
        if on_device and isinstance(result, np.ndarray) and result.dtype != object:
            return self._engine.clone(result, on_device)
        return result

    def sample(self, inputs: Sequence[Any], model_bytes: int) -> float:
        """Time a route of one step as it would run inside a model. `run` must have been given the same inputs."""
        (item,) = self._program
        if not isinstance(item, _Stretch):
            times: list[float] = []
            self.run(inputs, times)
            return times[0]
        if self._stopwatch is None:
            for value, array in zip(self._route.inputs, inputs, strict=True):
                if value in self._lent:
                    self._engine.write(self._views[value], array)
            warm = [self._views[value] for value in item.uploads]
            self._stopwatch = self._engine.stopwatch(item.launches[0], warm, model_bytes)
        return self._stopwatch()
