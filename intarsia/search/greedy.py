"""A quick cover and a quick lower bound, for a search whose time ran out before HiGHS had either."""

from __future__ import annotations

import math
from collections.abc import Sequence

from intarsia.rules.bits import bits_of
from intarsia.rules.dataflow import Dataflow
from intarsia.search.cover import Choice


def _cost_per_node(choice: Choice) -> float:
    return choice.cost / choice.nodes.bit_count()


def greedy_cover(flow: Dataflow, choices: Sequence[Choice]) -> list[int] | None:
    """Covers from the last node backwards, in default layouts, with choices whose readers are already covered.

    It cannot fail if every node has a choice of its own in the default layout.
    """
    ending_at: list[list[int]] = [[] for _ in flow.graph.nodes]
    for index, choice in enumerate(choices):
        if all(layout is None for layout in choice.layouts.values()):
            ending_at[choice.nodes.bit_length() - 1].append(index)
    uncovered, chosen = (1 << len(flow.graph.nodes)) - 1, []
    while uncovered:
        for index in sorted(ending_at[uncovered.bit_length() - 1], key=lambda index: _cost_per_node(choices[index])):
            nodes = choices[index].nodes
            if nodes & uncovered == nodes and not bits_of(flow.subgraph(nodes).output_nodes) & uncovered:
                chosen.append(index)
                uncovered ^= nodes
                break
        else:
            return None
    return chosen[::-1]


def lower_bound(choices: Sequence[Choice]) -> float:
    """Charges each node the lowest rate of any choice that holds it."""
    charges, charged = [], 0
    for choice in sorted(choices, key=_cost_per_node):
        charges.append(_cost_per_node(choice) * (choice.nodes & ~charged).bit_count())
        charged |= choice.nodes
    return math.fsum(charges)
