"""`intarsia explain`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated

import typer

from intarsia_cli.arguments import JsonOption
from intarsia_cli.listing import ServerOption
from intarsia_cli.terminal import errors_as_json, printable

if TYPE_CHECKING:
    from intarsia.api.jobs import Job
    from intarsia.jobs import ShardingReport
    from intarsia.jobs.explanation import PartitionExplanation, PlanGraph, Rival

_RIVALS_IN_A_SUMMARY = 3


def explain(
    job: Annotated[str, typer.Argument(metavar="JOB", help="The id that `intarsia tune` printed.")],
    node: Annotated[
        str | None, typer.Argument(metavar="NODE", help="Show only its partition, with every rival.")
    ] = None,
    size: Annotated[int, typer.Option(metavar="N", min=0, help="Which of the job's sizes or bands, from 0.")] = 0,
    server: ServerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what won, what lost and by how much."""
    from intarsia.api.jobs import SucceededJob

    with errors_as_json(as_json):
        result, graph, partitions = _fetch(job, node, size, server)
    if as_json:
        print(json.dumps([partition.model_dump(mode="json") for partition in partitions]))
        return
    sharding = result.sharding if isinstance(result, SucceededJob) else None
    if isinstance(result, SucceededJob) and result.sizes:
        shown = result.sizes[size]
        band = "".join(f"the band {name}={low}..{high}, timed at " for name, (low, high) in shown.band.items())
        dims = ", ".join(f"{name}={value}" for name, value in shown.dims.items())
        print(printable(f"For {band}{dims}; --size takes 0 to {len(result.sizes) - 1}:\n"))
    if sharding:
        print(printable(f"One device's partitions, of the mesh {sharding.mesh}:\n"))
    tensors = {each.name: each.inputs + each.outputs for each in graph.nodes}
    for partition in partitions:
        placed = list(dict.fromkeys(name for each in partition.nodes for name in tensors[each]))
        shards = _sharding_lines(sharding, placed, partition.nodes) if sharding else []
        for line in _lines(partition, shards, None if node else _RIVALS_IN_A_SUMMARY):
            print(printable(line))


def _fetch(
    job: str, node: str | None, size: int, server: str | None
) -> tuple[Job, PlanGraph, list[PartitionExplanation]]:
    if server is not None:
        from intarsia.client.client import Client

        with Client(server) as client:
            return client.job(job), client.plan_graph(job, size), client.explain(job, node, size)
    from intarsia_store.settings import Settings
    from intarsia_store.store import open_store

    with open_store(Settings.from_environment()) as store:
        explanation = store.explanation(job, size)
        return store.jobs.get(job), explanation, explanation.about(node)


def _sharding_lines(sharding: ShardingReport, tensors: list[str], nodes: list[str]) -> list[str]:
    """With the collectives that feed these nodes, or that make an output of one of their tensors."""
    placements = "; ".join(f"{name} {sharding.placements[name]}" for name in tensors if name in sharding.placements)
    return [f"  placements: {placements}"] + [
        f"  {each.kind.replace('_', ' ')} of {each.tensor} along {each.mesh_axis}, from {each.source} "
        f"to {each.target}: {each.cost_us:.1f} us, {each.cost_source}"
        for each in sharding.collectives
        if each.tensor in tensors and {"", *nodes}.intersection(each.readers or [""])
    ]


def _lines(partition: PartitionExplanation, shards: list[str], most_rivals: int | None) -> list[str]:
    alone = "" if partition.alone_us in (None, partition.cost_us) else f"; {partition.alone_us:.1f} us alone"
    lines = [
        f"{partition.rule_name}{_layouts(partition.layouts)}: {partition.cost_us:.1f} us, {partition.cost_source}"
        + alone,
        f"  nodes: {', '.join(partition.nodes)}",
        *shards,
    ]
    for item in partition.conversions:
        lines.append(f"  converts {item.tensor} from {item.source} to {item.target}: {item.cost_us:.1f} us")
    lines += [f"  {_verdict(rival, partition)}" for rival in partition.rivals[:most_rivals]]
    if most_rivals is not None and len(partition.rivals) > most_rivals:
        lines.append(f"  and {len(partition.rivals) - most_rivals} more rivals; name a node to see them")
    return [*lines, ""]


def _layouts(layouts: dict[str, list[int]]) -> str:
    from intarsia.layout.order import order_name

    named = ", ".join(f"{name} {order_name(tuple(order))}" for name, order in layouts.items())
    return f" ({named})" if named else ""


def _verdict(rival: Rival, winner: PartitionExplanation) -> str:
    where = "" if rival.nodes == winner.nodes else f" on {', '.join(rival.nodes) or 'the whole model'}"
    name = f"{rival.rule_name}{_layouts(rival.layouts)}{where}"
    if rival.cost_us is None:
        return f"{rival.outcome.replace('_', ' ')}: {name}" + (f": {rival.reason}" if rival.reason else "")
    if rival.margin_us is None:
        return f"lost: {name}: {rival.cost_us:.1f} us"
    aside = f"; {rival.reason or 'quicker alone, but not within the whole plan'}" if rival.margin_us < 0 else ""
    return f"lost: {name}: {rival.cost_us:.1f} us ({rival.margin_us:+.1f}{aside})"
