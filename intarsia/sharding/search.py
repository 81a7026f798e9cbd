"""Chooses all placements together, as one mixed-integer program.

Each node takes one strategy. For each reader of a tensor, a unit flows from the placement in which the tensor is made,
along moves, to the placement in which it is read. Readers share the moves that they have in common.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from intarsia.errors import BadInputError
from intarsia.layout.placement import PARTIAL, Placement, replicated
from intarsia.runtime.sharded.moves import SILENT, Exchange, Reshard, shard_type
from intarsia.search.integer_program import IntegerProgram, ProgramSolution
from intarsia.sharding.problem import PlacementProblem
from intarsia.sharding.strategies import Strategy

STAGE_US = 20.0  # a move ends a stage, and each stage is started from Python
_HINT_US = 1e-3
_TIME_LIMIT_SECONDS = 40.0  # a gap that is open by then seldom closes

_Ends = Mapping[Placement, Sequence[int]]  # the columns that put one end of a flow in each placement


@dataclass(frozen=True)
class PlacementCosts:
    compute: Callable[[Strategy], float]
    exchange: Callable[[Exchange], float]


@dataclass(frozen=True)
class PlacementAssignment:
    strategies: list[int]  # for each node, an index into the problem's
    homes: dict[str, Placement]  # of the tensors that have one
    delivered: dict[str, Placement]  # of the graph's outputs
    moves: dict[str, list[Reshard]]  # for each tensor, in an order in which they can run
    cost_us: float
    gap: float


def least_memory(problem: PlacementProblem) -> int:
    """Any placement can be moved to any other, so only the nodes and weights matter."""
    model = _PlacementProgram(problem, None)
    program = model.program
    for column, nbytes in model.memory.items():
        program.costs[column] = nbytes
    solution = program.solve(math.inf)
    assert solution is not None
    return memory_bytes(problem, *model.decisions(solution))


def check_limit(problem: PlacementProblem, limit: int | None) -> None:
    if limit is not None and limit < (least := least_memory(problem)):
        raise BadInputError(
            f"no placements fit the memory limit of {limit} bytes on the mesh {problem.mesh}; the least that would fit "
            f"is {least} bytes. Raise --memory-limit, or use more devices{' or fewer pins' * bool(problem.pins)}"
        )


def choose(
    problem: PlacementProblem, prices: PlacementCosts, limit: int | None, silent: bool = False
) -> PlacementAssignment | None:
    """The cheapest placements, or None if there are none. With `silent`, the devices may send nothing."""
    model = _PlacementProgram(problem, prices)
    if limit is not None:
        model.program.add_row(model.memory, -math.inf, limit + 0.5)
    flows = {name: model.add_flows(name, prices, silent) for name in problem.tensors}
    solution = model.program.solve(_TIME_LIMIT_SECONDS)
    if solution is None:
        return None
    strategies, homes = model.decisions(solution)
    delivered = {name: _taken(ends, solution) for name, ends in model.deliveries.items()}
    moves = {name: chain for name, legs in flows.items() if (chain := _chain(legs, solution))}
    cost = math.fsum(prices.compute(options[i]) for options, i in zip(problem.strategies, strategies, strict=True))
    for name, chain in moves.items():
        cost += math.fsum(prices.exchange(problem.tensors[name].moves[move]) + STAGE_US for move in chain)
    return PlacementAssignment(strategies, homes, delivered, moves, cost, solution.gap)


def memory_bytes(problem: PlacementProblem, strategies: Sequence[int], homes: Mapping[str, Placement]) -> int:
    """A device's weights, plus its largest op's other operands and results."""
    graph = problem.graph
    chosen = [options[index] for options, index in zip(problem.strategies, strategies, strict=True)]
    stored = {(name, home) for name, home in homes.items() if name in graph.constants or name in problem.kept_inputs}
    for node, strategy in zip(graph.nodes, chosen, strict=True):
        weights = set(graph.weights(node)) - problem.tensors.keys()
        stored.update(pair for pair in zip(node.reads, strategy.operands, strict=True) if pair[0] in weights)
    weight_bytes = sum(shard_type(graph.types[name], placement, problem.mesh).nbytes for name, placement in stored)
    return weight_bytes + max(strategy.working_bytes for strategy in chosen)


@dataclass(frozen=True)
class _TensorFlow:
    """The way from one placement of a tensor to those of its readers."""

    start: _Ends
    ends: list[_Ends]
    paid: dict[Reshard, int]


class _PlacementProgram:
    def __init__(self, problem: PlacementProblem, prices: PlacementCosts | None) -> None:
        self._problem, self.program = problem, IntegerProgram()
        graph, program = problem.graph, self.program
        self._picks = [
            program.add_choice([prices.compute(option) if prices else 0 for option in options])
            for options in problem.strategies
        ]
        self._made: dict[str, _Ends] = {}
        self._read: dict[str, list[_Ends]] = defaultdict(list)
        for node, options, columns in zip(graph.nodes, problem.strategies, self._picks, strict=True):
            for position, name in enumerate(node.writes):
                self._made[name] = _ends((option.results[position] for option in options), columns)
            for position, name in enumerate(node.reads):
                self._read[name].append(_ends((option.operands[position] for option in options), columns))
        self._homes = {
            name: self._one_of(name, tensor.homes) for name, tensor in problem.tensors.items() if tensor.homes
        }
        self.deliveries = {name: self._homes.get(name) or self._delivery(name) for name in graph.outputs}
        self.memory = self._memory()

    def _one_of(self, name: str, placements: Sequence[Placement]) -> _Ends:
        hint = self._problem.hints.get(name)
        return _ends(placements, self.program.add_choice([_HINT_US * (hint not in (None, p)) for p in placements]))

    def _delivery(self, name: str) -> _Ends:
        """The caller joins an output's shards, so it may stay split."""
        tensor = self._problem.tensors.get(name)
        placements = [p for p in tensor.placements if PARTIAL not in p] if tensor else [replicated(self._problem.mesh)]
        self._read[name].append(self._one_of(name, placements))
        return self._read[name][-1]

    def _memory(self) -> dict[int, float]:
        """The bytes for each unit of each column."""
        problem, graph, program = self._problem, self._problem.graph, self.program
        memory = self._peak()
        weights = (name for node in graph.nodes for name in graph.weights(node))
        for name in dict.fromkeys([*weights, *problem.kept_inputs]):
            uses = [self._homes[name]] if name in self._homes else self._read[name]
            for placement in dict.fromkeys(placement for use in uses for placement in use):
                columns = list(uses[0][placement]) if len(uses) == 1 else [program.add_column(0)]
                for use in uses if len(uses) > 1 else ():
                    program.add_row({**dict.fromkeys(use.get(placement, ()), 1), columns[0]: -1}, -math.inf, 0)
                for column in columns:
                    nbytes = shard_type(graph.types[name], placement, problem.mesh).nbytes
                    memory[column] = memory.get(column, 0) + nbytes
        return memory

    def _peak(self) -> dict[int, float]:
        """A staircase of the sizes that the largest op might have, which binds tighter than one variable would."""
        strategies, program = self._problem.strategies, self.program
        floor = max(min(option.working_bytes for option in options) for options in strategies)
        sizes = sorted({max(option.working_bytes, floor) for options in strategies for option in options})
        stairs = {size: program.add_column(0, integer=True) for size in sizes}
        program.add_row({stairs[floor]: 1}, 1, 1)
        for lower, higher in itertools.pairwise(stairs.values()):
            program.add_row({higher: 1, lower: -1}, -math.inf, 0)
        for options, columns in zip(strategies, self._picks, strict=True):
            for size in sorted({option.working_bytes for option in options if option.working_bytes > floor}):
                reaching = (c for c, option in zip(columns, options, strict=True) if option.working_bytes >= size)
                program.add_row({**dict.fromkeys(reaching, 1), stairs[size]: -1}, -math.inf, 0)
        return {stairs[size]: size - below for below, size in itertools.pairwise([0, *sizes])}

    def add_flows(self, name: str, prices: PlacementCosts, silent: bool) -> list[_TensorFlow]:
        tensor, program = self._problem.tensors[name], self.program
        stops = [[ends[name]] for ends in (self._made, self._homes) if name in ends] + [self._read[name]]
        moves = {move: exchange for move, exchange in tensor.moves.items() if not silent or exchange.kind in SILENT}
        legs = []
        for (start,), ends in ((stops[number], stop) for number, stop in enumerate(stops[1:]) if stop):
            shared = len(ends) > 1
            paid = {move: program.add_column(prices.exchange(item) + STAGE_US, shared) for move, item in moves.items()}
            for end in ends:
                balance: dict[Placement, dict[int, float]] = {placement: {} for placement in tensor.placements}
                for side, sign in ((start, 1), (end, -1)):
                    for placement, columns in side.items():
                        balance[placement].update(dict.fromkeys(columns, sign))
                for move, column in paid.items():
                    flow = program.add_column(0) if shared else column
                    balance[move.source][flow], balance[move.target][flow] = -1, 1
                    if shared:
                        program.add_row({flow: 1, column: -1}, -math.inf, 0)
                for row in balance.values():
                    program.add_row(row, 0, 0)
            legs.append(_TensorFlow(start, ends, paid))
        return legs

    def decisions(self, solution: ProgramSolution) -> tuple[list[int], dict[str, Placement]]:
        strategies = [int(solution.values[columns].argmax()) for columns in self._picks]
        return strategies, {name: _taken(ends, solution) for name, ends in self._homes.items()}


def _ends(placements: Iterable[Placement], columns: Sequence[int]) -> _Ends:
    ends: dict[Placement, list[int]] = {}
    for placement, column in zip(placements, columns, strict=True):
        ends.setdefault(placement, []).append(column)
    return ends


def _taken(ends: _Ends, solution: ProgramSolution) -> Placement:
    return max(ends, key=lambda placement: solution.values[list(ends[placement])].sum())


def _chain(legs: Sequence[_TensorFlow], solution: ProgramSolution) -> list[Reshard]:
    """The moves that the solution pays for, less any that reach a placement for the second time."""
    chain: dict[Placement, Reshard | None] = {_taken(leg.start, solution): None for leg in legs[:1]}
    for leg in legs:
        paid = [move for move, column in leg.paid.items() if solution.values[column] > 1e-6]
        reached = [_taken(leg.start, solution)]
        ways: dict[Placement, list[Reshard]] = {reached[0]: []}
        for placement in reached:
            for move in paid:
                if move.source == placement and move.target not in ways:
                    ways[move.target] = [*ways[placement], move]
                    reached.append(move.target)
        for move in (move for end in leg.ends for move in ways[_taken(end, solution)]):
            chain.setdefault(move.target, move)
    return [move for move in chain.values() if move]
