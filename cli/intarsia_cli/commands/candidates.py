"""`intarsia candidates`: the spec author's debugger."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from intarsia_cli.arguments import JsonOption, ModelArgument, model_file
from intarsia_cli.terminal import errors_as_json, printable, say

if TYPE_CHECKING:
    from intarsia.graph.ir import Graph
    from intarsia.rules import Candidate


def candidates(
    model: ModelArgument,
    spec: Annotated[Path, typer.Option(metavar="FILE", help="A partition spec, as JSON or YAML.")],
    limit: Annotated[
        int | None,
        typer.Option(min=1, help="The most candidates that one rule may make. Default: 50,000 and 100 a node."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List a spec's candidates on the graph as written, and say why any pattern matches nothing."""
    from intarsia.frontend.files import read_model
    from intarsia.graph.as_written import graph_as_written
    from intarsia.rules import apply_spec, describe_candidates, read_spec

    with errors_as_json(as_json):
        parsed = read_spec(spec)
        graph = graph_as_written(read_model(model_file(model)))
        found = apply_spec(graph, parsed, limit)
    if as_json:
        print(json.dumps(describe_candidates(graph, found.candidates)))
    else:
        for candidate in found.candidates:
            print(printable(_line(graph, candidate)))
        print(_summary(graph, found.candidates))
    for unmatched in found.unmatched:
        say(unmatched.explain(graph))


def _line(graph: Graph, candidate: Candidate) -> str:
    from intarsia.rules import node_names

    parts = [f"{candidate.rule_name}: {', '.join(node_names(graph, candidate.nodes))}"]
    if candidate.constants:
        parts.append(f"binds {', '.join(candidate.constants)}")
    parts += (f"{name}({', '.join(node_names(graph, nodes))})" for name, nodes in candidate.composite)
    if candidate.primitive:
        parts.append("primitive")
    if candidate.refused:
        parts.append(f"REFUSED: {candidate.refused}")
    return "; ".join(parts)


def _summary(graph: Graph, found: list[Candidate]) -> str:
    held = refused = 0
    for candidate in found:
        if candidate.refused:
            refused += 1
        else:
            held |= candidate.nodes
    return (
        f"Candidates: {len(found)}, of which {refused} refused. Nodes held: {held.bit_count()} of {len(graph.nodes)}."
    )
