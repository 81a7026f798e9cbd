"""Checks that a file's nodes fit together, and orders them."""

from __future__ import annotations

import graphlib
import heapq
from collections.abc import Iterable, Sequence

from intarsia.errors import BadInputError
from intarsia.graph.ir import Node


def check_wiring(nodes: Sequence[Node], defined: set[str], outputs: Iterable[str]) -> None:
    for node in nodes:
        for name in node.writes:
            if name in defined:
                raise BadInputError(f"node {node.name!r} writes {name!r}, which is already defined; rename one")
            defined.add(name)
    for node in nodes:
        for name in node.reads:
            if name not in defined:
                raise BadInputError(f"node {node.name!r} reads {name!r}, which nothing defines; export the model again")
    for name in outputs:
        if name not in defined:
            raise BadInputError(f"nothing defines the graph output {name!r}; export the model again")


def topological_order(nodes: Sequence[Node]) -> list[int]:
    """The file's own order if that can run. ONNX requires it to, but some exporters and ONNX Runtime do not."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.writes}
    sorter = graphlib.TopologicalSorter(
        {index: [producer[name] for name in node.reads if name in producer] for index, node in enumerate(nodes)}
    )
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        names = " -> ".join(repr(nodes[index].name) for index in error.args[1])
        raise BadInputError(f"the graph has a cycle, {names}; export the model again") from error
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order
