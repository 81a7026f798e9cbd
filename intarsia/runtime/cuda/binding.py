"""Runs a GPU plan again and again on the same device arrays, as one graph launch with no copies."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from intarsia.errors import BadInputError, UnsuitedInputError
from intarsia.graph.types import ValueType
from intarsia.layout.order import inverse
from intarsia.runtime.cuda.engine import CudaEngine
from intarsia.runtime.dlpack import adopted
from intarsia.runtime.engine import ALIGNMENT
from intarsia.runtime.executor import Executor
from intarsia.runtime.formulas import Sizes, size_function
from intarsia.runtime.program import DeviceProgram


def with_fixed_ends(program: DeviceProgram, sizes: Sizes) -> DeviceProgram:
    """The program with the shapes that its inputs and outputs have at these sizes."""
    values = list(program.values)
    for value in program.inputs + program.outputs:
        if (known := values[value]).static:
            values[value] = replace(known, shape=size_function(known.extents)(sizes))
    return replace(program, values=tuple(values))


class BoundPlan:
    """Get one from `Plan.bind`. It has its own arena, and serves one thread at a time."""

    def __init__(
        self,
        program: DeviceProgram,
        new_executor: Callable[..., Executor],
        engine: CudaEngine,
        inputs: Mapping[str, Any],
        names: Sequence[str],
        outputs: Mapping[str, Any],
    ) -> None:
        self._program, self._engine = program, engine
        if unknown := outputs.keys() - names:
            raise BadInputError(f"the model has no output {min(unknown)!r}; it has {', '.join(map(repr, names))}")
        self.outputs: dict[str, Any] = {
            name: adopted(name, outputs[name], "cuda") if name in outputs else self._allocate(name, value)
            for name, value in zip(names, program.outputs, strict=True)
        }
        self._inputs = list(inputs.values())
        read, written = self._stored(inputs, program.inputs), self._stored(self.outputs, program.outputs)
        for first, second in itertools.chain(itertools.combinations(written, 2), itertools.product(written, read)):
            if first.data.ptr < second.data.ptr + second.nbytes and second.data.ptr < first.data.ptr + first.nbytes:
                raise BadInputError("a bound output overlaps another bound array; give each output its own memory")
        # An output that is also an input, or a repeat of another, is copied.
        arrays = dict(zip(program.outputs + program.inputs, written + read, strict=True))
        in_place = {value: array for value, array in arrays.items() if array.data.ptr % ALIGNMENT == 0}
        self._executor = new_executor(engine, bound=in_place)
        self._written = written
        self._segment = self._executor.segment_over(written)

    def _allocate(self, name: str, value: int) -> Any:
        stored, order = self._type(name, value), self._program.orders.get(value)
        array = self._engine.allocate(stored.nbytes).view(0, stored)
        return array.transpose(inverse(order)) if order else array

    def _type(self, name: str, value: int) -> ValueType:
        if not (stored := self._program.values[value]).static or stored.element.kind == "O":
            raise BadInputError(f"{name!r} holds strings or has no fixed shape, so it cannot be bound; use plan.run")
        return stored

    def _stored(self, arrays: Mapping[str, Any], values: Sequence[int]) -> list[Any]:
        """The arrays with their axes in memory order."""
        found = []
        for (name, array), value in zip(arrays.items(), values, strict=True):
            stored, order = self._type(name, value), self._program.orders.get(value)
            if not self._engine.owns(array) or array.__dlpack_device__()[1] != self._engine.index:
                raise BadInputError(f"{name!r} must be an array on GPU {self._engine.index} to be bound")
            if ValueType.of(array) != (wanted := stored.transposed(inverse(order)) if order else stored):
                raise BadInputError(f"{name!r} is {ValueType.of(array)}, and the plan needs {wanted}")
            found.append(array.transpose(order) if order else array)
            if not found[-1].flags.c_contiguous:
                raise BadInputError(f"{name!r} must be dense, with its axes in the plan's order, to be bound")
        return found

    def run(self) -> None:
        """Queue a run on CuPy's current stream. It reads what the bound inputs hold when its turn comes."""
        self._engine.follow_caller()
        if self._segment:
            self._executor.raise_earlier_fault()
            return self._segment.run()
        try:
            results = self._executor.run(self._inputs)
        except UnsuitedInputError as error:
            raise BadInputError(f"{error}; pass such inputs to plan.run as NumPy arrays") from error
        for value, target, result in zip(self._program.outputs, self._written, results, strict=True):
            order = self._program.orders.get(value)
            self._engine.write(target, result.transpose(order) if order else result)

    def synchronize(self) -> None:
        """Wait for the queued runs. Raises `BadInputError` if one of them had a bad input."""
        self._executor.synchronize()
