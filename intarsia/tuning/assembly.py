"""Strings compiled partitions together into a program, with the conversions between their layouts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from intarsia.graph.ir import Graph, Node, Shape, ValueType
from intarsia.layout.order import Layouts, Order
from intarsia.runtime.kernel import Kernel
from intarsia.runtime.program import ControlFlow, DeviceProgram, Step
from intarsia.tuning.records import Partition

Converter = Callable[[str, Order | None, Order | None], tuple[str, Kernel]]
"""Gives the backend and the kernel that take a tensor from one order to another. None is row-major."""


@dataclass(frozen=True)
class PlacedRegion:
    """A step of a plan, before it is compiled."""

    partition: Partition
    region: Graph
    layouts: Layouts
    wholes: Mapping[str, str] = field(default_factory=dict)  # the graph's name for each tensor that holds a window
    windows: tuple[Shape, ...] = ()  # where those start
    control: ControlFlow | None = None


def physical_type(value_type: ValueType, order: Order | None) -> ValueType:
    return value_type if order is None else value_type.transposed(order)


def conversion_region(graph: Graph, tensor: str, source: Any, target: Any) -> tuple[Graph, Layouts]:
    """A copy between two layouts, as a region that a generator can compile."""
    node = Node("convert", "Identity", ("source",), ("target",))
    types = dict.fromkeys(("source", "target"), graph.types[tensor])
    layouts = {name: order for name, order in (("source", source), ("target", target)) if order}
    return Graph((node,), ("source",), ("target",), types, {}, graph.opsets), layouts


def assemble(
    graph: Graph, partitions: Iterable[tuple[PlacedRegion, Kernel]], convert: Converter, ends: Layouts
) -> DeviceProgram:
    """`partitions` are in an order in which they can run. `ends` has the orders of the graph's inputs and outputs."""
    values: dict[tuple[str, Order | None], int] = {}
    made_in: dict[str, Order | None] = {}
    steps: list[Step] = []
    known = dict(graph.types)
    fixed: dict[int, str] = {}

    def define(tensor: str, order: Order | None) -> int:
        made_in.setdefault(tensor, order)
        return values.setdefault((tensor, order), len(values))

    def need(tensor: str, order: Order | None) -> int:
        if tensor in graph.constants and tensor not in made_in:
            fixed[define(tensor, None)] = tensor
        if (tensor, order) not in values:
            backend, kernel = convert(tensor, made_in[tensor], order)
            steps.append(Step(backend, kernel, (values[tensor, made_in[tensor]],), (define(tensor, order),)))
        return values[tensor, order]

    inputs = tuple(define(name, ends.get(name)) for name in graph.inputs)
    for placed, kernel in partitions:
        wholes, layouts = placed.wholes, placed.layouts
        known |= {whole: placed.region.types[name] for name, whole in wholes.items()}
        operands = tuple(need(wholes.get(name, name), layouts.get(name)) for name in placed.region.inputs)
        results = tuple(define(wholes.get(name, name), layouts.get(name)) for name in placed.region.outputs)
        steps.append(Step(placed.partition.backend, kernel, operands, results, placed.control))
    outputs = tuple(need(name, ends.get(name)) for name in graph.outputs)
    types = tuple(physical_type(known[tensor], order) for tensor, order in values)
    return DeviceProgram(
        types, inputs, outputs, tuple(steps), fixed, orders={values[end]: end[1] for end in ends.items()}
    )


def single_step(region: Graph, backend: str, kernel: Kernel, layouts: Layouts) -> DeviceProgram:
    """A program that takes and gives a region's tensors in the kernel's own layouts."""
    names = region.inputs + region.outputs
    values = tuple(physical_type(region.types[name], layouts.get(name)) for name in names)
    inputs, outputs = tuple(range(len(region.inputs))), tuple(range(len(region.inputs), len(names)))
    return DeviceProgram(values, inputs, outputs, (Step(backend, kernel, inputs, outputs),), {})
