"""A search over a caller's own candidates and costs, which name their nodes as reports do."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from intarsia.errors import BadInputError
from intarsia.graph.ir import Graph
from intarsia.rules.bits import bits_of, first_member
from intarsia.rules.candidate import node_names
from intarsia.rules.documents import DocumentFieldError, StrictDocument, parse_document
from intarsia.rules.names import unknown_name
from intarsia.search.cover import Choice, NoCover
from intarsia.search.merging import coalesce
from intarsia.search.solver import solve

HOST_SPEC = "host"

# Near 1e20 HiGHS takes a cost for infinity.
Cost = Annotated[float, Field(ge=0, le=1e15, strict=True, allow_inf_nan=False)]


class PricedCandidate(StrictDocument):
    id: str
    spec: str
    nodes: Annotated[list[str], Field(min_length=1)]
    cost: Cost | None  # None is a refusal


class CoverProblem(BaseModel):
    """Other fields are ignored, so a problem may carry its own notes."""

    model_config = ConfigDict(frozen=True)

    candidates: tuple[PricedCandidate, ...]
    launch_penalty: Cost = 0.0

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_misspelt_penalty(cls, data: Any) -> Any:
        """Taken for a note, it would change the answer without a word."""
        if isinstance(data, Mapping) and "launch_penalty" not in data:
            for key in difflib.get_close_matches("launch_penalty", list(map(str, data)), n=1, cutoff=0.65):
                raise DocumentFieldError(unknown_name("field", key, cls.model_fields), key)
        return data


@dataclass(frozen=True)
class CoalescedPartition:
    spec: str
    nodes: list[str]


@dataclass(frozen=True)
class CoverSolution:
    total_cost: float | None  # before coalescing; None if there is no cover
    cover: list[str]  # sorted ids
    coalesced: list[CoalescedPartition]  # by first node
    uncovered: list[str]
    gap: float | None


def parse_problem(data: Any) -> CoverProblem:
    return parse_document(CoverProblem, data, "problem")


def solve_problem(graph: Graph, problem: CoverProblem, time_limit: float | None = None) -> CoverSolution:
    priced, choices = [], []
    for candidate, nodes in zip(problem.candidates, _node_sets(graph, problem), strict=True):
        if candidate.cost is not None:
            priced.append(candidate)
            choices.append(Choice(nodes, candidate.cost + problem.launch_penalty * (candidate.spec != HOST_SPEC)))
    cover = solve(graph, choices, time_limit=time_limit)
    if isinstance(cover, NoCover):
        return CoverSolution(None, [], [], [graph.nodes[index].name for index in cover.uncovered], None)
    merged = coalesce(graph, [(choices[index].nodes, priced[index].spec) for index in cover.chosen])
    merged.sort(key=lambda partition: first_member(partition[0]))
    partitions = [CoalescedPartition(spec, node_names(graph, nodes)) for nodes, spec in merged]
    return CoverSolution(
        cover.total_cost, sorted(priced[index].id for index in cover.chosen), partitions, [], cover.gap
    )


def _node_sets(graph: Graph, problem: CoverProblem) -> list[int]:
    ids = set()
    for position, candidate in enumerate(problem.candidates):
        if candidate.id in ids:
            raise BadInputError(f"bad problem: candidates[{position}].id: {candidate.id!r} is used twice")
        ids.add(candidate.id)
        for name in candidate.nodes:
            if name not in graph.index_of:
                raise BadInputError(
                    f"bad problem: candidates[{position}].nodes: {unknown_name('node', name, graph.index_of)}"
                    " (constants, and nodes that reach no output, do not count as nodes)"
                )
    return [bits_of(graph.index_of[name] for name in candidate.nodes) for candidate in problem.candidates]
