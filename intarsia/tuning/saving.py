"""Writes the winning plan, and the explanation that is stored beside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from intarsia.backends.protocol import Schedule, WeightPacker
from intarsia.backends.registry import get_backend
from intarsia.jobs import ConversionReport, JobResult, PartitionReport, SizeReport
from intarsia.jobs.explanation import Explanation
from intarsia.layout.modes import LayoutMode
from intarsia.runtime.file import write_plan
from intarsia.runtime.manifest import Manifest, MeasuredLatency
from intarsia.tuning import reporting
from intarsia.tuning.building import BuiltProgram, PlanBuilder
from intarsia.tuning.explaining import baseline_rival, explain
from intarsia.tuning.outside import outside_ops
from intarsia.tuning.packing import Packings, packed_weights
from intarsia.tuning.planner import Planner
from intarsia.tuning.records import Costs, Partitioning, SavedPlan, Tuned, Verdict
from intarsia.tuning.request import Request, WorkloadCache
from intarsia.tuning.workload import Workload


class PlanWriter:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload

    def boundary_modes(self, winner: Partitioning) -> dict[str, str]:
        """Of the inputs and outputs that were given a mode."""
        orders = self._workload.boundary.resolved(winner.orders)
        return {name: str(LayoutMode.of(order)) for name, order in orders.items()}

    def packings(self, winner: Partitioning) -> Packings:
        """A runtime that won a band has its own copy of every weight, which binds no other band."""
        graph, found = self._workload.graph, dict[str, Schedule | None]()
        for part in () if winner.baseline else winner.partitions:
            backend = get_backend(part.backend)
            schedule = part.schedule or self._workload.schedule_space(part.implementation).schedules[0]
            packing = backend.packing(schedule) if isinstance(backend, WeightPacker) else None
            found |= dict.fromkeys(packed_weights(graph, (graph.nodes[index] for index in part.nodes)), packing)
        return found

    def save(self, tuned: Tuned, costs: Costs, other_sizes: Sequence[tuple[Request, Tuned]] = ()) -> SavedPlan:
        """`costs` are those of all the sizes."""
        work, winner = self._workload, tuned.verdict.winner
        builder = work.open(PlanBuilder)
        built = builder.build(winner)
        plan = builder.manifest(winner, built.program)
        partitions, conversions, explanation = self._describe(tuned.verdict, built, costs)
        for request, other in other_sizes:
            plan, described = WorkloadCache()(request).open(PlanWriter)._added_to(plan, other.verdict, costs)
            explanation.other_sizes.append(described)
        sizes = [tuned, *(other for _, other in other_sizes)]
        result = reporting.job_result(sizes, partitions, conversions, self.boundary_modes(winner))
        others = [
            (part.nodes, report.cost_us / (result.predicted_us or 1))
            for part, report in zip(winner.partitions, partitions, strict=True)
            if report.backend != work.generator
        ]
        catalog = work.open(Planner).catalog(tuned.verdict.merged)
        result.outside = outside_ops(work.graph, catalog, work.generator, others, costs)
        path = work.scratch / "result.plan"
        saved = SavedPlan(result, path, path.with_suffix(".json"), reporting.tensor_layouts(work, winner))
        return write_files(saved, plan, explanation)

    def _added_to(self, plan: Manifest, verdict: Verdict, costs: Costs) -> tuple[Manifest, Explanation]:
        builder = self._workload.open(PlanBuilder)
        *_, explanation = self._describe(verdict, builder.build(verdict.winner), costs)
        return builder.added_to(plan, verdict.winner), explanation

    def _describe(
        self, verdict: Verdict, built: BuiltProgram, costs: Costs
    ) -> tuple[list[PartitionReport], list[ConversionReport], Explanation]:
        work, winner, planner = self._workload, verdict.winner, self._workload.open(Planner)
        partitions = reporting.partition_reports(work.graph, winner, verdict.in_plan_us)
        conversions = [reporting.conversion_report(work.graph, step, verdict.in_plan_us) for step in built.conversions]
        beaten = [
            baseline_rival(baseline, verdict, costs.get(baseline.key), objection or "")
            for baseline, objection in planner.baselines()
            if baseline.backend != winner.baseline
        ]
        sources = {key: step.kernel.source for key, step in zip(built.keys, built.program.steps, strict=True)}
        catalog = planner.catalog(verdict.merged)
        explanation = explain(work, catalog, costs, winner, partitions, conversions, beaten, sources)
        return partitions, conversions, explanation


def write_files(saved: SavedPlan, plan: Manifest, explanation: Explanation) -> SavedPlan:
    sizes: Sequence[JobResult | SizeReport] = saved.result.sizes or [saved.result]
    latencies = tuple(MeasuredLatency(each.dims, each.latency_us, each.baselines) for each in sizes if each.latency_us)
    write_plan(replace(plan, latencies=latencies), saved.plan)
    saved.explanation.write_text(explanation.model_dump_json(), encoding="utf-8")
    return saved
