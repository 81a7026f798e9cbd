"""Bounds the work of enumeration, so that a careless spec fails quickly instead of filling memory."""

from __future__ import annotations

from intarsia.errors import BadInputError
from intarsia.graph.ir import Graph

BASE_CANDIDATES = 50_000
CANDIDATES_PER_NODE = 100
STEPS_PER_CANDIDATE = 20


class EnumerationLimitError(BadInputError):
    """A rule makes too many candidates, or takes too many steps to find them."""


def default_limit(graph: Graph) -> int:
    return BASE_CANDIDATES + CANDIDATES_PER_NODE * len(graph.nodes)


class EnumerationBudget:
    """What one rule may spend. A step is one attempt to merge two candidates, or to match a term to a tensor."""

    def __init__(self, rule: str, max_candidates: int, remedy: str) -> None:
        self._rule = rule
        self._remedy = remedy
        self._max_candidates = max_candidates
        self._max_steps = self._steps_left = max_candidates * STEPS_PER_CANDIDATE

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise self._exceeded(f"{self._max_steps:,} steps")

    def hold(self, candidates: int) -> None:
        if candidates > self._max_candidates:
            raise self._exceeded(f"{self._max_candidates:,} candidates")

    def _exceeded(self, limit: str) -> EnumerationLimitError:
        return EnumerationLimitError(f"{self._rule} passes the limit of {limit} on this graph; {self._remedy}")
