"""Each body of an If, a Loop or a Scan is a workload of its own, which is tuned before the graph that holds it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from intarsia.frontend.bodies import BODIES, carried_operands, scan_axes, scanned_operands
from intarsia.frontend.importer import specialized_bodies
from intarsia.frontend.model import Model
from intarsia.graph.export import with_sizes_as_inputs
from intarsia.graph.ir import Graph, Node
from intarsia.measure.work import boundary_types, flops_of
from intarsia.runtime.program import Body, ControlFlow, DeviceProgram, ScanAxis
from intarsia.tuning.records import BodyPlace
from intarsia.tuning.workload import Workload

_MOST_BODIES = 16
_LEAST_FLOPS, _LEAST_BYTES = 1 << 14, 1 << 15  # a smaller body takes less time than a call from Python


class Bodies:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._opened: dict[BodyPlace, Workload] = {}

    @cached_property
    def _graphs(self) -> dict[BodyPlace, Graph]:
        """Pins, exclusions and specs name the outer graph's nodes, so a job that has any keeps its bodies whole."""
        work = self._workload
        generates = work.target.device.kind == "cpu" and work.generator in work.competitors
        if not generates or work.constraints or work.specs:
            return {}
        found = {
            BodyPlace(index, attribute): body
            for index, node in enumerate(work.graph.nodes)
            if node.kind in BODIES
            for attribute, body in specialized_bodies(work.graph.extract([index])).items()
            if body and all(body.types[name].static for name in body.outputs) and _is_worth_tuning(body)
        }
        return dict(list(found.items())[:_MOST_BODIES])

    @property
    def holders(self) -> set[int]:
        return {place.node for place in self._graphs}

    def count(self) -> int:
        return len(self._graphs)

    def paths(self) -> list[tuple[BodyPlace, ...]]:
        """To every body, each after those within it."""
        return [(place, *inner) for place in self._graphs for inner in (*self.workload(place).open(Bodies).paths(), ())]

    def workload(self, place: BodyPlace) -> Workload:
        if place not in self._opened:
            work, body = self._workload, self._graphs[place]
            options = work.options.model_copy(update={"layouts": {}, "state": []})
            model = Model.of(body, self._first_turn(work.graph.nodes[place.node], body))
            self._opened[place] = Workload(model, work.target, options, work.scratch, versions=work.versions)
        return self._opened[place]

    def _first_turn(self, node: Node, body: Graph) -> dict[str, np.ndarray]:
        """The body's inputs on the outer graph's sample."""
        work = self._workload
        values = work.values_for(work.reference.sample, "bodies")
        values.ensure(node.reads)
        own = [np.zeros(body.types[body.inputs[0]].dims, np.int64)] if node.kind == "Loop" else []
        own += map(values.operand, carried_operands(node))
        for name, axis, backward in scanned_operands(node):
            items = np.moveaxis(values.operand(name), axis, 0)
            own.append(np.array(items[-backward]) if len(items) else np.zeros(items.shape[1:], items.dtype))
        return dict(zip(body.inputs, [*own, *map(values.operand, body.inputs[len(own) :])], strict=True))

    def control_flow(self, index: int, programs: Mapping[str, DeviceProgram]) -> ControlFlow:
        region = with_sizes_as_inputs(self._workload.graph.extract([index]))
        (node,) = region.nodes
        scanned, carried = scanned_operands(node), len(carried_operands(node))
        own = (node.kind == "Loop") + carried + len(scanned)
        collected = scan_axes(node, "output", len(node.outputs) - carried) if scanned else []
        return ControlFlow(
            op=node.kind,
            operands=node.inputs,
            inputs=region.inputs,
            constants=tuple(name for name in node.inputs if name in region.constants),
            results=tuple(map(node.outputs.index, region.outputs)),
            bodies={
                name: Body(each, self._graphs[BodyPlace(index, name)].inputs[own:]) for name, each in programs.items()
            },
            input_axes=tuple(ScanAxis(axis, -1 if backward else 1) for _, axis, backward in scanned),
            output_axes=tuple(ScanAxis(axis, -1 if backward else 1) for axis, backward in collected),
        )


def _is_worth_tuning(body: Graph) -> bool:
    moved = sum(known.nbytes for known in boundary_types(body))
    nested = any(node.bodies for node in body.nodes)
    return bool(body.nodes) and (nested or flops_of(body) >= _LEAST_FLOPS or moved >= _LEAST_BYTES)
