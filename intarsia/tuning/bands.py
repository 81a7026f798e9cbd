"""Cuts a job's ranges into a few bands, each of which gets kernels and a race of its own.

What suits a product depends on its rows, so a band bounds the product of the sizes that weights are applied across,
such as batch times length. Other sizes, such as a cache's length, keep their whole range in every band.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from intarsia.frontend.dimensions import Dimension, Range
from intarsia.frontend.importer import specialize_at
from intarsia.frontend.sizing import bind_dims, point_of, sizes_in
from intarsia.frontend.state import growing_axes
from intarsia.graph.ir import Graph
from intarsia.graph.sizes import Assignment, Symbol, symbols_of
from intarsia.tuning.packing import packed_weights
from intarsia.tuning.records import Band, SizeChoice
from intarsia.tuning.workload import Workload

_MOST_BANDS = 3
_BAND_RATIO = 16  # a band whose ends are further apart than this is cut, if there are bands to spare


class BandPlanner:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload

    def choices(self) -> list[SizeChoice]:
        """Every combination of listed sizes is imported now, so that one which cannot run fails the job at once."""
        model, options = self._workload.model, self._workload.options
        choices = []
        for dims in options.variants:
            sized, extents = bind_dims(model.source, dims, model.requests or [model.defaults], options.listed_dims)
            graph = model.graph if dims == options.variants[-1] else specialize_at(sized, extents)
            points = [point_of(sizes_in(model.source, request), extents) for request in model.requests]
            lengths = symbols_of(graph.types[n].extents[axis] for n, axis in growing_axes(graph, model.state).items())
            choices += _bands(graph, dims, [point for point in points if point], lengths, bool(model.state))
        return choices


def _bands(
    graph: Graph, dims: Mapping[str, Dimension], requests: Sequence[Assignment], lengths: list[Symbol], stateful: bool
) -> list[SizeChoice]:
    if not graph.input_symbols:
        return [SizeChoice(dims=dict(dims))]
    # A band must not pin the state's own length, which has to keep growing.
    across = [symbol for symbol in _row_symbols(graph) if symbol not in lengths]
    if not across:
        return [SizeChoice(dims=dict(dims), band=_band(lengths[:1], lengths[0].low, lengths[0].high))]

    def rows(point: Assignment) -> int:
        return math.prod(symbol.at(point) for symbol in across)

    least, most = math.prod(symbol.low for symbol in across), math.prod(symbol.high for symbol in across)
    ends = _upper_ends(least, most, stateful)
    # A band that no request falls in joins its neighbour. A session's single steps matter whatever the requests are.
    wanted = {next(end for end in ends if rows(point) <= end) for point in requests} | ({1} if stateful else set())
    ends = [*[end for end in ends if end in wanted][:-1], most] if requests else ends
    choices = []
    for low, high in zip([least, *(end + 1 for end in ends)], ends, strict=False):
        inside = sorted((point for point in requests if low <= rows(point) <= high), key=rows)
        aim = high / 2 if high < most else min(math.sqrt(max(low, 1) * high), 1.25 * low if low > least else most)
        ranges = _ranges(
            graph.input_symbols, across, low, high, inside[len(inside) // 2] if inside else _near(across, aim)
        )
        choices.append(SizeChoice(dims={**dims, **ranges}, band=_band(across, low, high)))
    return choices


def _band(across: Sequence[Symbol], low: int, high: int) -> Band:
    step = math.prod(symbol.step for symbol in across)
    return Band(names=tuple(symbol.label for symbol in across), low=low * step, high=high * step)


def _row_symbols(graph: Graph) -> list[Symbol]:
    results = (graph.types[name] for node in graph.nodes if packed_weights(graph, [node]) for name in node.writes)
    found = symbols_of(extent for known in results for extent in known.shape or ())
    return [symbol for symbol in found if symbol in graph.input_symbols] or graph.input_symbols


def _upper_ends(least: int, most: int, stateful: bool) -> list[int]:
    single = [1] if stateful and least <= 1 < most else []
    start = max(least, 1 + len(single))
    count = min(max(math.ceil(math.log(most / start, _BAND_RATIO) - 1e-9), 1), _MOST_BANDS - len(single))
    return [*single, *(round(start * (most / start) ** (step / count)) for step in range(1, count)), most]


def _near(across: Sequence[Symbol], aim: float) -> Assignment:
    """Each size goes the same share of the way up its range, on a scale of ratios. The last makes up the rest."""
    lows = [max(symbol.low, 1) for symbol in across]
    span = math.prod(symbol.high for symbol in across) / math.prod(lows)
    share = math.log(max(aim / math.prod(lows), 1), span) if span > 1 else 0
    point = {symbol: round(low * (symbol.high / low) ** share) for symbol, low in zip(across, lows, strict=True)}
    return point | {across[-1]: round(aim / math.prod(point[symbol] for symbol in across[:-1]))}


def _ranges(
    symbols: Sequence[Symbol], across: Sequence[Symbol], low: int, high: int, point: Assignment
) -> dict[str, Range]:
    """What is left of each range in a band."""
    ranges = {}
    for symbol in symbols:
        first, last = symbol.low, symbol.high
        if symbol in across:
            others = [other for other in across if other != symbol]
            first = max(first, -(-low // math.prod(other.high for other in others)))
            last = min(last, high // fewest) if (fewest := math.prod(other.low for other in others)) else last
        last, step = max(last, first), symbol.step
        ranges[symbol.label] = Range(first * step, last * step, min(max(symbol.at(point), first, 1), last) * step, step)
    return ranges
