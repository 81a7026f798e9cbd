"""Checks a sharded plan end to end on all its ranks, times it, and describes it in the whole model's terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from intarsia.backends.registry import FALLBACK
from intarsia.errors import BadInputError, IntarsiaError
from intarsia.jobs import CollectiveReport, ConversionReport, JobResult, ShardingReport, TensorLayout
from intarsia.jobs.explanation import Explanation, PlanNode
from intarsia.layout.modes import LayoutMode
from intarsia.layout.order import order_name, row_major
from intarsia.measure.compare import Difference
from intarsia.measure.timing import Timing
from intarsia.runtime.file import read_plan, write_plan
from intarsia.runtime.model import PlanData
from intarsia.runtime.sharded.moves import Move
from intarsia.runtime.sharded.route import ShardedRoute
from intarsia.sharding.assembly import cut_into_stages, sharded_plan, stages_in, whole_in
from intarsia.sharding.links import LinkPrices
from intarsia.sharding.records import Placing, Timings
from intarsia.sharding.search import memory_bytes
from intarsia.sharding.staging import Staging
from intarsia.sharding.whole import Whole
from intarsia.tuning import finals
from intarsia.tuning.catalog import is_runtime
from intarsia.tuning.contract import Finish
from intarsia.tuning.records import Costs
from intarsia.tuning.subject import Subject


def finish(
    whole: Whole, placing: Placing, rank: Finish, costs: Costs, timings: Timings | None
) -> tuple[Finish, Timings]:
    """`rank` is what the job on one rank's model came to. Without `timings`, the plan and the baselines are timed."""
    subject, choice = whole.subject, whole.choice(placing)
    staging, own, first = Staging(whole.problem, choice), read_plan(rank.plan), rank.result.partitions[0]
    stages = cut_into_stages(staging, own) or stages_in(subject, staging, first.backend, first.schedule)
    plan, notes = sharded_plan(subject, staging, own, stages), list(placing.notes)
    route, found, timing = _tried(subject, plan, timed=timings is None)
    if found.error > subject.answers.tolerance:
        notes.append(f"The tuned stages were wrong together ({found.detail}), so they run unoptimised in ONNX Runtime.")
        plan = sharded_plan(subject, staging, own, stages_in(subject, staging, FALLBACK, {"optimize": False}))
        timings = None
        route, found, timing = _tried(subject, plan, timed=True)
    if found.error > subject.answers.tolerance:
        raise IntarsiaError(
            f"no sharded plan matches the reference: {found.detail}; a larger --tolerance may admit one"
        )
    raced, timings = timings is None, timings or Timings(plan=timing, baselines=_baselines(subject))
    path = subject.job.files.scratch / "sharded.plan"
    write_plan(plan, path)

    prices = whole.links.prices(costs)
    collectives = _collectives(whole, staging, prices)
    report = ShardingReport(
        mesh=staging.program.mesh,
        transport=route.transport,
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
    notes += _remarks(route, report, timings)
    result = _result(rank.result, staging, plan, report, timings).model_copy(
        update={
            "max_error": found.error,
            "raced": raced,
            "notes": [*notes, *(f"On one rank: {n}" for n in rank.result.notes)],
        }
    )
    explanation = _explanation(whole, staging, Explanation.model_validate_json(rank.explanation.read_bytes()))
    path.with_suffix(".json").write_text(explanation.model_dump_json(), encoding="utf-8")
    layouts = _layouts(whole, staging, plan, rank.layouts)
    return replace(rank, result=result, plan=path, explanation=path.with_suffix(".json"), layouts=layouts), timings


def _tried(subject: Subject, plan: PlanData, timed: bool) -> tuple[ShardedRoute, Difference, Timing | None]:
    graph, route, found = subject.graph, ShardedRoute(plan), []
    try:
        for sample, expected in reversed(subject.answers.cases):  # the first is the one to time
            outputs = route.run([sample[name] for name in graph.inputs])
            found.append(subject.answers.compare(dict(zip(graph.outputs, outputs, strict=True)), expected))
        samples = route.time_runs() if timed else []
        return route, max(found, key=lambda item: item.error), Timing.of(samples) if samples else None
    except BadInputError as error:
        return route, Difference(math.inf, str(error)), None
    finally:
        route.close()


def _baselines(subject: Subject) -> dict[str, Timing | None]:
    timings: dict[str, Timing | None] = {}
    for name in filter(is_runtime, subject.competitors):
        try:
            plan = whole_in(subject, name)
            right = finals.check(subject, plan, profile=False).passed
            timings[name] = finals.time_plans(subject, [plan])[0].timing if right else None
        except IntarsiaError:
            timings[name] = None
    return timings


def _collectives(whole: Whole, staging: Staging, prices: LinkPrices) -> list[CollectiveReport]:
    program, reports = staging.program, []
    for step in (step for step in program.steps if step.stage is None):
        source, target = (program.values[number] for number in step.inputs + step.outputs)
        exchange = whole.problem.tensors[source.tensor].moves[Move(source.parsed, target.parsed)]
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


def _remarks(route: ShardedRoute, report: ShardingReport, timings: Timings) -> list[str]:
    notes = [f"The ranks took turns on one device, and were not timed: {route.shortage}."] * bool(route.shortage)
    if assumed := [name for name, link in report.links.items() if link.origin == "assumed"]:
        notes.append(f"The links along {', '.join(assumed)} were not measured, only assumed; give yours with --link.")
    alone = min(((timing.median_us, name) for name, timing in timings.baselines.items() if timing), default=None)
    if timings.plan and alone and alone[0] < timings.plan.median_us:
        notes.append(
            f"The mesh costs {timings.plan.median_us - alone[0]:.1f} us a run, against {alone[1]} on one device."
        )
    return notes


def _result(rank: JobResult, staging: Staging, plan: PlanData, report: ShardingReport, timings: Timings) -> JobResult:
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


def _conversions(staging: Staging, reports: Sequence[ConversionReport]) -> list[ConversionReport]:
    return [report.model_copy(update={"tensor": staging.origin(report.tensor)}) for report in reports]


def _explanation(whole: Whole, staging: Staging, rank: Explanation) -> Explanation:
    graph = whole.subject.graph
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
    return Explanation(
        inputs=list(graph.inputs),
        outputs=list(graph.outputs),
        types={name: str(known) for name, known in graph.types.items() if name not in graph.constants},
        nodes=[
            PlanNode(name=n.name, op=n.op, inputs=[t for t in n.reads if t not in graph.constants], outputs=[*n.writes])
            for n in graph.nodes
        ],
        partitions=partitions,
        sources=rank.sources,
    )


def _layouts(whole: Whole, staging: Staging, plan: PlanData, rank: Sequence[TensorLayout]) -> list[TensorLayout]:
    types, program = whole.subject.graph.types, staging.program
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
