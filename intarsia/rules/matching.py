"""Matches a pattern left to right with backtracking, and remembers the failure that came nearest to a match."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from intarsia.graph.ir import Graph, Node
from intarsia.rules.limits import EnumerationBudget
from intarsia.rules.pattern import AlternativeTerm, ConstantTerm, NamedTerm, OpTerm, Term, WildcardTerm
from intarsia.rules.where import Where

_COMMUTATIVE = ("Add", "Mul")


@dataclass(frozen=True, slots=True)
class PatternMatch:
    nodes: int = 0
    weights: frozenset[str] = frozenset()
    names: Mapping[str, str] = field(default_factory=dict)
    progress: int = 0  # terms matched so far, which ranks misses


@dataclass(frozen=True)
class PatternMiss:
    root: int  # the node at which the match was tried
    nodes: int  # those matched before it failed
    reason: str


@dataclass(frozen=True, slots=True)
class _MatchOperand:
    tensor: str  # empty if omitted
    reader: Node | None = None
    position: int = 0

    def __str__(self) -> str:
        tensor = repr(self.tensor) if self.tensor else "omitted"
        return f"operand {self.position} of {self.reader.name!r} ({tensor})" if self.reader else tensor


class Matcher:
    def __init__(self, graph: Graph, pattern: Term, where: Sequence[Where], allowance: EnumerationBudget) -> None:
        self._graph = graph
        self._pattern = pattern
        self._where = where
        self._allowance = allowance
        self._root = 0
        self._furthest = (-1, -1)
        self.nearest_miss: PatternMiss | None = None

    def matches(self) -> Iterator[PatternMatch]:
        """The first full match at each node's first result, if it holds any node."""
        for index, node in enumerate(self._graph.nodes):
            self._root = index
            if not node.writes:
                continue
            match = next(self._match(self._pattern, _MatchOperand(node.writes[0]), PatternMatch()), None)
            if match is not None and match.nodes:
                yield match
            elif match is not None:
                self._miss(match, "its first match holds no node, since a choice without an op is tried first")

    def _match(self, term: Term, operand: _MatchOperand, state: PatternMatch) -> Iterator[PatternMatch]:
        self._allowance.spend(1)
        match term:
            case WildcardTerm():
                yield state
            case ConstantTerm():
                yield from self._constant(operand, state)
            case NamedTerm():
                yield from self._named(term, operand, state)
            case AlternativeTerm():
                for option in term.options:
                    yield from self._match(option, operand, state)
            case OpTerm():
                if term.optional:
                    yield from self._match(term.operands[0], operand, state)
                yield from self._call(term, operand, state)

    def _constant(self, operand: _MatchOperand, state: PatternMatch) -> Iterator[PatternMatch]:
        if operand.tensor not in self._graph.constants:
            self._miss(state, f"{operand} is not a constant")
            return
        is_weight = operand.reader is not None and operand.tensor in self._graph.weights(operand.reader)
        weights = state.weights | {operand.tensor} if is_weight else state.weights
        yield PatternMatch(state.nodes, weights, state.names, state.progress + 1)

    def _named(self, term: NamedTerm, operand: _MatchOperand, state: PatternMatch) -> Iterator[PatternMatch]:
        tensor = operand.tensor
        if not tensor:
            self._miss(state, f"{operand} is no tensor, and ${term.name} needs one")
            return
        if state.names.get(term.name, tensor) != tensor:
            self._miss(state, f"{operand} is not {state.names[term.name]!r}, which ${term.name} already names")
            return
        failures = (test.failure(self._graph, tensor) for test in self._where if test.of == term.name)
        for match in self._match(term.term, operand, replace(state, names={**state.names, term.name: tensor})):
            # Tests come after the inner term, so that a miss blames a wrong op before its missing attribute.
            if failure := next(filter(None, failures), None):
                self._miss(match, failure)
                return
            yield replace(match, progress=match.progress + 1)

    def _call(self, term: OpTerm, operand: _MatchOperand, state: PatternMatch) -> Iterator[PatternMatch]:
        index = self._graph.producer.get(operand.tensor)
        if index is None:
            self._miss(state, f"{operand} comes from no node, and the pattern needs {term.op}")
            return
        node = self._graph.nodes[index]
        if term.op not in ("*", node.kind):
            self._miss(state, f"{operand} comes from {node.kind}, and the pattern needs {term.op}")
            return
        state = PatternMatch(state.nodes | 1 << index, state.weights, state.names, state.progress + 1)
        operands = _operands(node)
        if len(operands) < len(term.operands) or (len(operands) > len(term.operands) and not term.open_ended):
            needed = f"{'at least ' * term.open_ended}{len(term.operands)}"
            self._miss(state, f"{node.name!r} has {len(operands)} operand(s), and the pattern needs {needed}")
            return
        yield from self._each(term.operands, operands, state)
        if node.kind in _COMMUTATIVE:
            yield from self._each(term.operands, operands[::-1], state)

    def _each(
        self, terms: Sequence[Term], operands: Sequence[_MatchOperand], state: PatternMatch
    ) -> Iterator[PatternMatch]:
        if not terms:
            yield state
            return
        for match in self._match(terms[0], operands[0], state):
            yield from self._each(terms[1:], operands[1:], match)

    def _miss(self, state: PatternMatch, reason: str) -> None:
        reached = (state.nodes.bit_count(), state.progress)
        if reached > self._furthest:
            self._furthest = reached
            self.nearest_miss = PatternMiss(self._root, state.nodes, reason)


def _operands(node: Node) -> list[_MatchOperand]:
    names = list(node.inputs)
    while names and not names[-1]:
        names.pop()
    return [_MatchOperand(name, node, position) for position, name in enumerate([*names, *node.captures])]
