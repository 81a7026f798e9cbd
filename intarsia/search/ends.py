"""The search, for a graph whose inputs and outputs need not have the default layout."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, cast

from intarsia.graph.ir import Graph, Node
from intarsia.search.cover import Choice, ConversionCost, Cover
from intarsia.search.solver import solve

Layout = TypeVar("Layout", bound=Hashable)
_TIE_BREAK = 1e-3  # for each place down a tensor's list


def solve_with_ends(
    graph: Graph, choices: Sequence[Choice], conversion_cost: ConversionCost, ends: Mapping[str, Sequence[Layout]]
) -> tuple[Cover, dict[str, Layout]] | None:
    """`ends` lists the layouts that an input or output may take, the preferred first. Gives a cover and those taken.

    Each such tensor gets a node that makes or takes it, with a choice for each of its layouts.
    """
    sources = [Node("", "Source", (), (name,)) for name in graph.inputs if name in ends]
    sinks = [Node("", "Sink", (name,), ()) for name in graph.outputs if name in ends]
    inputs, outputs = (tuple(name for name in side if name not in ends) for side in (graph.inputs, graph.outputs))
    nodes = (*sources, *graph.nodes, *sinks)
    terminals = [
        Choice(1 << index, place * _TIE_BREAK, {name: layout})
        for index in (*range(len(sources)), *range(len(nodes) - len(sinks), len(nodes)))
        for name in nodes[index].reads + nodes[index].writes
        for place, layout in enumerate(ends[name])
    ]
    shifted = [replace(choice, nodes=choice.nodes << len(sources)) for choice in choices] if sources else choices
    cover = solve(replace(graph, nodes=nodes, inputs=inputs, outputs=outputs), [*shifted, *terminals], conversion_cost)
    if not isinstance(cover, Cover):
        return None
    taken = [terminals[index - len(choices)] for index in cover.chosen if index >= len(choices)]
    chosen = tuple(index for index in cover.chosen if index < len(choices))
    total = cover.total_cost - sum(choice.cost for choice in taken)
    layouts = {name: cast(Layout, layout) for choice in taken for name, layout in choice.layouts.items()}
    return replace(cover, chosen=chosen, total_cost=total), layouts
