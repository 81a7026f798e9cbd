"""Runs an If, a Loop or a Scan whose bodies have programs of their own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from intarsia.graph.types import Array
from intarsia.runtime.formulas import Sizes
from intarsia.runtime.kernel import HostStep
from intarsia.runtime.program import ControlFlow

if TYPE_CHECKING:
    from intarsia.runtime.executor import Executor, LoadedStep


@dataclass(frozen=True)
class LoadedControlFlow:
    bodies: Mapping[str, Sequence[LoadedStep]]
    whole: Callable[[], HostStep]  # the node in a runtime, which is loaded only if it is needed

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return self.whole().run(inputs)


class ControlFlowRunner:
    """Part of one executor. A branch that has no program, and a loop of no turns, are left to the runtime."""

    def __init__(
        self, flow: ControlFlow, whole: HostStep, executors: Mapping[str, Executor], constants: Mapping[str, Array]
    ) -> None:
        self._flow, self._whole, self._executors = flow, whole, executors
        self._constants = {name: constants[name] for name in flow.constants}

    def run(self, inputs: Sequence[Any], sizes: Sizes) -> Sequence[Any]:
        flow = self._flow
        tensors = self._constants | dict(zip(flow.inputs, inputs, strict=True))
        operands = [tensors.get(name) for name in flow.operands]
        name = "body" if flow.op != "If" else "then_branch" if tensors[flow.operands[0]].item() else "else_branch"
        if name not in flow.bodies:
            return self._whole.run(inputs)
        executor, outer = self._executors[name], [tensors[each] for each in flow.bodies[name].captures]

        def turn(*values: Any) -> list[Any]:
            return executor.run([*values, *outer], None, sizes)

        results = turn() if flow.op == "If" else (self._loop if flow.op == "Loop" else self._scan)(turn, operands)
        return self._whole.run(inputs) if results is None else [results[position] for position in flow.results]

    def _loop(self, turn: Callable[..., list[Any]], operands: list[Any]) -> list[Any] | None:
        most, going, *carried = operands
        program = self._flow.bodies["body"].program
        counter, steps = np.zeros(program.values[program.inputs[0]].dims, np.int64), list[list[Any]]()
        while (going is None or going.item()) and (most is None or len(steps) < most.item()):
            counter[...] = len(steps)
            going, *results = turn(counter, *carried)
            carried = results[: len(carried)]
            steps.append(results[len(carried) :])
        return [*carried, *map(np.stack, zip(*steps, strict=True))] if steps else None

    def _scan(self, turn: Callable[..., list[Any]], operands: list[Any]) -> list[Any] | None:
        flow, steps = self._flow, list[list[Any]]()
        carried = operands[: -len(flow.input_axes)]
        ways = zip(operands[len(carried) :], flow.input_axes, strict=True)
        scanned = [np.moveaxis(array, way.axis, 0)[:: way.step] for array, way in ways]
        if len({len(array) for array in scanned}) > 1:
            return None
        for number in range(len(scanned[0])):
            results = turn(*carried, *(array[number, ...] for array in scanned))
            carried = results[: len(carried)]
            steps.append(results[len(carried) :])
        collected = zip(zip(*steps, strict=True), flow.output_axes, strict=True)
        return [*carried, *(np.stack(parts[:: way.step], way.axis) for parts, way in collected)] if steps else None
