"""A candidate is a set of nodes that a backend could run as a unit."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from intarsia.graph.ir import Graph
from intarsia.rules.bits import first_member, members


class Composite(NamedTuple):
    """Nodes that stand for one of the backend's kernels."""

    name: str
    nodes: int


@dataclass(frozen=True, slots=True)
class Candidate:
    nodes: int
    rule_name: str
    constants: tuple[str, ...] = ()  # bound weights, sorted
    composite: tuple[Composite, ...] = ()  # by first node
    primitive: bool = False
    compiler: str | None = None
    refused: str | None = None  # the reason

    def nested_in(self, outer: str) -> Candidate:
        if not outer:
            return self
        name = nest(outer, self.rule_name)
        return Candidate(self.nodes, name, self.constants, self.composite, self.primitive, self.compiler, self.refused)

    def merged(self, downstream: Candidate) -> Candidate:
        constants, groups = self.constants, self.composite
        if downstream.constants:
            constants = tuple(sorted({*constants, *downstream.constants}))
        if downstream.composite:
            groups = tuple(sorted(groups + downstream.composite, key=lambda group: first_member(group.nodes)))
        name = f"{self.rule_name}+{downstream.rule_name}"
        return Candidate(self.nodes | downstream.nodes, name, constants, groups, self.primitive or downstream.primitive)


def nest(outer: str, inner: str) -> str:
    if not outer or not inner:
        return outer or inner
    return inner if len(inner) > len(outer) and inner.startswith(outer) else f"{outer}.{inner}"


def node_names(graph: Graph, nodes: int) -> list[str]:
    return [graph.nodes[index].name for index in members(nodes)]


def describe_candidates(graph: Graph, candidates: Iterable[Candidate]) -> list[dict[str, Any]]:
    """The JSON form, sorted by node names, rule name and constants. Fields that are not set are left out."""
    described = []
    for candidate in candidates:
        optional = {
            "constants": list(candidate.constants),
            "composite": [{"name": name, "nodes": node_names(graph, nodes)} for name, nodes in candidate.composite],
            "primitive": candidate.primitive,
            "compiler": candidate.compiler,
            "refused": candidate.refused is not None,
        }
        entry = {"nodes": node_names(graph, candidate.nodes), "rule_name": candidate.rule_name}
        described.append(entry | {key: value for key, value in optional.items() if value})
    return sorted(described, key=lambda entry: (entry["nodes"], entry["rule_name"], entry.get("constants", [])))
