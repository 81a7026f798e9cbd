"""Pairs a model's inputs with the outputs that feed them in the next call, such as a key-value cache's."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from intarsia.errors import BadInputError
from intarsia.graph.ir import Graph
from intarsia.graph.sizes import Size, Symbol, lowest, symbols_of
from intarsia.layout.order import Order

_NAMES_SHOWN = 6


def pair_state(graph: Graph, patterns: Sequence[str]) -> dict[str, str]:
    """The output for each input. In `INPUT=OUTPUT`, each `*` stands for the same text on both sides."""
    pairs: dict[str, str] = {}
    for pattern in patterns:
        left, _, right = (side.strip() for side in pattern.partition("="))
        matches = [re.fullmatch("(.*)".join(map(re.escape, left.split("*"))), name) for name in graph.inputs]
        if not any(matches):
            raise BadInputError(f"--state {pattern!r} matches no input; the model has {_some(graph.inputs)}")
        for match in filter(None, matches):
            output = "".join(a + b for a, b in zip(right.split("*"), (*match.groups(), ""), strict=True))
            if output not in graph.outputs:
                raise BadInputError(
                    f"--state feeds {match[0]!r} from {output!r}, which is no output; "
                    f"the model has {_some(graph.outputs)}"
                )
            if pairs.setdefault(match[0], output) != output:
                raise BadInputError(
                    f"--state feeds {match[0]!r} from both {pairs[match[0]]!r} and {output!r}; drop one"
                )
    return pairs


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + " and more" * (len(names) > _NAMES_SHOWN)


def growing_axes(graph: Graph, pairs: Mapping[str, str]) -> dict[str, int]:
    """For each state input that its output outgrows, the axis along which it does."""
    axes = {}
    for name, output in pairs.items():
        before, after = graph.types[name], graph.types[output]
        if before.dtype != after.dtype or len(before.extents) != len(after.shape or before.extents):
            raise BadInputError(f"--state feeds {name!r} from {output!r}, which has another type or rank; check it")
        sizes = enumerate(zip(before.extents, after.shape or before.extents, strict=True))
        # An output whose shape depends on values is taken to grow along the input's range that starts at 0.
        changed = [
            axis
            for axis, (old, new) in sizes
            if old != new and (new is not None or (isinstance(old, Size) and any(not s.low for s in old.symbols)))
        ]
        if len(changed) > 1 or any(not isinstance(before.extents[axis], Size) for axis in changed):
            raise BadInputError(
                f"--state feeds {name!r} from {output!r}, but axis {changed[-1]} changes its size from call to call; "
                "give that dimension a range, as in --dim past=0..1023"
            )
        if changed:
            axes[name] = changed[0]
    return axes


def stepping_symbols(graph: Graph, pairs: Mapping[str, str]) -> list[Symbol]:
    """The lengths of the states that may grow by a single entry, as a decoder's cache does with each token."""
    lengths = [
        (graph.types[name].extents[axis], graph.types[pairs[name]].extents[axis])
        for name, axis in growing_axes(graph, pairs).items()
        if graph.types[pairs[name]].static
    ]
    return symbols_of(before for before, after in lengths if lowest(after - before) <= 1)


def appending_orders(graph: Graph, pairs: Mapping[str, str]) -> dict[str, Order]:
    """With the growing axis outermost in memory, a state is appended to at its end, whatever its capacity."""
    orders: dict[str, Order] = {}
    for name, axis in growing_axes(graph, pairs).items():
        writer = graph.nodes[graph.producer[pairs[name]]] if pairs[name] in graph.producer else None
        if writer and writer.kind == "Concat" and writer.inputs[0] == name and graph.types[pairs[name]].static:
            rank = len(graph.types[name].extents)
            orders |= dict.fromkeys((name, pairs[name]), (axis, *range(axis), *range(axis + 1, rank)))
    return orders
