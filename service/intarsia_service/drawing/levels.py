"""Chooses what one drawing shows.

A *unit* is a partition, or a node of one opened partition. Units are in an order that can run, so any run of them is
convex. A *level* shows one run; where that is too long to read, it shows shorter runs as groups.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from graphlib import TopologicalSorter

from intarsia.api.drawings import Arrow, Box, BoxKind, Drawing
from intarsia.errors import BadInputError
from intarsia.jobs import CollectiveReport
from intarsia.jobs.explanation import PlacedPartition, PlanGraph, PlanNode
from intarsia.layout.order import order_name

MAX_UNITS = 300
_LEAST_GROUP = 50
_MOST_OUTER_TENSORS = 16  # on each side; more share one box
_LONGEST_ARROW = 16  # in rows. Longer ones cannot be followed, and Graphviz's time grows with their total length.
_large_box = partial(Box, width=250, height=50)
_small_box = partial(Box, width=190, height=38)


@dataclass(frozen=True)
class Transfer:
    """A conversion or a collective, through which a tensor passes on its way to some of its readers."""

    kind: BoxKind
    tensor: str
    title: str
    cost_us: float
    owner: int | None = None  # the unit whose details tell of it
    modelled: bool = False


@dataclass(frozen=True)
class _Unit:
    kind: BoxKind
    title: str
    detail: str
    backend: str
    cost_us: float | None
    reads: Mapping[str, tuple[Transfer, ...]]
    writes: Sequence[str]
    modelled: bool = False


class _Collectives:
    def __init__(self, reports: Sequence[CollectiveReport]) -> None:
        self._by_tensor: dict[str, list[CollectiveReport]] = defaultdict(list)
        for report in reports:
            self._by_tensor[report.tensor].append(report)

    def before(self, tensor: str, readers: Sequence[str]) -> tuple[Transfer, ...]:
        """Those that the tensor passes on its way to any of these nodes. The reader of an output is ""."""
        return tuple(
            Transfer(
                "collective",
                tensor,
                f"{each.kind.replace('_', ' ')} along {each.mesh_axis}",
                each.cost_us,
                modelled=each.cost_source == "modelled",
            )
            for each in self._by_tensor[tensor]
            if set(each.readers).intersection(readers)
        )


@dataclass
class _Sketch:
    boxes: list[Box] = field(default_factory=list)
    arrows: dict[tuple[int, int], list[str]] = field(default_factory=dict)
    _transfers: dict[tuple[int, Transfer], int] = field(default_factory=dict)

    def add(self, box: Box) -> int:
        self.boxes.append(box)
        return len(self.boxes) - 1

    def connect(self, source: int, target: int, tensor: str, through: Sequence[Transfer] = ()) -> None:
        for transfer in through:
            if (source, transfer) not in self._transfers:
                box = _small_box(
                    kind=transfer.kind, title=transfer.title, cost_us=transfer.cost_us, modelled=transfer.modelled
                )
                if transfer.owner is not None:
                    box.start, box.stop = transfer.owner, transfer.owner + 1
                self._transfers[source, transfer] = self.add(box)
                self.connect(source, self._transfers[source, transfer], tensor)
            source = self._transfers[source, transfer]
        self.arrows.setdefault((source, target), []).append(tensor)


def sketch_level(
    plan: PlanGraph, collectives: Sequence[CollectiveReport], partition: int | None, start: int, stop: int | None
) -> Drawing:
    """The partitions from `start` up to `stop`, or those nodes of `partition`. Nothing has a place yet."""
    if partition is None:
        units, results = _partition_units(plan, _Collectives(collectives))
    else:
        units, results = _node_units(plan, _Collectives(collectives), partition)
    stop = len(units) if stop is None else min(stop, len(units))
    if units and start >= stop:
        raise BadInputError(f"start: {start} leaves nothing to draw; give a number under {stop}")
    size = 1 if stop - start <= MAX_UNITS else max(_LEAST_GROUP, math.ceil((stop - start) / MAX_UNITS))
    sketch = _Sketch()
    box_of: dict[int, int] = {}
    for first in range(start, stop, size):
        members = range(first, min(first + size, stop))
        box_of |= dict.fromkeys(members, sketch.add(_box(units, members, grouped=size > 1)))
    maker = {tensor: box for index, box in box_of.items() for tensor in units[index].writes}
    later: dict[str, tuple[Transfer, ...]] = {
        tensor: () for unit in units[stop:] for tensor in unit.reads if tensor in maker
    }
    # An output that no unit makes is an input passed on, which only the whole plan shows.
    whole = partition is None and (start, stop) == (0, len(units))
    leaving = later | {tensor: through for tensor, through in results.items() if whole or tensor in maker}
    wanted = [*(tensor for index in box_of for tensor in units[index].reads), *leaving]
    maker |= _outer_boxes(sketch, plan, [tensor for tensor in dict.fromkeys(wanted) if tensor not in maker])
    for index, box in box_of.items():
        for tensor, through in units[index].reads.items():
            if maker[tensor] != box:
                sketch.connect(maker[tensor], box, tensor, through if size == 1 else ())
    for tensor, box in _outer_boxes(sketch, plan, list(leaving)).items():
        sketch.connect(maker[tensor], box, tensor, leaving[tensor] if size == 1 else ())
    arrows = list(_short_arrows(sketch, plan))
    return Drawing(boxes=sketch.boxes, arrows=arrows)


def _partition_units(plan: PlanGraph, collectives: _Collectives) -> tuple[list[_Unit], dict[str, tuple[Transfer, ...]]]:
    nodes = {node.name: node for node in plan.nodes}
    conversions = {
        (each.tensor, tuple(each.target)): Transfer(
            "conversion", each.tensor, f"to {_order_text(each.target)}", each.cost_us, owner
        )
        for owner, partition in enumerate(plan.partitions)
        for each in partition.conversions
    }
    to_row_major = {tensor: each for (tensor, order), each in conversions.items() if list(order) == sorted(order)}

    def route(tensor: str, order: Sequence[int] | None, readers: Sequence[str]) -> tuple[Transfer, ...]:
        conversion = conversions.get((tensor, tuple(order))) if order else to_row_major.get(tensor)
        return (*collectives.before(tensor, readers), *filter(None, [conversion]))

    units = []
    for partition in plan.partitions:
        members = [nodes[name] for name in partition.nodes]
        made = dict.fromkeys(tensor for node in members for tensor in node.outputs)
        reads = {
            tensor: route(tensor, partition.layouts.get(tensor), partition.nodes)
            for node in members
            for tensor in node.inputs
            if tensor not in made
        }
        detail = plan.types.get(next(reversed(made), ""), "")
        if inner := sum(len(collectives.before(tensor, partition.nodes)) for tensor in made):
            detail = f"{inner} collective{'s' * (inner > 1)} inside"
        modelled = partition.cost_source == "modelled"
        units.append(
            _Unit("partition", _ops(members), detail, partition.backend, partition.cost_us, reads, [*made], modelled)
        )
    return units, {tensor: route(tensor, None, [""]) for tensor in plan.outputs}


def _node_units(
    plan: PlanGraph, collectives: _Collectives, index: int
) -> tuple[list[_Unit], dict[str, tuple[Transfer, ...]]]:
    partition: PlacedPartition = plan.partitions[index]
    nodes = {node.name: node for node in plan.nodes}
    members = [nodes.pop(name) for name in partition.nodes]
    units = []
    for node in members:
        reads = {tensor: collectives.before(tensor, [node.name]) for tensor in node.inputs}
        units.append(_Unit("node", node.op, node.name, partition.backend, None, reads, node.outputs))
    return units, dict.fromkeys([*plan.outputs, *(tensor for node in nodes.values() for tensor in node.inputs)], ())


def _ops(nodes: Sequence[PlanNode]) -> str:
    if len(nodes) > 12:
        return f"{len(nodes):,} nodes: {', '.join(list(dict.fromkeys(node.op for node in nodes))[:3])}"
    return " + ".join(node.op for node in nodes)


def _order_text(order: Sequence[int]) -> str:
    name = order_name(tuple(order))
    return f"order {','.join(map(str, order))}" if name == "permuted" else name.replace("_", " ")


def _box(units: Sequence[_Unit], members: range, grouped: bool) -> Box:
    first = units[members.start]
    if not grouped:
        facts = {name: getattr(first, name) for name in ("kind", "title", "detail", "backend", "cost_us", "modelled")}
        return _large_box(**facts, start=members.start, stop=members.stop)
    spent: dict[str, float] = defaultdict(float)
    for index in members:
        spent[units[index].backend] += units[index].cost_us or 0
    commonest = Counter(units[index].title for index in members).most_common(2)
    return _large_box(
        kind="group",
        title=f"{first.kind.capitalize()}s {members.start + 1:,} to {members.stop:,}",
        detail=", ".join(title for title, _ in commonest),
        backend=max(spent, key=lambda backend: spent[backend]),
        cost_us=None if first.cost_us is None else sum(spent.values()),
        modelled=any(units[index].modelled for index in members),
        start=members.start,
        stop=members.stop,
    )


def _tensor_box(plan: PlanGraph, tensors: Sequence[str]) -> Box:
    if len(tensors) == 1:
        return _small_box(kind="tensor", title=tensors[0], detail=plan.types.get(tensors[0], ""))
    return _small_box(kind="tensor", title=f"{len(tensors):,} tensors", detail=", ".join(tensors[:3]))


def _outer_boxes(sketch: _Sketch, plan: PlanGraph, tensors: Sequence[str]) -> dict[str, int]:
    if len(tensors) > _MOST_OUTER_TENSORS:
        return dict.fromkeys(tensors, sketch.add(_tensor_box(plan, tensors)))
    return {tensor: sketch.add(_tensor_box(plan, [tensor])) for tensor in tensors}


def _short_arrows(sketch: _Sketch, plan: PlanGraph) -> Iterator[Arrow]:
    """A far reader gets a box of its own with the tensor's name, which stands for the maker."""
    sources: dict[int, list[int]] = {box: [] for box in range(len(sketch.boxes))}
    for source, target in sketch.arrows:
        sources[target].append(source)
    row: dict[int, int] = {}
    for box in TopologicalSorter(sources).static_order():
        row[box] = max((row[source] + 1 for source in sources[box]), default=0)
    nearest: dict[int, int] = {}  # Graphviz draws a box that reads nothing just above its first reader
    for source, target in sketch.arrows:
        nearest[source] = min(nearest.get(source, row[target]), row[target])
    for (source, target), carried in sketch.arrows.items():
        tensors = list(dict.fromkeys(carried))
        if row[target] - (row[source] if sources[source] else nearest[source] - 1) > _LONGEST_ARROW:
            maker = sketch.boxes[source]
            source = sketch.add(
                _tensor_box(plan, tensors).model_copy(update={"start": maker.start, "stop": maker.stop})
            )
        yield Arrow(source=source, target=target, tensors=tensors)
