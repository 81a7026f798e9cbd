"""Range checks on the inputs that a runtime uses as indices, so that a bad one is reported by its tensor's name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from intarsia.errors import BadInputError
from intarsia.graph.ir import VIEW_OPS, Graph, Node

_RESHAPES = (*VIEW_OPS, "Cast", "Expand", "Identity")
_INDEXERS = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")


def run_time_indexers(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.kind in _INDEXERS and node.inputs[1] not in graph.constants]


def guard(graph: Graph, node: Node) -> dict[str, Any] | None:
    """A check for a node whose indices are an input's values, or None if they are computed."""
    name, table = node.inputs[1], graph.types[node.inputs[0]]
    while name in graph.producer and graph.nodes[graph.producer[name]].kind in _RESHAPES:
        name = graph.nodes[graph.producer[name]].inputs[0]
    if name not in graph.inputs or graph.types[name].element.kind not in "iu" or not table.static or "ND" in node.op:
        return None
    extent = table.dims[node.attr("axis", 0)]
    return {"input": graph.inputs.index(name), "name": name, "node": node.name, "extent": extent}


def guards(graph: Graph) -> list[dict[str, Any]]:
    return [found for node in run_time_indexers(graph) if (found := guard(graph, node))]


def enforce(checks: Sequence[dict[str, Any]], inputs: Sequence[Any]) -> None:
    for check in checks:
        indices, extent = inputs[check["input"]], check["extent"]
        if indices.size and not (-extent <= int(indices.min()) and int(indices.max()) < extent):
            raise BadInputError(
                f"tensor {check['name']!r} holds an index outside [{-extent}, {extent - 1}], "
                f"the range that node {check['node']!r} can look up"
            )
