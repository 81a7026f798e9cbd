"""Sets each chosen partition beside everything that could have run its nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from intarsia.backends.protocol import Generator
from intarsia.backends.registry import get_backend
from intarsia.graph.ir import Graph
from intarsia.jobs import ConversionReport, Outcome, PartitionReport
from intarsia.jobs.explanation import Explanation, PartitionExplanation, PlanNode, Rival
from intarsia.tuning.catalog import Catalog
from intarsia.tuning.records import Costs, Finalist, Known, Proposal
from intarsia.tuning.subject import Subject


def explain(
    graph: Graph,
    catalog: Catalog,
    costs: Costs,
    winner: Finalist,
    reports: Sequence[PartitionReport],
    conversions: Sequence[ConversionReport],
    baselines: Sequence[Rival],
    sources: Mapping[str, str],
) -> Explanation:
    owner = {node: place for place, pick in enumerate(winner.partitions) for node in pick.proposal.nodes}
    rivals: dict[int, list[Rival]] = defaultdict(list)
    invited = [(entry.proposal, None) for entry in catalog if entry.proposal.backend in catalog.competitors]
    for proposal, refusal in [*invited, *catalog.rejected]:
        rival = _rival(graph, proposal, refusal, costs)
        for place in dict.fromkeys(owner[node] for node in proposal.nodes):
            chosen = winner.partitions[place]
            if proposal.nodes != chosen.proposal.nodes:
                rivals[place].append(rival)
            elif proposal.key != chosen.proposal.key:
                margin = None if rival.cost_us is None else rival.cost_us - chosen.cost_us
                rivals[place].append(rival.model_copy(update={"margin_us": margin}))
    caused: dict[int, list[ConversionReport]] = defaultdict(list)
    for conversion in conversions:
        caused[_cause(graph, winner, owner, conversion)].append(conversion)
    return Explanation(
        inputs=list(graph.inputs),
        outputs=list(graph.outputs),
        types={name: str(known) for name, known in graph.types.items() if name not in graph.constants},
        nodes=[
            PlanNode(
                name=node.name,
                op=node.op,
                inputs=[name for name in node.reads if name not in graph.constants],
                outputs=list(node.writes),
            )
            for node in graph.nodes
        ],
        sources=dict(sources),
        partitions=[
            PartitionExplanation(
                **dict(report),
                layouts=named_layouts(graph, pick.proposal),
                conversions=caused[place],
                generated=report.cost_key in sources,
                rivals=sorted([*rivals[place], *baselines], key=_interest),
            )
            for place, (pick, report) in enumerate(zip(winner.partitions, reports, strict=True))
        ],
    )


def generated_sources(subject: Subject, winner: Finalist) -> dict[str, str]:
    """The source of each distinct kernel that a generator wrote for the plan, by cost key."""
    sources = {}
    for key, pick in {pick.proposal.key: pick for pick in winner.partitions}.items():
        backend = get_backend(pick.proposal.backend)
        if isinstance(backend, Generator):
            region, layouts = subject.region(pick.proposal)
            schedule = pick.schedule or backend.schedules(region, layouts, subject.target).schedules[0]
            sources[key] = backend.source(region, layouts, schedule, subject.target)
    return sources


def baseline_rival(
    proposal: Proposal, raced_us: float | None, plan_us: float, known: Known | None, unfit: str
) -> Rival:
    failure = known.outcome if known and known.outcome != Outcome.OK else Outcome.WRONG
    return Rival(
        backend=proposal.backend,
        rule_name=proposal.rule_name,
        nodes=[],
        layouts={},
        cost_key=proposal.key,
        outcome=failure if raced_us is None else "refused" if unfit else Outcome.OK,
        cost_us=raced_us,
        margin_us=None if raced_us is None else raced_us - plan_us,
        reason=unfit or (known.detail if known else ""),
    )


def named_layouts(graph: Graph, proposal: Proposal) -> dict[str, list[int]]:
    if not any(proposal.layouts):
        return {}
    inputs, outputs = graph.boundary(proposal.nodes)
    return {name: list(order) for name, order in zip(inputs + outputs, proposal.layouts, strict=True) if order}


def _rival(graph: Graph, proposal: Proposal, refusal: str | None, costs: Costs) -> Rival:
    known = costs.get(proposal.key)
    if refusal and known and known.outcome != Outcome.UNSUPPORTED:
        known = None  # another job's measurement, of something that this one may not use
    return Rival(
        backend=proposal.backend,
        rule_name=proposal.rule_name,
        nodes=[graph.nodes[index].name for index in proposal.nodes],
        layouts=named_layouts(graph, proposal),
        cost_key=proposal.key,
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


def _cause(graph: Graph, winner: Finalist, owner: dict[int, int], conversion: ConversionReport) -> int:
    """The first partition that reads the converted tensor, or else the one that made it for a graph output."""
    for place in sorted({owner[node] for node in graph.consumers.get(conversion.tensor, ())}):
        order = named_layouts(graph, winner.partitions[place].proposal).get(conversion.tensor)
        if (order or sorted(conversion.target)) == conversion.target:
            return place
    return owner[graph.producer[conversion.tensor]]
