"""Sets each chosen partition beside everything that could have run its nodes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from intarsia.backends.protocol import Generator
from intarsia.backends.registry import get_backend
from intarsia.graph.ir import Graph
from intarsia.jobs import ConversionReport, Outcome, PartitionReport
from intarsia.jobs.explanation import Explanation, PartitionExplanation, PlanNode, Rival
from intarsia.tuning.catalog import Catalog
from intarsia.tuning.records import Cost, Costs, Implementation, Partitioning, Verdict
from intarsia.tuning.workload import Workload


def explain(
    workload: Workload,
    catalog: Catalog,
    costs: Costs,
    winner: Partitioning,
    reports: Sequence[PartitionReport],
    conversions: Sequence[ConversionReport],
    baselines: Sequence[Rival],
    built_sources: Mapping[str, bytes],
) -> Explanation:
    graph, sources = workload.graph, _generated_sources(workload, winner, built_sources)
    owner = {node: place for place, part in enumerate(winner.partitions) for node in part.nodes}
    rivals: dict[int, list[Rival]] = defaultdict(list)
    invited = [(item, None) for item in catalog if item.backend in catalog.competitors]
    for item, refusal in [*invited, *catalog.rejected]:
        rival = _rival(graph, item, refusal, costs)
        for place in dict.fromkeys(owner[node] for node in item.nodes):
            chosen = winner.partitions[place]
            if item.nodes != chosen.nodes:
                rivals[place].append(rival)
            elif item.key != chosen.key:
                margin = None if rival.cost_us is None else rival.cost_us - chosen.cost_us
                rivals[place].append(rival.model_copy(update={"margin_us": margin}))
    caused: dict[int, list[ConversionReport]] = defaultdict(list)
    for conversion in conversions:
        caused[_cause(graph, winner, owner, conversion)].append(conversion)
    return Explanation(
        **described(graph),
        sources=sources,
        partitions=[
            PartitionExplanation(
                **dict(report),
                layouts=named_layouts(graph, part.implementation),
                conversions=caused[place],
                generated=report.cost_key in sources,
                rivals=sorted([*rivals[place], *baselines], key=_interest),
            )
            for place, (part, report) in enumerate(zip(winner.partitions, reports, strict=True))
        ],
    )


def described(graph: Graph) -> dict[str, Any]:
    """The fields of an explanation that give the graph itself."""
    # The model's own names for its dimensions.
    labels = {str(each): each.label + f"/{each.step}" * (each.step > 1) for each in graph.symbols}
    computed = {
        name: re.sub(r"\w+", lambda word: labels.get(word[0]) or word[0], str(known))
        for name, known in graph.types.items()
        if name not in graph.constants
    }
    nodes = [
        PlanNode(name=node.name, op=node.op, inputs=[n for n in node.reads if n in computed], outputs=[*node.writes])
        for node in graph.nodes
    ]
    return {"inputs": list(graph.inputs), "outputs": list(graph.outputs), "types": computed, "nodes": nodes}


def _generated_sources(workload: Workload, winner: Partitioning, built: Mapping[str, bytes]) -> dict[str, str]:
    """The source of each distinct kernel that a generator wrote for the plan, by cost key."""
    sources = {}
    for key, part in {part.key: part for part in winner.partitions}.items():
        backend = get_backend(part.backend)
        if built.get(key):
            sources[key] = built[key].decode()
        elif isinstance(backend, Generator):
            region, layouts = workload.region(part.implementation)
            schedule = part.schedule or backend.schedules(region, layouts, workload.target).schedules[0]
            sources[key] = backend.source(region, layouts, schedule, workload.target)
    return sources


def baseline_rival(item: Implementation, verdict: Verdict, known: Cost | None, unfit: str) -> Rival:
    timing, plan_us = verdict.baselines.get(item.backend), verdict.timing.median_us
    raced_us = timing.median_us if timing else None
    failure = known.outcome if known and known.outcome != Outcome.OK else Outcome.WRONG
    return Rival(
        backend=item.backend,
        rule_name=item.rule_name,
        nodes=[],
        layouts={},
        cost_key=item.key,
        outcome=failure if raced_us is None else "refused" if unfit else Outcome.OK,
        cost_us=raced_us,
        margin_us=None if raced_us is None else raced_us - plan_us,
        reason=unfit or (known.detail if known else ""),
    )


def named_layouts(graph: Graph, item: Implementation) -> dict[str, list[int]]:
    if not any(item.layouts):
        return {}
    inputs, outputs = graph.boundary(item.nodes)
    return {name: list(order) for name, order in zip(inputs + outputs, item.layouts, strict=True) if order}


def _rival(graph: Graph, item: Implementation, refusal: str | None, costs: Costs) -> Rival:
    known = costs.get(item.key)
    if refusal and known and known.outcome != Outcome.UNSUPPORTED:
        known = None  # another job's measurement, of something that this one may not use
    return Rival(
        backend=item.backend,
        rule_name=item.rule_name,
        nodes=[graph.nodes[index].name for index in item.nodes],
        layouts=named_layouts(graph, item),
        cost_key=item.key,
        outcome=known.outcome if known else "refused" if refusal else "unmeasured",
        cost_us=known.cost_us if known and known.outcome == Outcome.OK else None,
        margin_us=None,
        reason=known.detail if known else refusal or "",
    )


def _interest(rival: Rival) -> tuple[object, ...]:
    return (
        rival.outcome == "unmeasured",
        rival.cost_us is None,
        rival.margin_us is None,
        -len(rival.nodes),
        rival.cost_us or 0,
    )


def _cause(graph: Graph, winner: Partitioning, owner: dict[int, int], conversion: ConversionReport) -> int:
    """The first partition that reads the converted tensor, or else the one that made it for a graph output."""
    for place in sorted({owner[node] for node in graph.consumers.get(conversion.tensor, ())}):
        order = named_layouts(graph, winner.partitions[place].implementation).get(conversion.tensor)
        if (order or sorted(conversion.target)) == conversion.target:
            return place
    return owner[graph.producer[conversion.tensor]]
