"""`intarsia explain`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated

import typer

from intarsia_cli.arguments import JsonOption
from intarsia_cli.terminal import errors_as_json, printable

if TYPE_CHECKING:
    from intarsia.explanation import PartitionExplanation, Rival

_RIVALS_IN_A_SUMMARY = 3


def explain(
    job: Annotated[str, typer.Argument(metavar="JOB", help="The id that `intarsia tune` printed.")],
    node: Annotated[
        str | None, typer.Argument(metavar="NODE", help="Show only its partition, with every rival.")
    ] = None,
    server: Annotated[
        str | None, typer.Option(metavar="URL", help="A running service. Default: read the database directly.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what won, what lost and by how much."""
    with errors_as_json(as_json):
        partitions = _fetch(job, node, server)
    if as_json:
        print(json.dumps([partition.model_dump(mode="json") for partition in partitions]))
        return
    for partition in partitions:
        for line in _lines(partition, None if node else _RIVALS_IN_A_SUMMARY):
            print(printable(line))


def _fetch(job: str, node: str | None, server: str | None) -> list[PartitionExplanation]:
    if server is not None:
        from intarsia.client import Client

        with Client(server) as client:
            return client.explain(job, node)
    from intarsia_store.settings import Settings
    from intarsia_store.store import open_store

    with open_store(Settings.from_environment()) as store:
        return store.explanation(job).about(node)


def _lines(partition: PartitionExplanation, most_rivals: int | None) -> list[str]:
    lines = [
        f"{partition.rule_name}{_layouts(partition.layouts)}: {partition.cost_us:.1f} us, {partition.cost_source}",
        f"  nodes: {', '.join(partition.nodes)}",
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
