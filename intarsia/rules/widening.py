"""Widens a set of nodes by the chains of one-operand nodes round it, such as the views that a library call absorbs."""

from __future__ import annotations

from collections.abc import Collection

from intarsia.rules.bits import bits_of, members
from intarsia.rules.dataflow import Dataflow


def widened(flow: Dataflow, nodes: int, through: Collection[str]) -> int:
    """A node joins in front if only the set reads it, and behind if it alone reads the set. A valid set stays valid."""
    graph, inside = flow.graph, set(members(nodes))

    def may_join(index: int) -> bool:
        node = graph.nodes[index]
        operands = [name for name in node.reads if name not in graph.constants]
        return index not in inside and node.kind in through and len(operands) == 1 and not graph.weights(node)

    pending = sorted(inside)
    for index in pending:
        for producer in filter(may_join, flow.producers[index]):
            if producer not in flow.output_writers and inside.issuperset(flow.readers[producer]):
                inside.add(producer)
                pending.append(producer)
    last = max(inside)
    while last not in flow.output_writers and len(flow.readers[last]) == 1 and may_join(flow.readers[last][0]):
        inside.add(last := flow.readers[last][0])
    return bits_of(inside)
