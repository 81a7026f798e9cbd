"""Runs a program: each run of consecutive device steps as one segment over an arena, and host steps between them."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from intarsia.devices.device import Target
from intarsia.errors import BadInputError, IntarsiaError, UnsuitedInputError
from intarsia.graph.mapped import release_pages
from intarsia.graph.types import Array, ValueType
from intarsia.layout.order import inverse
from intarsia.runtime.arena_layout import lay_out
from intarsia.runtime.backend_loaders import load_kernel
from intarsia.runtime.cpu.engine import CpuEngine, CpuSegment
from intarsia.runtime.engine import Accelerator, Engine, FaultReport, Launch, Memory, Segment, StreamSlot
from intarsia.runtime.formulas import Sizes, typical_sizes
from intarsia.runtime.kernel import DeviceStep, HostStep
from intarsia.runtime.program import DeviceProgram
from intarsia.runtime.ranged import Capacities, RangedValues
from intarsia.runtime.streams import assign_streams

LoadedStep = DeviceStep | HostStep
KnownSteps = dict[object, tuple[LoadedStep, list[Array]]]  # the arrays are held, since the key has their identities
Room = Mapping[int, Array]  # by an output's position: bytes that begin with the input which it extends, or that will
_STATUS = np.dtype(np.int32)
_LEAST_LENT_BYTES = 1 << 14  # fewer are copied sooner than the launches are pointed at them
_RELEASE_BYTES = 1 << 24


def load_steps(
    program: DeviceProgram,
    constants: Mapping[str, Array],
    target: Target,
    engine: Engine,
    known: KnownSteps | None = None,
) -> list[LoadedStep]:
    """`known` gathers the loaded steps, so that a kernel over the same arrays is loaded once for all programs."""
    loaded, touched, known = [], 0, {} if known is None else known
    for step in program.steps:
        kernel, values = step.kernel, [constants[name] for name in step.kernel.constants]
        key = (step.backend, kernel.binary, repr(kernel.settings), *kernel.constants, *map(id, values))
        if key not in known:
            known[key] = load_kernel(step.backend, kernel, values, target, engine), values
            touched += sum(value.nbytes for value in values)
        loaded.append(known[key][0])
        if touched > _RELEASE_BYTES:
            release_pages()
            touched = 0
    return loaded


@dataclass(frozen=True)
class _BoundSegment:
    """Consecutive device steps, bound to the arena."""

    uploads: list[int]  # the values that come from the host
    copies: list[int]  # those of them that are copied
    launches: list[Sequence[Launch]]
    segment: Segment
    can_fault: bool


class Executor:
    """Owns an arena, so it serves one thread at a time. Loaded steps may be shared with other executors.

    With `defers_faults`, a run on device arrays is only queued, and a later call raises its fault. A program that is
    one segment works directly in the device arrays that `bound` has for its inputs and outputs. It begins with
    room for `sizes`.
    """

    def __init__(
        self,
        program: DeviceProgram,
        loaded: Sequence[LoadedStep],
        constants: Mapping[str, Array],
        engine: Engine,
        allocate_arena: Callable[[int], Memory] | None = None,
        defers_faults: bool = False,
        bound: Mapping[int, Any] | None = None,
        sizes: Sizes = (),
    ) -> None:
        self._program, self._loaded, self._engine = program, loaded, engine
        self._allocate_arena = allocate_arena or engine.allocate
        self._accelerator = engine if isinstance(engine, Accelerator) else None
        self._fixed = {value: constants[name] for value, name in program.fixed.items()}
        last_use = {value: number for number, step in enumerate(program.steps) for value in step.inputs}
        last_use |= dict.fromkeys(program.outputs, len(program.steps))
        self._spent = [{value for value in step.inputs if last_use[value] == n} for n, step in enumerate(program.steps)]
        self._arena: Memory | None = None
        self._views: dict[int, Any] = {}
        self._lent: dict[int, list[Callable[[int], None]]] = {}  # the caller's arrays, which are used where they lie
        self._stopwatch: Callable[[], float] | None = None
        self._runs = [
            (on_device, list(numbers))
            for on_device, numbers in itertools.groupby(range(len(loaded)), lambda n: isinstance(loaded[n], DeviceStep))
        ]
        self._report: FaultReport | None = None
        one_segment = [on_device for on_device, _ in self._runs] == [True]
        self._defers_faults = defers_faults and one_segment  # a step on the host waits for the device anyway
        self._bound = dict(bound or {}) if one_segment else {}
        self._sizes: Sizes = typical_sizes(program.symbols)
        self._size_table = np.array(self._sizes, np.int64)
        # What a run would otherwise work out each time, which for a small model takes longer than its kernels.
        self._on_device = {
            value
            for step, each in zip(program.steps, loaded, strict=True)
            if isinstance(each, DeviceStep)
            for value in step.outputs
        }
        on_host = (step for step, each in zip(program.steps, loaded, strict=True) if not isinstance(each, DeviceStep))
        crossing = {*program.outputs, *(value for step in on_host for value in step.inputs + step.outputs)}
        lent = () if self._accelerator else program.inputs  # an accelerator copies them into the arena
        self._ranged = RangedValues(program, crossing | set(program.inputs).difference(lent))
        inner = (known for value, known in enumerate(program.values) if value not in lent and known.static)
        workspaces = (step.kernel.workspace_bytes for step in program.steps)
        self._capacities = Capacities([*(known.size_in_bytes for known in inner), *workspaces])
        self._lay_out()
        self._resize(sizes or self._sizes)
        borrowed = {*program.inputs, *program.fixed}
        self._borrowed = [position for position, value in enumerate(program.outputs) if value in borrowed]
        self._input_orders = [(n, program.orders[v]) for n, v in enumerate(program.inputs) if v in program.orders]
        self._output_orders = [
            (n, inverse(program.orders[v])) for n, v in enumerate(program.outputs) if v in program.orders
        ]
        appended = {
            s.outputs[out] for s in program.steps for n, out in s.kernel.appends if s.inputs[n] in program.inputs
        }
        self._appended = [(n, v) for n, v in enumerate(program.outputs) if v in appended and v in self._lent]
        self._whole = _whole_program_step(program, loaded)

    def _lay_out(self) -> None:
        segments = iter(self._bind([numbers for on_device, numbers in self._runs if on_device]))
        self._items: list[_BoundSegment | int] = []
        for on_device, numbers in self._runs:
            self._items += [next(segments)] if on_device else numbers
        self._last = self._items[-1] if self._items and isinstance(self._items[-1], _BoundSegment) else None
        self._results = [(v, v in self._on_device and v not in self._lent) for v in self._program.outputs]
        self._shapes = {value: self._program.values[value].dims for value in self._lent}

    def _resize(self, sizes: Sizes) -> None:
        if not sizes:
            return
        self._sizes = ()  # until it is done, in case memory runs out
        if self._capacities.grow(sizes) or not self._items:
            self._items = []
            self.synchronize()  # queued runs still use the arena, and may have a fault to report
            self._arena, self._views = None, {}
            self._lay_out()
        self._size_table[:] = sizes[: len(self._size_table)]
        for item in self._items:
            if isinstance(item, _BoundSegment):
                cast(CpuSegment, item.segment).resize(sizes)
        shapes, constants = self._ranged.at(sizes)
        self._shapes |= shapes
        self._fixed |= constants
        for value in shapes.keys() & self._views.keys() - self._lent.keys():
            known = ValueType(self._program.values[value].dtype, shapes[value])
            self._views[value] = cast(Memory, self._arena).view(self._offsets[value], known)
        self._sizes = sizes

    def _bind(self, runs: Sequence[list[int]]) -> list[_BoundSegment]:
        if not runs:
            return []
        steps = self._program.steps
        born: dict[int, int] = {}
        uploads: list[list[int]] = []
        for numbers in runs:
            made = {value: number for number in reversed(numbers) for value in steps[number].outputs}
            read = dict.fromkeys(value for number in numbers for value in steps[number].inputs)
            uploads.append([value for value in read if value not in made and value not in born])
            born = dict.fromkeys(uploads[-1], numbers[0]) | made | born  # several steps may each write a part
        side_by_side = self._accelerator if self._program.side_by_side else None
        streams = [assign_streams([steps[number] for number in numbers]) for numbers in runs] if side_by_side else []
        ends = list(range(len(steps)))
        for numbers, spread_out in zip(runs, streams, strict=False):
            ends[numbers[0] : numbers[-1] + 1] = [numbers[last] for last in spread_out.horizons]
        status = ValueType(_STATUS, (len(steps),))
        if isinstance(self._engine, CpuEngine):
            hosts = {value for fed in uploads for value in fed}.difference(self._program.inputs)
            outer = {*self._program.inputs, *self._program.outputs}.intersection(born) - hosts
            types = self._program.values
            self._lent = {v: [] for v in outer if types[v].ranged or types[v].nbytes >= _LEAST_LENT_BYTES}
            self._allocate_arena = self._engine.allocate_apart if self._size_table.size else self._allocate_arena
        placed = lay_out(self._program, born, ends, status.nbytes, self._lent, self._capacities)
        self._arena = arena = self._allocate_arena(placed.size)
        self._offsets = placed.values
        self._views = {
            value: arena.view(offset, self._program.values[value]) for value, offset in placed.values.items()
        }
        adjacent = {value for step in steps if step.kernel.adjacent_outputs for value in step.outputs}
        self._bound = {value: array for value, array in self._bound.items() if value in born and value not in adjacent}
        self._views |= self._bound
        addresses = {value: arena.pointer + offset for value, offset in placed.values.items()}
        addresses |= {value: array.data.ptr for value, array in self._bound.items()}
        self._status = arena.view(placed.status, status)
        self._clear_status()
        if self._accelerator and any(step.kernel.faults for step in steps):
            self._report = self._accelerator.fault_report(self._status)

        def launches(number: int) -> Sequence[Launch]:
            step, loaded = steps[number], self._loaded[number]
            assert isinstance(loaded, DeviceStep)
            inputs, outputs = ([addresses[v] for v in side] for side in (step.inputs, step.outputs))
            inputs += [self._size_table.ctypes.data] * bool(step.kernel.sizes)
            status_word = arena.pointer + placed.status + number * _STATUS.itemsize
            return loaded.bind(inputs, outputs, arena.pointer + placed.workspaces[number], status_word)

        def whole_block(value: int) -> Any:
            if not (known := self._program.values[value]).ranged:
                return self._views[value]
            count = self._capacities(known.size_in_bytes) // known.element.itemsize
            return arena.view(placed.values[value], ValueType(known.dtype, (count,)))

        segments = []
        for position, (numbers, fed) in enumerate(zip(runs, uploads, strict=True)):
            bound = [launches(number) for number in numbers]
            can_fault = any(steps[number].kernel.faults for number in numbers)
            if self._accelerator:
                slots = streams[position].slots if side_by_side else [StreamSlot(0)] * len(bound)
                made_here = {value for number in numbers for value in steps[number].outputs}
                results = [whole_block(value) for value in made_here.intersection(self._program.outputs)]
                closing = self._report.closing(results) if self._report and can_fault else ()
                segment = self._accelerator.branches(bound, slots, closing)
            else:
                segment = self._engine.segment(bound)
            for value, redirects in self._lent.items():
                redirects.append(cast(CpuSegment, segment).redirector(self._views[value]))
            copies = [value for value in fed if value not in self._lent and value not in self._bound]
            segments.append(_BoundSegment(fed, copies, bound, segment, can_fault))
        return segments

    def _clear_status(self) -> None:
        self._engine.write(self._status, np.zeros(len(self._program.steps), _STATUS))

    def run(
        self, inputs: Sequence[Any], times: list[float] | None = None, sizes: Sizes = (), room: Room | None = None
    ) -> list[Any]:
        """The inputs must have the program's types, with their axes in the model's order. The outputs are the caller's.

        `times`, if given, receives each step's microseconds. Without `sizes`, they are those of the last run, and at
        first the typical ones. An output that extends an input is written into `room`, if it has some there.
        """
        if sizes and sizes != self._sizes:
            self._resize(sizes)
        if self._input_orders:
            inputs = list(inputs)
            for position, order in self._input_orders:
                inputs[position] = inputs[position].transpose(order)
        if self._accelerator and any(map(self._engine.owns, inputs)):
            with self._accelerator.callers_stream():
                results = self._run(inputs, times, True)
        elif self._whole and times is None:
            results = list(self._whole.run(inputs))
        else:
            results = self._run(inputs, times, False, room)
        for position, order in self._output_orders:
            results[position] = results[position].transpose(order)
        return results

    def _run(
        self, inputs: Sequence[Any], times: list[float] | None, on_device: bool, room: Room | None = None
    ) -> list[Any]:
        engine, views, held = self._engine, self._views, self._fixed.copy()
        defers = on_device and self._defers_faults
        if self._report and self._defers_faults:
            # A run that looks at its own status must not mistake an earlier run's for it.
            self.raise_earlier_fault() if defers else self.synchronize()
        held.update(zip(self._program.inputs, inputs))  # noqa: B905 (a keyword doubles its time)
        for position, value in self._appended if room else ():
            if room and position in room:
                held[value] = np.ndarray(self._shapes[value], views[value].dtype, room[position])
        for value, redirects in self._lent.items():
            if (array := held.get(value)) is None:
                array = held[value] = np.empty(self._shapes[value], views[value].dtype)
            elif not ((flags := array.flags).c_contiguous and flags.aligned):
                array = held[value] = array.copy()
            address = array.ctypes.data
            for redirect in redirects:
                redirect(address)
        for item in self._items:
            if not isinstance(item, _BoundSegment):
                self._run_on_host(item, held, times)
                continue
            for value in item.copies:
                engine.write(views[value], held[value])
            if times is None:
                item.segment.run()
            else:
                times += item.segment.profile()
            if item.can_fault and item is not self._last:
                self._raise_faults()
        results = [
            engine.clone(views[value], on_device) if in_arena else held[value] for value, in_arena in self._results
        ]
        for position in self._borrowed:
            results[position] = results[position].copy()
        if on_device:
            results = [engine.clone(x, True) if isinstance(x, np.ndarray) and x.dtype != object else x for x in results]
        if self._last and self._last.can_fault and not defers:
            self._raise_faults()  # it waits for the device, so the results' copies are queued first
        return results

    def _run_on_host(self, number: int, held: dict[int, Any], times: list[float] | None) -> None:
        step, start = self._program.steps[number], time.perf_counter()
        results = cast(HostStep, self._loaded[number]).run([self._on_host(value, held) for value in step.inputs])
        for value, result in zip(step.outputs, results, strict=True):
            view = self._views.get(value)
            if view is not None and (result.shape != view.shape or result.dtype != view.dtype):
                raise IntarsiaError(f"a step gave {ValueType.of(result)} where {ValueType.of(view)} was planned")
            held[value] = result
        for value in self._spent[number]:
            held.pop(value, None)
        if times is not None:
            times.append((time.perf_counter() - start) * 1e6)

    def _raise_faults(self) -> None:
        fault = None
        if self._accelerator and self._report:
            self._accelerator.wait()
            fault = self._report.take()
        elif np.count_nonzero(status := self._engine.read(self._status)):
            number = int(np.flatnonzero(status)[0])
            fault = number, int(status[number])
            self._clear_status()
        if fault:
            raise (UnsuitedInputError if fault[1] < 0 else BadInputError)(self._fault_message(*fault))

    def _fault_message(self, number: int, status: int) -> str:
        return self._program.steps[number].kernel.faults[abs(status) - 1]

    def raise_earlier_fault(self) -> None:
        """Of a queued run that has ended by now."""
        if self._report and (fault := self._report.take()):
            remedy = "; plan.run gives the right outputs if it is passed NumPy arrays" * (fault[1] < 0)
            raise BadInputError(f"an earlier run's outputs were filled with NaN: {self._fault_message(*fault)}{remedy}")

    def synchronize(self) -> None:
        if self._accelerator:
            self._accelerator.wait()
            self.raise_earlier_fault()

    def segment_over(self, outputs: Sequence[Any]) -> Segment | None:
        """The segment that does a whole run, if the bound arrays leave nothing to copy into it or into `outputs`."""
        pairs = zip(self._results, outputs, strict=True)
        direct = all(in_arena and self._views[value] is output for (value, in_arena), output in pairs)
        return self._last.segment if self._bound and self._last and direct and not self._last.copies else None

    def _on_host(self, value: int, held: Mapping[int, Any]) -> Any:
        if value not in held:
            return self._engine.read(self._views[value])
        return self._engine.read(held[value]) if self._engine.owns(held[value]) else held[value]

    def sample(self, inputs: Sequence[Any], model_bytes: int) -> float:
        """Time a program of one step as it would run inside a model. `run` must have been given the same inputs."""
        (item,) = self._items
        if not isinstance(item, _BoundSegment):
            times: list[float] = []
            self.run(inputs, times)
            return times[0]
        if self._stopwatch is None:
            for value, array in zip(self._program.inputs, inputs, strict=True):
                if value in self._lent:
                    self._engine.write(self._views[value], array)
            warm = [self._views[value] for value in item.uploads]
            self._stopwatch = self._engine.stopwatch(item.launches[0], warm, model_bytes)
        return self._stopwatch()


def _whole_program_step(program: DeviceProgram, loaded: Sequence[LoadedStep]) -> HostStep | None:
    """The program's only step, if that runs on the host and has the program's own inputs and outputs."""
    if len(loaded) != 1 or isinstance(loaded[0], DeviceStep):
        return None
    (step,) = program.steps
    return loaded[0] if (step.inputs, step.outputs) == (program.inputs, program.outputs) else None
