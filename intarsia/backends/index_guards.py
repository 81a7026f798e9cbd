"""Range checks on the inputs that a runtime uses as indices, so that a bad one is reported by its tensor's name."""

from __future__ import annotations

from typing import Any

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
    if name not in graph.inputs or graph.types[name].element.kind not in "iu" or "ND" in node.op:
        return None
    if not table.static or not isinstance(extent := table.extents[node.attr("axis", 0)], int):
        return None
    return {"input": graph.inputs.index(name), "name": name, "node": node.name, "extent": extent}


def guards(graph: Graph) -> list[dict[str, Any]]:
    return [found for node in run_time_indexers(graph) if (found := guard(graph, node))]
