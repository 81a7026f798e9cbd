"""Keeps a session's state on the GPU. A cache has one address for its whole life, so a step can replay one graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from intarsia.graph.sizes import lowest, symbols_of
from intarsia.graph.types import Array, ValueType
from intarsia.layout.order import Order, inverse, laid_out, row_major
from intarsia.runtime.cuda.engine import CudaEngine, CudaMemory
from intarsia.runtime.dlpack import on_gpu
from intarsia.runtime.engine import Engine
from intarsia.runtime.executor import Executor, LoadedStep
from intarsia.runtime.formulas import Sizes, size_function
from intarsia.runtime.kernel import DeviceStep
from intarsia.runtime.manifest import Manifest, StatePair
from intarsia.runtime.program import DeviceProgram
from intarsia.runtime.resident import ResidentState
from intarsia.runtime.session import Session

_NOTHING = ValueType(np.dtype(np.uint8), (0,))


class CudaSession(Session):
    def __init__(self, manifest: Manifest, run: Callable[..., dict[str, Any]], engine: Engine) -> None:
        self._engine = cast(CudaEngine, engine)
        self._device = device = list[DeviceState]()  # the callback holds no `self`, whose memory must go when it does
        super().__init__(manifest, ResidentState(manifest, ()), lambda inputs: run(inputs, state=device[0]))

    def _first_state(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        self._device[:] = [DeviceState(self._manifest, self._engine)]
        return super()._first_state(inputs)

    def _forget(self) -> None:
        super()._forget()
        self._device.clear()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs are on the device only if an input is, wherever the state lies."""
        engine, outputs = self._engine, super().run(inputs)
        if not any(map(on_gpu, inputs.values())):
            for name in [name for name, array in outputs.items() if engine.owns(array)]:
                with self._lock, engine.callers_stream():
                    outputs[name] = laid_out(engine.read(outputs[name]), self._manifest.orders.get(name))
        return outputs


@dataclass(frozen=True)
class _Cache:
    """A state that one program appends to where it lies. Its input and output are given by their positions."""

    input: int
    output: int
    memory: CudaMemory
    order: Order
    stored_shape: Callable[[Sizes], tuple[int, ...]]  # of the output


class DeviceState:
    """The memory of one session's caches, and an executor for each band that is bound to it."""

    def __init__(self, manifest: Manifest, engine: CudaEngine) -> None:
        self._engine, names = engine, list(manifest.inputs)
        self._pairs = [(pair, names.index(pair.input), manifest.outputs.index(pair.output)) for pair in manifest.state]
        self._memory: dict[StatePair, CudaMemory] = {}
        self._bands: dict[int, tuple[Executor, list[_Cache]]] = {}

    def run(
        self,
        program: DeviceProgram,
        steps: Sequence[LoadedStep],
        constants: Mapping[str, Array],
        inputs: Sequence[Any],
        sizes: Sizes,
    ) -> list[Any]:
        engine, given = self._engine, dict(enumerate(inputs))
        if id(program) not in self._bands:
            self._bands[id(program)] = self._bound(program, steps, constants, inputs, sizes)
        executor, caches = self._bands[id(program)]
        for cache in caches:
            past = given.pop(cache.input)
            if past.nbytes and not (engine.owns(past) and past.data.ptr == cache.memory.pointer):
                stored = past.transpose(cache.order)  # it came from another program, such as the fallback
                engine.write(cache.memory.view(0, ValueType.of(stored)), stored)
        for position in given.keys() & {position for _, position, _ in self._pairs}:
            if not engine.owns(given[position]) and any(isinstance(step, DeviceStep) for step in steps):
                given[position] = engine.clone(given[position], True)
        results = executor.run(list(given.values()), None, sizes)
        engine.wait()  # the session may be dropped at once, and its memory with it
        for cache in caches:
            present = cache.memory.view(0, ValueType(inputs[cache.input].dtype, cache.stored_shape(sizes)))
            results.insert(cache.output, present.transpose(inverse(cache.order)))
        return results

    def _bound(
        self,
        program: DeviceProgram,
        steps: Sequence[LoadedStep],
        constants: Mapping[str, Array],
        inputs: Sequence[Any],
        sizes: Sizes,
    ) -> tuple[Executor, list[_Cache]]:
        """The caches stop being inputs and outputs, so nothing copies them, and a fault does not fill them."""
        appends = {(step.inputs[n], step.outputs[out]) for step in program.steps for n, out in step.kernel.appends}
        one_segment = all(isinstance(step, DeviceStep) for step in steps)
        caches, bound, room = [], dict[int, Any](), list(sizes)
        for pair, source, target in sorted(self._pairs, key=lambda each: each[2]):
            past, present = program.inputs[source], program.outputs[target]
            alone = program.outputs.count(present) == 1 and past not in program.outputs and present not in bound
            if pair.axis is None or not (one_segment and alone and (past, present) in appends):
                continue
            before, after, shape = program.values[past], program.values[present], inputs[source].shape
            if pair not in self._memory:
                entry = math.prod(shape[: pair.axis] + shape[pair.axis + 1 :]) * after.element.itemsize
                self._memory[pair] = self._engine.allocate(entry * pair.longest)
            order = program.orders.get(present, row_major(len(shape)))
            caches.append(_Cache(source, target, self._memory[pair], order, size_function(after.extents)))
            bound |= dict.fromkeys((past, present), self._memory[pair].view(0, _NOTHING))
            length, grown = (known.extents[order.index(pair.axis)] for known in (before, after))
            # With room for the longest cache from the start, single steps never move the arena and lose their graph.
            for symbol in symbols_of([length]) if lowest(grown - length) == 1 else ():
                room[symbol.number] = symbol.high
        rest = replace(
            program,
            values=tuple(_NOTHING if value in bound else known for value, known in enumerate(program.values)),
            inputs=tuple(value for value in program.inputs if value not in bound),
            outputs=tuple(value for value in program.outputs if value not in bound),
        )
        return Executor(rest, steps, constants, self._engine, bound=bound, sizes=tuple(room)), caches
