"""Checks a sharded plan end to end on all its ranks, times it, and describes it in the whole model's terms."""

from __future__ import annotations

import math
from collections.abc import Sequence

from intarsia.backends.registry import FALLBACK
from intarsia.errors import BadInputError, IntarsiaError
from intarsia.jobs import CollectiveReport, ConversionReport, JobResult, ShardingReport, TensorLayout
from intarsia.jobs.explanation import Explanation
from intarsia.layout.modes import LayoutMode
from intarsia.layout.order import order_name, row_major
from intarsia.measure.compare import Difference
from intarsia.measure.timing import Timing
from intarsia.runtime.file import read_plan
from intarsia.runtime.manifest import Manifest
from intarsia.runtime.sharded.loading import LoadedShardedProgram
from intarsia.runtime.sharded.moves import Reshard
from intarsia.runtime.sharded.program import ShardedProgram
from intarsia.sharding.assembly import cut_into_stages, sharded_plan, stages_in, whole_in
from intarsia.sharding.links import CollectiveCosts
from intarsia.sharding.model import ShardedModel
from intarsia.sharding.records import ShardedTimings, StoredAssignment
from intarsia.sharding.search import memory_bytes
from intarsia.sharding.staging import StagedModel
from intarsia.tuning.catalog import is_runtime
from intarsia.tuning.explaining import described
from intarsia.tuning.plan_bench import PlanBench
from intarsia.tuning.records import Costs, SavedPlan
from intarsia.tuning.saving import write_files
from intarsia.tuning.workload import Workload


class ShardedPlanWriter:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload

    def save(
        self, placing: StoredAssignment, rank: SavedPlan, costs: Costs, timings: ShardedTimings | None
    ) -> tuple[SavedPlan, ShardedTimings]:
        """`rank` is the plan of one rank's model. Without `timings`, the plan and the baselines are timed."""
        workload, whole = self._workload, self._workload.open(ShardedModel)
        choice = whole.assignment(placing)
        staging, own, first = StagedModel(whole.problem, choice), read_plan(rank.plan), rank.result.partitions[0]
        stages = cut_into_stages(staging, own) or stages_in(workload, staging, first.backend, first.schedule)
        plan, notes = sharded_plan(workload, staging, own, stages), list(placing.notes)
        loaded, found, timing = _tried(workload, plan, timed=timings is None)
        if found.error > workload.reference.tolerance:
            notes.append(
                f"The tuned stages were wrong together ({found.detail}), so they run unoptimised in ONNX Runtime."
            )
            plan = sharded_plan(workload, staging, own, stages_in(workload, staging, FALLBACK, {"optimize": False}))
            timings = None
            loaded, found, timing = _tried(workload, plan, timed=True)
        if found.error > workload.reference.tolerance:
            raise IntarsiaError(
                f"no sharded plan matches the reference: {found.detail}; a larger --tolerance may admit one"
            )
        raced, timings = timings is None, timings or ShardedTimings(plan=timing, baselines=_baselines(workload))

        prices = whole.links.prices(costs)
        collectives = _collectives(whole, staging, prices)
        report = ShardingReport(
            mesh=staging.program.mesh,
            transport=loaded.transport,
            placements=staging.program.placements,
            collectives=collectives,
            links=prices.links,
            memory_bytes=memory_bytes(whole.problem, choice.strategies, choice.homes),
            compute_us=rank.result.predicted_us,
            communication_us=math.fsum(item.cost_us for item in collectives),
            search_cost_us=placing.cost_us,
            search_gap=placing.gap,
            search_seconds=placing.seconds,
        )
        notes += workload.reference.noise_notes + _remarks(loaded, report, timings)
        result = _result(rank.result, staging, plan, report, timings).model_copy(
            update={
                "max_error": found.error if found.compared else None,
                "raced": raced,
                "notes": [*notes, *(f"On one rank: {n}" for n in rank.result.notes)],
            }
        )
        explanation = _explanation(whole, staging, Explanation.model_validate_json(rank.explanation.read_bytes()))
        path, layouts = workload.scratch / "sharded.plan", _layouts(whole, staging, plan, rank.layouts)
        return write_files(SavedPlan(result, path, path.with_suffix(".json"), layouts), plan, explanation), timings


def _tried(workload: Workload, plan: Manifest, timed: bool) -> tuple[LoadedShardedProgram, Difference, Timing | None]:
    program = plan.variants[0].program
    assert isinstance(program, ShardedProgram)
    loaded = LoadedShardedProgram(plan, program)
    try:
        found, samples = workload.reference.check(loaded.run), loaded.time_runs() if timed else []
        return loaded, found, Timing.of(samples) if samples else None
    except BadInputError as error:
        return loaded, Difference(math.inf, str(error)), None
    finally:
        loaded.close()


def _baselines(workload: Workload) -> dict[str, Timing | None]:
    timings: dict[str, Timing | None] = {}
    bench = workload.open(PlanBench)
    for name in filter(is_runtime, workload.competitors):
        try:
            right = bench.check(whole_in(workload, name)).passed
            timings[name] = bench.time([name])[0].timing if right else None
        except IntarsiaError:
            timings[name] = None
    return timings


def _collectives(whole: ShardedModel, staging: StagedModel, prices: CollectiveCosts) -> list[CollectiveReport]:
    program, reports = staging.program, []
    for step in (step for step in program.steps if step.stage is None):
        source, target = (program.values[number] for number in step.inputs + step.outputs)
        exchange = whole.problem.tensors[source.tensor].moves[Reshard(source.parsed, target.parsed)]
        reports.append(
            CollectiveReport(
                kind=exchange.kind,
                tensor=source.tensor,
                mesh_axis=whole.mesh.names[exchange.mesh_axis],
                source=source.placement,
                target=target.placement,
                nbytes=exchange.group_bytes(whole.mesh),
                cost_us=prices(exchange),
                cost_source=prices.source(exchange),
                readers=staging.readers(target.tensor, target.parsed),
            )
        )
    return reports


def _remarks(loaded: LoadedShardedProgram, report: ShardingReport, timings: ShardedTimings) -> list[str]:
    notes = [f"The ranks took turns on one device, and were not timed: {loaded.missing_resources}."] * bool(
        loaded.missing_resources
    )
    if assumed := [name for name, link in report.links.items() if link.origin == "assumed"]:
        notes.append(f"The links along {', '.join(assumed)} were not measured, only assumed; give yours with --link.")
    alone = min(((timing.median_us, name) for name, timing in timings.baselines.items() if timing), default=None)
    if timings.plan and alone and alone[0] < timings.plan.median_us:
        notes.append(
            f"The mesh costs {timings.plan.median_us - alone[0]:.1f} us a run, against {alone[1]} on one device."
        )
    return notes


def _result(
    rank: JobResult, staging: StagedModel, plan: Manifest, report: ShardingReport, timings: ShardedTimings
) -> JobResult:
    modelled = bool(report.links) or any(item.cost_source == "modelled" for item in rank.partitions)
    changes = {
        "latency_us": timings.plan and timings.plan.median_us,
        "spread_us": timings.plan and timings.plan.spread_us,
        "predicted_us": report.compute_us + report.communication_us,
        "predicted_source": "modelled" if modelled else "measured",
        "sharding": report,
        "baselines": {name: timing and timing.median_us for name, timing in timings.baselines.items()},
        "baseline_spreads_us": {name: timing.spread_us for name, timing in timings.baselines.items() if timing},
        "conversions": _conversions(staging, rank.conversions),
        "layouts": {name: str(LayoutMode.of(order)) for name, order in plan.orders.items()},
    }
    return rank.model_copy(update=changes)


def _conversions(staging: StagedModel, reports: Sequence[ConversionReport]) -> list[ConversionReport]:
    return [report.model_copy(update={"tensor": staging.origin(report.tensor)}) for report in reports]


def _explanation(whole: ShardedModel, staging: StagedModel, rank: Explanation) -> Explanation:
    partitions = [
        item.model_copy(
            update={
                "layouts": staging.renamed(item.layouts),
                "conversions": _conversions(staging, item.conversions),
                "rivals": [
                    rival.model_copy(update={"layouts": staging.renamed(rival.layouts)}) for rival in item.rivals
                ],
            }
        )
        for item in rank.partitions
    ]
    return Explanation(**described(whole.workload.graph), partitions=partitions, sources=rank.sources)


def _layouts(
    whole: ShardedModel, staging: StagedModel, plan: Manifest, rank: Sequence[TensorLayout]
) -> list[TensorLayout]:
    types, program = whole.workload.graph.types, staging.program
    orders = {**{item.tensor: tuple(item.order) for item in rank}, **plan.orders}
    return [
        TensorLayout(
            tensor=name,
            shape=list(types[name].dims),
            order=list(order := orders.get(name, row_major(len(types[name].dims)))),
            layout=order_name(order),
            mesh=program.mesh,
            placement=placement,
        )
        for name, placement in program.placements.items()
        if types[name].static
    ]
