"""Runs a program: each run of consecutive device steps as one segment over an arena, and host steps between them."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, cast

import numpy as np

from intarsia.devices.device import Target
from intarsia.errors import BadInputError, IntarsiaError, UnsuitedInputError
from intarsia.graph.mapped import release_pages
from intarsia.graph.types import Array, ValueType
from intarsia.layout.order import inverse
from intarsia.runtime.arena import place
from intarsia.runtime.backend_loaders import load_kernel
from intarsia.runtime.control_flow import ControlFlowRunner, LoadedControlFlow
from intarsia.runtime.cpu.engine import CpuEngine, CpuSegment
from intarsia.runtime.engine import ALIGNMENT, Accelerator, Engine, FaultReport, Launch, Memory, Segment, aligned
from intarsia.runtime.formulas import Sizes, size_function, typical_sizes
from intarsia.runtime.kernel import DeviceStep, HostStep
from intarsia.runtime.linking import link
from intarsia.runtime.output_pool import OutputPool
from intarsia.runtime.program import ControlFlow, DeviceProgram
from intarsia.runtime.ranged import Capacities, ComputedLengths, RangedValues
from intarsia.runtime.state import StateBuffers

LoadedStep = DeviceStep | HostStep
KnownSteps = dict[object, tuple[LoadedStep, list[Array]]]  # the arrays are held, since the key has their identities
_STATUS, _BYTE = np.dtype(np.int32), np.dtype(np.uint8)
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
    loaded, touched, known = list[LoadedStep](), 0, {} if known is None else known
    for step in program.steps:
        kernel, values = step.kernel, [constants[name] for name in step.kernel.constants]
        if step.control:
            bodies = {
                name: load_steps(body.program, constants, target, engine, known)
                for name, body in step.control.bodies.items()
            }
            whole = cache(partial(load_kernel, step.backend, kernel, values, target, engine))
            loaded.append(LoadedControlFlow(bodies, cast(Callable[[], HostStep], whole)))
            continue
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
    one segment works directly in the device arrays that `bound` has for its inputs and outputs. Each pair in
    `resident` is an input and the output that extends it, which the program does not list: a session's buffer has both.
    It begins with room for `sizes`.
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
        resident: Sequence[tuple[int, int]] = (),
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
        self._offsets: dict[int, int] = {}
        self._redirects: list[Callable[[Array], None]] = []
        self._pools = defaultdict[int, OutputPool](OutputPool)
        self._stopwatch: Callable[[], float] | None = None
        computed = (ComputedLengths(program, n) for n in range(len(loaded) - 1))
        self._lengths = {each.step: each for each in computed if each.holders}
        self._runs = _runs(loaded, self._lengths)
        self._flows = {
            number: _control_flow(step.control, each, constants, engine)
            for number, (step, each) in enumerate(zip(program.steps, loaded, strict=True))
            if step.control and isinstance(each, LoadedControlFlow)
        }
        self._report: FaultReport | None = None
        one_segment = [on_device for on_device, _ in self._runs] == [True]
        self._defers_faults = defers_faults and one_segment  # a step on the host waits for the device anyway
        self._bound = dict(bound or {}) if one_segment else {}
        self._sizes: Sizes = typical_sizes(program.symbols)
        self._typical, self._size_table = self._sizes, np.array(self._sizes, np.int64)
        # What a run would otherwise work out each time, which for a small model takes longer than its kernels.
        self._on_device = {
            value
            for step, each in zip(program.steps, loaded, strict=True)
            if isinstance(each, DeviceStep)
            for value in step.outputs
        }
        on_host = (step for step, each in zip(program.steps, loaded, strict=True) if not isinstance(each, DeviceStep))
        crossing = {*program.outputs, *(value for step in on_host for value in step.inputs + step.outputs)}
        copied = program.inputs if self._accelerator else ()  # into the arena
        self._ranged = RangedValues(program, crossing.union(copied))
        on_cpu, kept = isinstance(engine, CpuEngine), [value for pair in resident for value in pair]
        runs = [numbers for on_device, numbers in self._runs if on_device]
        side_by_side = bool(self._accelerator) and program.side_by_side
        self._linked = linked = link(program, runs, _LEAST_LENT_BYTES if on_cpu else None, kept, side_by_side)
        if isinstance(engine, CpuEngine) and self._sizes:
            self._allocate_arena = engine.allocate_apart
        self._addresses = np.zeros(len(linked.lent), np.uintp)  # of the lent values in this run, resident ones first
        self._lent = {value: slot for slot, value in enumerate(linked.lent) if slot >= len(kept)}
        self._resident_on_host = [(slot // 2, value) for slot, value in enumerate(kept) if value in crossing]
        self._shapes = {value: program.values[value].dims for value in self._lent}
        self._capacities = Capacities(linked.blocks)
        self._lay_out()
        self._resize(sizes or self._sizes)
        borrowed = {*program.inputs, *program.fixed}
        self._borrowed = [position for position, value in enumerate(program.outputs) if value in borrowed]
        self._input_orders = [(n, program.orders[v]) for n, v in enumerate(program.inputs) if v in program.orders]
        self._output_orders = [
            (n, inverse(program.orders[v])) for n, v in enumerate(program.outputs) if v in program.orders
        ]
        self._whole = _whole_program_step(program, loaded)

    def _lay_out(self) -> None:
        segments = iter(self._bind())
        self._items: list[_BoundSegment | ComputedLengths | int] = []
        for on_device, numbers in self._runs:
            self._items += [next(segments)] if on_device else numbers
            self._items += [self._lengths[numbers[-1]]] if numbers[-1] in self._lengths else []
        self._last = self._items[-1] if self._items and isinstance(self._items[-1], _BoundSegment) else None
        self._results = [(v, v in self._on_device and v not in self._lent) for v in self._program.outputs]

    def _resize(self, sizes: Sizes) -> None:
        if not sizes:
            return
        sizes += self._typical[len(sizes) :]  # of the lengths that are yet to be computed
        self._sizes = ()  # until it is done, in case memory runs out
        if self._capacities.grow(sizes) or not self._items:
            self._items = []
            self.synchronize()  # queued runs still use the arena, and may have a fault to report
            self._arena, self._views, self._redirects = None, {}, []
            self._lay_out()
        self._size_table[:] = sizes[: len(self._size_table)]
        for item in self._items:
            if isinstance(item, _BoundSegment):
                cast(CpuSegment, item.segment).resize(sizes)
        shapes, constants = self._ranged.at(sizes)
        self._shapes |= shapes
        self._fixed |= constants
        for value in shapes.keys() & self._linked.places.keys():
            known = ValueType(self._program.values[value].dtype, shapes[value])
            self._views[value] = cast(Memory, self._arena).view(self._offsets[value], known)
        self._sizes = sizes

    def _bind(self) -> list[_BoundSegment]:
        linked, steps, types = self._linked, self._program.steps, self._program.values
        if not linked.segments:
            return []
        offsets, size = place(linked.stacking, list(map(self._capacities, linked.blocks)))
        # Lent values are first bound past the blocks, each to an address that nothing else has.
        lent_bytes = (aligned(max(types[value].nbytes, 1)) for value in linked.lent)
        *apart, size = itertools.accumulate(lent_bytes, initial=size + ALIGNMENT * bool(linked.lent))
        self._arena = arena = self._allocate_arena(size)
        self._offsets = linked.addresses(offsets) | dict(zip(linked.lent, apart, strict=True))
        self._views = {value: arena.view(offset, types[value]) for value, offset in self._offsets.items()}
        adjacent = {value for step in steps if step.kernel.adjacent_outputs for value in step.outputs}
        self._bound = {v: array for v, array in self._bound.items() if v in self._views and v not in adjacent}
        self._views |= self._bound
        start, size_table = arena.pointer, self._size_table.ctypes.data
        blocks = [start + offset for offset in offsets]
        addresses = {value: start + offset for value, offset in self._offsets.items()}
        addresses |= {value: array.data.ptr for value, array in self._bound.items()}
        self._status = arena.view(offsets[0], ValueType(_STATUS, (len(steps),)))
        self._clear_status()
        if self._accelerator and any(step.kernel.faults for step in steps):
            self._report = self._accelerator.fault_report(self._status)

        def whole_block(value: int) -> Any:
            if not (known := types[value]).ranged:
                return self._views[value]
            count = self._capacities(known.size_in_bytes) // known.element.itemsize
            return arena.view(self._offsets[value], ValueType(known.dtype, (count,)))

        segments = []
        for numbers, fed, slots in linked.segments:
            bound = [
                cast(DeviceStep, self._loaded[number]).bind(*linked.operands(number, blocks, addresses, size_table))
                for number in numbers
            ]
            can_fault = any(steps[number].kernel.faults for number in numbers)
            if self._accelerator:
                made_here = {value for number in numbers for value in steps[number].outputs}
                results = [whole_block(value) for value in made_here.intersection(self._program.outputs)]
                closing = self._report.closing(results) if self._report and can_fault else ()
                segment = self._accelerator.branches(bound, slots, closing)
            else:
                segment = self._engine.segment(bound)
            if linked.lent:
                self._redirects.append(cast(CpuSegment, segment).redirector([start + offset for offset in apart]))
            copies = [value for value in fed if value in linked.places and value not in self._bound]
            segments.append(_BoundSegment(fed, copies, bound, segment, can_fault))
        return segments

    def _clear_status(self) -> None:
        self._engine.write(self._status, np.zeros(len(self._program.steps), _STATUS))

    def run(
        self,
        inputs: Sequence[Any],
        times: list[float] | None = None,
        sizes: Sizes = (),
        state: StateBuffers | None = None,
        into: Mapping[int, Array] | None = None,
    ) -> list[Any]:
        """The inputs must have the program's types, with their axes in the model's order. The outputs are the caller's.

        `times`, if given, receives each step's microseconds. Without `sizes`, they are those of the last run, and at
        first the typical ones. `state` has the resident values. `into` has arrays for outputs, by position, and
        those that suit the kernels are written in place.
        """
        if sizes != self._sizes and (sizes or not self._sizes):
            self._resize(sizes or self._typical)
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
            results = self._run(inputs, times, False, state, into)
        for position, order in self._output_orders:
            results[position] = results[position].transpose(order)
        return results

    def _run(
        self,
        inputs: Sequence[Any],
        times: list[float] | None,
        on_device: bool,
        state: StateBuffers | None = None,
        into: Mapping[int, Array] | None = None,
    ) -> list[Any]:
        engine, views, held = self._engine, self._views, self._fixed.copy()
        defers = on_device and self._defers_faults
        if self._report and self._defers_faults:
            # A run that looks at its own status must not mistake an earlier run's for it.
            self.raise_earlier_fault() if defers else self.synchronize()
        held.update(zip(self._program.inputs, inputs))  # noqa: B905 (a keyword doubles its time)
        if self._redirects:
            self._lend(held, state, into)
        for position, item in enumerate(self._items):
            if self._lengths:  # which may have laid the arena out again
                item, views = self._items[position], self._views
            if not isinstance(item, _BoundSegment):
                if isinstance(item, ComputedLengths):
                    self._take_lengths(item, held, state, into)
                else:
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

    def _take_lengths(
        self,
        lengths: ComputedLengths,
        held: dict[int, Any],
        state: StateBuffers | None,
        into: Mapping[int, Array] | None,
    ) -> None:
        """If the arena is too small for the rest of the run, what is alive in it moves to a larger one."""
        sizes = lengths.among(self._sizes, lambda value: self._on_host(value, held))
        if sizes == self._sizes:
            return
        arena, offsets = self._arena, self._offsets
        self._resize(sizes)
        if arena and self._arena and self._arena is not arena:
            alive = self._linked.outliving(lengths.step)
            counts = size_function(self._program.values[value].size_in_bytes for value in alive)(sizes)
            for value, raw in zip(alive, (ValueType(_BYTE, (count,)) for count in counts), strict=True):
                self._engine.write(self._arena.view(self._offsets[value], raw), arena.view(offsets[value], raw))
        for value in lengths.outputs:
            held.pop(value, None)
        held |= self._fixed
        if self._redirects:
            self._lend(held, state, into)

    def _lend(self, held: dict[int, Any], state: StateBuffers | None, into: Mapping[int, Array] | None) -> None:
        """Point the launches at the caller's arrays."""
        program, views, addresses = self._program, self._views, self._addresses
        if state:
            addresses[: len(state.addresses)] = state.addresses
            for number, value in self._resident_on_host:
                held[value] = np.ndarray(self._shapes[value], views[value].dtype, state.buffers[number])
        for position, given in into.items() if into else ():
            if (value := program.outputs[position]) in self._lent and value not in held:
                order = program.orders.get(value, ())
                ordered = given.transpose(order) if len(order) == given.ndim else given
                if (ordered.shape, ordered.dtype) == (self._shapes[value], views[value].dtype):
                    held[value] = ordered
        for value, slot in self._lent.items():
            if (array := held.get(value)) is None:
                array = held[value] = self._pools[value].take(self._shapes[value], views[value].dtype)
            elif not ((flags := array.flags).c_contiguous and flags.aligned):
                array = held[value] = array.copy()
            addresses[slot] = array.ctypes.data
        for redirect in self._redirects:
            redirect(addresses)

    def _run_on_host(self, number: int, held: dict[int, Any], times: list[float] | None) -> None:
        step, start = self._program.steps[number], time.perf_counter()
        operands = [self._on_host(value, held) for value in step.inputs]
        flow = self._flows.get(number)
        results = flow.run(operands, self._sizes) if flow else cast(HostStep, self._loaded[number]).run(operands)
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
            self._stopwatch = self._engine.stopwatch(item.launches[0], warm, model_bytes, self._typical)
        return self._stopwatch()


def _runs(loaded: Sequence[LoadedStep], last_steps: Collection[int]) -> list[tuple[bool, list[int]]]:
    """Consecutive steps that are all on the device or all on the host. A run also ends at each of `last_steps`."""
    groups = itertools.groupby(
        range(len(loaded)), lambda n: (isinstance(loaded[n], DeviceStep), sum(last < n for last in last_steps))
    )
    return [(on_device, list(numbers)) for (on_device, _), numbers in groups]


def _control_flow(
    flow: ControlFlow, loaded: LoadedControlFlow, constants: Mapping[str, Array], engine: Engine
) -> ControlFlowRunner:
    bodies = {
        name: Executor(body.program, loaded.bodies[name], constants, engine) for name, body in flow.bodies.items()
    }
    return ControlFlowRunner(flow, loaded, bodies, constants)


def _whole_program_step(program: DeviceProgram, loaded: Sequence[LoadedStep]) -> HostStep | None:
    """The program's only step, if that runs on the host and has the program's own inputs and outputs."""
    if len(loaded) != 1 or isinstance(loaded[0], DeviceStep | LoadedControlFlow):
        return None
    (step,) = program.steps
    return loaded[0] if (step.inputs, step.outputs) == (program.inputs, program.outputs) else None
