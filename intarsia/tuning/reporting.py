"""Describes a winning plan in the names of the job's own model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from intarsia.backends.registry import GENERATORS
from intarsia.graph.ir import Graph
from intarsia.jobs import ConversionReport, JobResult, Outcome, PartitionReport, SizeReport, TensorLayout
from intarsia.layout.order import Layouts, order_name, order_of, row_major
from intarsia.tuning.records import Partition, Partitioning, SizeChoice, Tuned
from intarsia.tuning.workload import Workload


def _costs(part: Partition, in_plan_us: Mapping[str, float]) -> dict[str, Any]:
    alone = part.cost_us if part.measured else None
    return {"cost_us": in_plan_us.get(part.key, part.cost_us), "alone_us": alone}


def partition_reports(graph: Graph, winner: Partitioning, in_plan_us: Mapping[str, float]) -> list[PartitionReport]:
    return [
        PartitionReport(
            backend=GENERATORS["cpu"] if part.nodes in winner.holders else part.backend,
            rule_name="bodies" if part.nodes in winner.holders else part.implementation.rule_name,
            nodes=[graph.nodes[index].name for index in part.nodes],
            cost_key=part.key,
            cost_source="measured" if part.measured or part.key in in_plan_us else "modelled",
            schedule=part.schedule or {},
            **_costs(part, in_plan_us),
        )
        for part in winner.partitions
    ]


def conversion_report(graph: Graph, part: Partition, in_plan_us: Mapping[str, float]) -> ConversionReport:
    tensor = part.implementation.tensor
    source, target = (list(order or row_major(len(graph.types[tensor].dims))) for order in part.implementation.layouts)
    return ConversionReport(tensor=tensor, source=source, target=target, **_costs(part, in_plan_us))


def tensor_layouts(workload: Workload, winner: Partitioning) -> list[TensorLayout]:
    """The order in which each tensor is made, or handed over. Those inside a partition may never reach memory."""
    graph = workload.graph
    ends = workload.boundary.resolved(winner.orders)
    made: dict[str, Layouts] = dict.fromkeys(graph.inputs, ends)
    for part in winner.partitions:
        region, layouts = workload.region(part.implementation)
        made |= dict.fromkeys(region.outputs, layouts)
    made |= dict.fromkeys(graph.outputs, ends)
    shapes = {name: graph.types[name].dims for name in made if graph.types[name].static}
    orders = {name: order_of(made[name], name, len(shape)) for name, shape in shapes.items()}
    return [
        TensorLayout(tensor=name, shape=list(shapes[name]), order=list(order), layout=order_name(order))
        for name, order in orders.items()
    ]


def _size_report(size: Tuned) -> SizeReport:
    verdict, band = size.verdict, size.summary.band
    return SizeReport(
        dims=size.summary.dims,
        band={"*".join(band.names): (band.low, band.high)} if band else {},
        runtime=verdict.winner.baseline,
        latency_us=verdict.timing.median_us,
        spread_us=verdict.timing.spread_us,
        predicted_us=sum(verdict.in_plan_us.get(step.key, step.cost_us) for step in verdict.winner.steps),
        baselines={name: timing.median_us if timing else None for name, timing in verdict.baselines.items()},
        baseline_spreads_us={name: timing.spread_us for name, timing in verdict.baselines.items() if timing},
        max_error=size.error,
    )


def _copies_note(copies_us: float | None) -> list[str]:
    if copies_us is None:
        return []
    return [f"The plan was timed on arrays in the GPU's memory. Arrays on the host add {copies_us:.0f} us of copies."]


def _notes(sizes: Sequence[Tuned]) -> list[str]:
    each = [size.summary.notes + size.verdict.notes + _copies_note(size.verdict.copies_us) for size in sizes]
    common = [note for note in each[0] if all(note in notes for notes in each)]
    return common + [
        f"With {SizeChoice(dims=dict(size.summary.dims), band=size.summary.band)}: {note}"
        for size, notes in zip(sizes, each, strict=True)
        for note in notes
        if note not in common
    ]


def job_result(
    sizes: Sequence[Tuned],
    partitions: list[PartitionReport],
    conversions: list[ConversionReport],
    modes: dict[str, str],
) -> JobResult:
    reports = list(map(_size_report, sizes))
    summary = sizes[0].summary
    outcomes = sum((Counter(size.verdict.outcomes) for size in sizes), Counter[Outcome]())
    candidates, measured = sum(size.verdict.candidates for size in sizes), sum(size.measured for size in sizes)
    return JobResult(
        latency_us=reports[0].latency_us,
        spread_us=reports[0].spread_us,
        copies_us=sizes[0].verdict.copies_us,
        predicted_us=sum(item.cost_us for item in partitions) + sum(item.cost_us for item in conversions),
        baselines=reports[0].baselines,
        baseline_spreads_us=reports[0].baseline_spreads_us,
        max_error=max((size.error for size in sizes if size.error is not None), default=None),
        tolerance=max(size.summary.tolerance for size in sizes),
        candidates=candidates,
        measured=measured,
        cached=max(outcomes.total() - measured, 0),
        unmeasured=candidates - outcomes.total(),
        outcomes=outcomes,
        partitions=partitions,
        conversions=conversions,
        layouts=modes,
        device=summary.target.device,
        backend_versions=summary.backend_versions,
        threads=summary.target.threads,
        precision=summary.target.precision,
        dims=summary.dims,
        sizes=reports if len(reports) > 1 or summary.band else [],
        raced=any(size.raced for size in sizes),
        budget_exhausted=any(size.budget_exhausted for size in sizes),
        notes=_notes(sizes),
    )
