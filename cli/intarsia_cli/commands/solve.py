"""`intarsia solve`: the search alone, over the caller's own candidates and costs."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from intarsia.errors import BadInputError, IntarsiaError
from intarsia_cli.arguments import DimsOption, JsonOption, ModelArgument, model_file, parse_dims
from intarsia_cli.terminal import errors_as_json, printable


def solve(
    model: ModelArgument,
    problem: Annotated[
        Path, typer.Argument(metavar="PROBLEM", help="JSON or YAML with `candidates` and any `conversions`.")
    ],
    dims: DimsOption = None,
    folded: Annotated[
        bool, typer.Option("--folded", help="Use the graph as `tune` sees it, with shapes folded.")
    ] = False,
    time_limit: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Then settle for a cover and report its gap.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find the cheapest cover of a graph by your own candidates."""
    from intarsia.frontend.files import read_model
    from intarsia.frontend.weightless import files_beside
    from intarsia.graph.as_written import graph_as_written
    from intarsia.rules.documents import read_document
    from intarsia.search.problem import parse_problem, solve_problem
    from intarsia_service.compiler_regions import compiler_graph

    with errors_as_json(as_json), TemporaryDirectory() as folder:
        parsed = parse_problem(read_document(problem))
        proto = read_model(file := model_file(model))
        if dims or folded:
            graph = compiler_graph(proto, _fixed_sizes(dims), folded, files_beside(file), Path(folder))
        else:
            graph = graph_as_written(proto)
        solution = solve_problem(graph, parsed, time_limit)
    if as_json:
        print(json.dumps(asdict(solution)))
    elif solution.total_cost is not None:
        proof = f"a better cover might save {solution.gap:.2%}" if solution.gap else "proved cheapest"
        print(f"Total cost: {solution.total_cost:.10g} ({proof})")
        print(printable(f"Cover: {', '.join(solution.cover)}\nCoalesced:"))
        for partition in solution.coalesced:
            print(printable(f"  {partition.spec}: {', '.join(partition.nodes)}"))
        for each in solution.conversions:
            print(printable(f"Convert {each.tensor} from {each.source} to {each.target}: {each.cost:.10g}"))
    if solution.total_cost is None:
        names = ", ".join(solution.uncovered)
        raise IntarsiaError(
            f"no cover can hold these nodes: {names}; give each a candidate of its own, with a cost"
            " and with layouts that can be converted"
        )


def _fixed_sizes(flags: list[str] | None) -> dict[str, int]:
    sizes = {}
    for name, size in parse_dims(flags).items():
        if not isinstance(size, int):
            raise BadInputError(
                f"--dim gives {name!r} as {size}, but a problem's costs hold for one size; give a number"
            )
        sizes[name] = size
    return sizes
