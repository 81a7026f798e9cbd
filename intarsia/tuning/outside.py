"""Says which op types a cover leaves outside generated kernels, why, and how much of its time they take."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from intarsia.backends.registry import FALLBACK
from intarsia.graph.ir import Graph
from intarsia.jobs import Outcome, OutsideOps
from intarsia.tuning.catalog import Catalog
from intarsia.tuning.records import Costs

_UNKNOWN_SHAPES = "its shapes are not known until the model runs"


def outside_ops(
    graph: Graph,
    catalog: Catalog,
    generator: str,
    partitions: Iterable[tuple[Sequence[int], float | None]],
    costs: Costs,
) -> list[OutsideOps]:
    """`partitions` are the nodes of those that other backends run, each with its share of the time if that is known.

    A partition is timed whole, so its share is divided by its nodes' own costs in the fallback, or by estimates.
    """
    refusals = {item.nodes: reason for item, reason in catalog.rejected if item.backend == generator}

    def reason_for(index: int) -> str:
        node = graph.nodes[index]
        if not node.bodies and not all(graph.types[name].static for name in node.reads):
            return _UNKNOWN_SHAPES
        if offered := catalog.at(generator, 1 << index):
            outcomes = [costs[item.key].outcome for item in offered if item.key in costs]
            failed = outcomes and Outcome.OK not in outcomes
            return f"its kernel was ruled out as {outcomes[0].value}" if failed else "the search chose another backend"
        return refusals.get((index,), f"{generator} was not offered it")

    def weights(nodes: Sequence[int]) -> list[float]:
        alone = [catalog.at(FALLBACK, 1 << index)[:1] for index in nodes]
        if all(each and each[0].key in costs and costs[each[0].key].cost_us for each in alone):
            return [costs[each[0].key].cost_us for each in alone]
        return [catalog.choices[each[0]].cost if each else 1 for each in alone]

    found: dict[tuple[str, str], OutsideOps] = {}
    for nodes, share in partitions:
        parts = weights(nodes)
        for index, part in zip(nodes, parts, strict=True):
            op, reason = graph.nodes[index].kind, reason_for(index)
            entry = found.setdefault((op, reason), OutsideOps(op=op, reason=reason, nodes=0, share=None))
            entry.nodes += 1
            entry.share = None if share is None else (entry.share or 0) + share * part / sum(parts)
    return sorted(found.values(), key=lambda entry: (-(entry.share or 0), -entry.nodes))
