"""Turns chosen placements into one rank's program, and into the model that holds its computation.

A *stage* is the nodes that can run before the next move. In the model, each stage takes all that it reads as inputs of
its own. Stages are thus unconnected, and no partition can reach across a collective.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import TypeVar

from intarsia.errors import BadInputError
from intarsia.layout.placement import Placement, placement_text, replicated
from intarsia.runtime.sharded.moves import padded_axes
from intarsia.runtime.sharded.program import PlacedValue, RankStep, ShardedProgram
from intarsia.sharding.local_model import LocalModel, Placed
from intarsia.sharding.problem import PlacementProblem
from intarsia.sharding.search import PlacementAssignment

T = TypeVar("T")


class StagedModel:
    def __init__(self, problem: PlacementProblem, choice: PlacementAssignment) -> None:
        self._problem, self._choice = problem, choice
        graph = problem.graph
        self.model = LocalModel(graph, problem.mesh)
        self._chosen = [options[index] for options, index in zip(problem.strategies, choice.strategies, strict=True)]
        self._made: dict[str, Placement] = {**dict.fromkeys(graph.constants, replicated(problem.mesh)), **choice.homes}
        for node, strategy in zip(graph.nodes, self._chosen, strict=True):
            self._made.update(zip(node.writes, strategy.results, strict=True))
        self._sources = {(name, move.target): move.source for name, moves in choice.moves.items() for move in moves}
        self._numbers: dict[Placed, int] = {}
        self._steps: list[RankStep] = []
        self._stored: list[int] = []
        self.stage_nodes: list[list[int]] = []  # indices into the model's nodes
        self.stage_inputs: list[list[str]] = []
        self.stage_outputs: list[list[str]] = []
        self.program = self._program()

    def _is_weight(self, placed: Placed) -> bool:
        """Whether it is stored as it is read."""
        return placed[0] in self._problem.graph.constants and placed not in self._sources

    def _levels(self) -> list[int]:
        """Each node's stage: the earliest possible, but a result of unknown shape is made in its readers' stage."""
        graph = self._problem.graph
        levels = [0] * len(graph.nodes)
        unshaped = [name for name in graph.producer if not graph.types[name].static]
        for _ in range(len(unshaped) + 1):
            before = levels.copy()
            for name in reversed(unshaped):
                writer = graph.producer[name]
                levels[writer] = max(levels[index] for index in (writer, *graph.consumers.get(name, ())))
            for index, (node, strategy) in enumerate(zip(graph.nodes, self._chosen, strict=True)):
                for placed in zip(node.reads, strategy.operands, strict=True):
                    if placed[0] in graph.producer:
                        ready = levels[graph.producer[placed[0]]] + (placed in self._sources)
                        levels[index] = max(levels[index], ready)
            if levels == before:
                break
        return levels

    def _program(self) -> ShardedProgram:
        graph, levels = self._problem.graph, self._levels()
        inputs = [self._define((name, self._made[name])) for name in graph.inputs]
        members: dict[int, list[int]] = defaultdict(list)
        for index, level in enumerate(levels):
            members[level].append(index)
        for level in sorted(members):
            self._add_stage(members[level])
        outputs = [self._reach((name, self._choice.delivered[name])) for name in graph.outputs]
        plain = replicated(self._problem.mesh)
        return ShardedProgram(
            mesh=str(self._problem.mesh),
            dtensor_mesh=self._problem.dtensor_mesh,
            placements={name: placement_text(placement) for name, placement in self._placements().items()},
            values=list(map(self._value, self._numbers)),
            inputs=inputs,
            outputs=outputs,
            stored=self._stored,
            weights={name: self._value(placed) for name, placed in self.model.weights.items() if placed[1] != plain},
            steps=self._steps,
        )

    def _placements(self) -> dict[str, Placement]:
        """Where a tensor has several: its pin's, an output's last, a result's first, or a weight's first reader's."""
        graph = self._problem.graph
        weights = dict(reversed(self.model.weights.values()))
        shown = {**self._made, **weights, **self._choice.homes, **self._choice.delivered}
        names = [*graph.inputs, *(name for node in graph.nodes for name in graph.weights(node) + node.writes)]
        return {name: shown[name] for name in [*names, *graph.outputs]}

    def _add_stage(self, members: list[int]) -> None:
        graph, model, number = self._problem.graph, self.model, len(self.stage_nodes)
        inside, fed, first = set(members), dict[str, Placed](), len(model.nodes)
        for index in members:
            model.add(graph.nodes[index], self._chosen[index], partial(self._operand, number, inside, fed))
        leaving = [
            name
            for index in members
            for name in graph.nodes[index].writes
            if name in graph.outputs or not inside.issuperset(graph.consumers.get(name, ()))
        ]
        model.outputs += leaving
        self.stage_nodes.append(list(range(first, len(model.nodes))))
        self.stage_inputs.append(list(fed))
        self.stage_outputs.append(leaving)
        operands = list(map(self._reach, fed.values()))
        results = [self._define((name, self._made[name])) for name in leaving]
        self._steps.append(RankStep(stage=number, inputs=operands, outputs=results))

    def _operand(self, stage: int, inside: set[int], fed: dict[str, Placed], placed: Placed) -> str:
        (tensor, placement), graph = placed, self._problem.graph
        if self._is_weight(placed):
            return self.model.weight(placed)
        if graph.producer.get(tensor) in inside:
            return tensor
        if not graph.types[tensor].static:
            raise BadInputError(
                f"tensor {tensor!r} has a shape that is known only at run time, and would have to outlive a "
                "collective; pin the operands of its readers as replicated with --place, or drop --mesh"
            )
        name = f"{tensor} ({placement_text(placement)}; stage {stage})"
        fed[name] = placed
        return self.model.input(name, placed)

    def _define(self, placed: Placed) -> int:
        return self._numbers.setdefault(placed, len(self._numbers))

    def _reach(self, placed: Placed) -> int:
        """Moves run as late as they can, so that a gathered copy lives briefly."""
        if placed not in self._numbers:
            if self._is_weight(placed):
                self._stored.append(self._define(placed))
            else:
                source = self._reach((placed[0], self._sources[placed]))
                self._steps.append(RankStep(stage=None, inputs=[source], outputs=[self._define(placed)]))
        return self._numbers[placed]

    def local_names(self, tensor: str) -> list[str]:
        """The model's names for an input or output of the graph, wherever a stage meets it with no move between."""
        graph, made = self._problem.graph, self._made
        if tensor in graph.inputs:
            return [name for name, placed in self.model.inputs.items() if placed == (tensor, made[tensor])]
        return [tensor] * (tensor in graph.producer and made[tensor] == self._choice.delivered[tensor])

    def origin(self, name: str) -> str:
        """The whole graph's name for a tensor of the model."""
        return self.model.inputs[name][0] if name in self.model.inputs else name

    def renamed(self, by_tensor: Mapping[str, T]) -> dict[str, T]:
        return {self.origin(name): value for name, value in by_tensor.items()}

    def readers(self, tensor: str, placement: Placement) -> list[str]:
        """The nodes that read this value, at once or after further moves. An empty name is the graph's output."""
        graph = self._problem.graph
        wanted = [
            (graph.nodes[index].name, operand)
            for index in graph.consumers.get(tensor, ())
            for name, operand in zip(graph.nodes[index].reads, self._chosen[index].operands, strict=True)
            if name == tensor
        ]
        wanted += [("", self._choice.delivered[tensor])] if tensor in graph.outputs else []

        def passes(at: Placement) -> bool:
            return at == placement or ((tensor, at) in self._sources and passes(self._sources[tensor, at]))

        return list(dict.fromkeys(reader for reader, at in wanted if passes(at)))

    def _value(self, placed: Placed) -> PlacedValue:
        (tensor, placement), known = placed, self._problem.graph.types[placed[0]]
        padded = padded_axes(known.dims, placement, self._problem.mesh) if known.static else {}
        return PlacedValue(tensor, placement_text(placement), padded)
