"""Describes a winning plan in the names of the job's own model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from intarsia.graph.ir import Graph
from intarsia.jobs import ConversionReport, PartitionReport, TensorLayout
from intarsia.layout.order import Layouts, order_name, order_of, row_major
from intarsia.tuning.records import Finalist, Pick
from intarsia.tuning.subject import Subject


def _costs(pick: Pick, in_context_us: Mapping[str, float]) -> dict[str, Any]:
    alone = pick.cost_us if pick.measured else None
    return {"cost_us": in_context_us.get(pick.proposal.key, pick.cost_us), "alone_us": alone}


def partition_reports(graph: Graph, finalist: Finalist, in_context_us: Mapping[str, float]) -> list[PartitionReport]:
    return [
        PartitionReport(
            backend=pick.proposal.backend,
            rule_name=pick.proposal.rule_name,
            nodes=[graph.nodes[index].name for index in pick.proposal.nodes],
            cost_key=pick.proposal.key,
            cost_source="measured" if pick.measured or pick.proposal.key in in_context_us else "modelled",
            schedule=pick.schedule or {},
            **_costs(pick, in_context_us),
        )
        for pick in finalist.partitions
    ]


def conversion_report(graph: Graph, pick: Pick, in_context_us: Mapping[str, float]) -> ConversionReport:
    tensor = pick.proposal.tensor
    source, target = (list(order or row_major(len(graph.types[tensor].dims))) for order in pick.proposal.layouts)
    return ConversionReport(tensor=tensor, source=source, target=target, **_costs(pick, in_context_us))


def tensor_layouts(subject: Subject, finalist: Finalist) -> list[TensorLayout]:
    """The order in which each tensor is made, or handed over. Those inside a partition may never reach memory."""
    graph = subject.graph
    ends = subject.boundary.resolved(finalist.orders)
    made: dict[str, Layouts] = dict.fromkeys(graph.inputs, ends)
    for pick in finalist.partitions:
        region, layouts = subject.region(pick.proposal)
        made |= dict.fromkeys(region.outputs, layouts)
    made |= dict.fromkeys(graph.outputs, ends)
    shapes = {name: graph.types[name].dims for name in made if graph.types[name].static}
    orders = {name: order_of(made[name], name, len(shape)) for name, shape in shapes.items()}
    return [
        TensorLayout(tensor=name, shape=list(shapes[name]), order=list(order), layout=order_name(order))
        for name, order in orders.items()
    ]
