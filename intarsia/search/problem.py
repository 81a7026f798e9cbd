"""A search over a caller's own candidates and costs, which name their nodes as reports do."""

from __future__ import annotations

import difflib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from intarsia.errors import BadInputError
from intarsia.graph.ir import Graph
from intarsia.rules.bits import bits_of, first_member, members
from intarsia.rules.candidate import node_names
from intarsia.rules.documents import DocumentFieldError, StrictDocument, parse_document
from intarsia.rules.names import unknown_name
from intarsia.search.cover import Choice, ConversionCost, Cover, NoCover
from intarsia.search.merging import coalesce
from intarsia.search.solver import solve

HOST_SPEC = "host"
DEFAULT_LAYOUT = "default"

_LARGEST_COST = 1e15  # near 1e20 HiGHS takes a cost for infinity
Cost = Annotated[float, Field(ge=0, le=_LARGEST_COST, strict=True, allow_inf_nan=False)]


class PricedCandidate(StrictDocument):
    id: str
    spec: str
    nodes: Annotated[list[str], Field(min_length=1)]
    cost: Cost | None  # None is a refusal
    layout: str | None = None  # of the boundary tensors that `layouts` leaves out
    layouts: dict[str, str] = Field(default={})


class PricedConversion(StrictDocument):
    """From one layout or memory space to another. A conversion that is not listed is impossible."""

    source: str
    target: str
    tensor: str | None = None  # None: every tensor that has no entry of its own
    cost: Cost | None = 0.0  # None: impossible
    cost_per_byte: Cost = 0.0


class CoverProblem(BaseModel):
    """Other fields are ignored, so a problem may carry its own notes."""

    model_config = ConfigDict(frozen=True)

    candidates: tuple[PricedCandidate, ...]
    launch_penalty: Cost = 0.0
    conversions: tuple[PricedConversion, ...] = ()
    default_layout: str = DEFAULT_LAYOUT  # of the graph's inputs and outputs, and of whatever is given no other

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_misspelt_field(cls, data: Any) -> Any:
        """Taken for a note, it would change the answer without a word."""
        keys = [str(key) for key in data if key not in cls.model_fields] if isinstance(data, Mapping) else []
        for name in (name for name in cls.model_fields if keys and name not in data):
            for key in difflib.get_close_matches(name, keys, n=1, cutoff=0.65):
                raise DocumentFieldError(unknown_name("field", key, cls.model_fields), key)
        return data


@dataclass(frozen=True)
class CoalescedPartition:
    spec: str
    nodes: list[str]


@dataclass(frozen=True)
class ChosenConversion:
    tensor: str
    source: str
    target: str
    cost: float


@dataclass(frozen=True)
class CoverSolution:
    total_cost: float | None  # before coalescing; None if there is no cover
    cover: list[str]  # sorted ids
    coalesced: list[CoalescedPartition]  # by first node
    uncovered: list[str]
    gap: float | None
    conversions: list[ChosenConversion] = field(default_factory=list)  # in order of first use


def parse_problem(data: Any) -> CoverProblem:
    return parse_document(CoverProblem, data, "problem")


def solve_problem(graph: Graph, problem: CoverProblem, time_limit: float | None = None) -> CoverSolution:
    priced, choices = [], []
    for position, (candidate, nodes) in enumerate(zip(problem.candidates, _node_sets(graph, problem), strict=True)):
        layouts = _boundary_layouts(graph, nodes, problem, position)
        if candidate.cost is not None:
            priced.append(candidate)
            choices.append(
                Choice(nodes, candidate.cost + problem.launch_penalty * (candidate.spec != HOST_SPEC), layouts)
            )
    cover = solve(graph, choices, _conversion_cost(graph, problem), time_limit)
    if isinstance(cover, NoCover):
        return CoverSolution(None, [], [], [graph.nodes[index].name for index in cover.uncovered], None)
    apart = _converting_edges(graph, choices, cover)
    chosen = [(choices[index].nodes, priced[index].spec) for index in cover.chosen]
    merged = coalesce(graph, chosen, lambda nodes, _: all(nodes & edge != edge for edge in apart))
    merged.sort(key=lambda partition: first_member(partition[0]))
    partitions = [CoalescedPartition(spec, node_names(graph, nodes)) for nodes, spec in merged]
    default, ids = problem.default_layout, sorted(priced[index].id for index in cover.chosen)
    conversions = [
        ChosenConversion(c.tensor, str(c.source or default), str(c.target or default), c.cost)
        for c in cover.conversions
    ]
    return CoverSolution(cover.total_cost, ids, partitions, [], cover.gap, conversions)


def _boundary_layouts(graph: Graph, nodes: int, problem: CoverProblem, position: int) -> dict[str, Hashable]:
    candidate = problem.candidates[position]
    if candidate.layout is None and not candidate.layouts:
        return {}
    boundary = [name for side in graph.boundary(members(nodes)) for name in side]
    for name in candidate.layouts.keys() - boundary:
        raise BadInputError(
            f"bad problem: candidates[{position}].layouts: {name!r} is not an input or output of this candidate "
            f"(constants do not count); it has {', '.join(map(repr, boundary))}"
        )
    layouts = {name: candidate.layouts.get(name, candidate.layout) for name in boundary}
    return {name: layout for name, layout in layouts.items() if layout and layout != problem.default_layout}


def _conversion_cost(graph: Graph, problem: CoverProblem) -> ConversionCost:
    listed: dict[tuple[Hashable, ...], PricedConversion] = {}
    for position, each in enumerate(problem.conversions):
        place = f"bad problem: conversions[{position}]"
        if each.tensor is not None and each.tensor not in graph.types:
            raise BadInputError(f"{place}.tensor: {unknown_name('tensor', each.tensor, graph.types)}")
        ends = (None if end == problem.default_layout else end for end in (each.source, each.target))
        if listed.setdefault((each.tensor, *ends), each) != each:
            raise BadInputError(f"{place}: the conversion from {each.source!r} to {each.target!r} has two costs")
    named = {end for each in problem.conversions for end in (each.source, each.target)}
    used = {layout for each in problem.candidates for layout in (each.layout, *each.layouts.values())}
    if named and problem.default_layout not in named | used:
        raise BadInputError(
            f"bad problem: default_layout: the graph's inputs and outputs are in {problem.default_layout!r}, which no "
            f"conversion names; set it to one of {', '.join(map(repr, sorted(named)))}"
        )

    def cost(tensor: str, source: Hashable, target: Hashable) -> float | None:
        found = listed.get((tensor, source, target)) or listed.get((None, source, target))
        if found is None or found.cost is None or not found.cost_per_byte:
            return found.cost if found else None
        if not graph.types[tensor].static:
            raise BadInputError(
                f"bad problem: cost_per_byte needs the size of {tensor!r}, which is {graph.types[tensor]}; give the "
                "sizes of the dimensions and ask for the folded graph, or give this tensor a conversion of its own"
            )
        return min(found.cost + found.cost_per_byte * graph.types[tensor].nbytes, _LARGEST_COST)

    return cost


def _converting_edges(graph: Graph, choices: list[Choice], cover: Cover) -> list[int]:
    """Each is a writer and a reader with a conversion between them, which a merged partition would hide."""
    holder = {node: choices[index] for index in cover.chosen for node in members(choices[index].nodes)}
    return [
        1 << writer | 1 << reader
        for each in cover.conversions
        if (writer := graph.producer.get(each.tensor)) is not None
        for reader in graph.consumers.get(each.tensor, ())
        if holder[reader] is not holder[writer] and holder[reader].layouts.get(each.tensor) == each.target
    ]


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
