"""Compiles a partitioning into a program, and a program into a plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from intarsia.backends.protocol import Runtime
from intarsia.backends.registry import FALLBACK, get_backend
from intarsia.graph.export import to_model
from intarsia.graph.ir import Array, Graph
from intarsia.graph.mapped import as_bytes, release_pages
from intarsia.graph.sizes import Size, highest, lowest, volume
from intarsia.kernels.cuda.schedule import launches_early
from intarsia.kernels.toolchain import build_team_library
from intarsia.layout.order import Order
from intarsia.runtime.guards import SizeGuard
from intarsia.runtime.kernel import Kernel
from intarsia.runtime.manifest import Manifest, PartitionRecord, StatePair, Variant
from intarsia.runtime.program import ControlFlow, DeviceProgram
from intarsia.tuning.assembly import PlacedRegion, assemble, single_step
from intarsia.tuning.bodies import Bodies
from intarsia.tuning.catalog import is_runtime
from intarsia.tuning.explaining import named_layouts
from intarsia.tuning.in_place import with_concats_in_place
from intarsia.tuning.nan_scans import with_nan_scans
from intarsia.tuning.records import Partition, Partitioning
from intarsia.tuning.wide_products import with_wide_products
from intarsia.tuning.workload import Workload


@dataclass(frozen=True)
class BuiltProgram:
    program: DeviceProgram
    keys: list[str]  # of each step
    conversions: list[Partition]  # as they occur, each naming its own tensor


class PlanBuilder:
    """It keeps its kernels, since a job's plans share most of them and are each built several times."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._kernels: dict[object, tuple[Graph, Kernel]] = {}

    def regions(self, partitioning: Partitioning) -> list[PlacedRegion]:
        work = self._workload
        regions = [PlacedRegion(part, *work.region(part.implementation)) for part in partitioning.partitions]
        for place, placed in enumerate(regions):
            if placed.partition.nodes in partitioning.holders:
                regions[place] = replace(placed, control=self._control_flow(placed.partition.nodes[0], partitioning))
        if partitioning.in_place:
            regions = with_concats_in_place(work.graph, regions, work.generator)
        return with_wide_products(work.graph, regions, work.target) if partitioning.wide_products else regions

    def _control_flow(self, node: int, partitioning: Partitioning) -> ControlFlow:
        work, programs = self._workload, {}
        for body in (body for body in partitioning.bodies if body.place.node == node):
            inner = work.open(Bodies).workload(body.place)
            program = programs[body.place.attribute] = inner.open(PlanBuilder).build(body.partitioning).program
            work.constants |= {name: inner.constants[name] for name in program.constants}
        return work.open(Bodies).control_flow(node, programs)

    def with_concats_in_place(self, partitioning: Partitioning) -> Partitioning | None:
        """None if no Concat can be written in place."""
        changed = replace(partitioning, in_place=True)
        return changed if any(placed.wholes for placed in self.regions(changed)) else None

    def with_wide_products(self, partitioning: Partitioning) -> Partitioning | None:
        """None if no sibling products can be joined."""
        changed = replace(partitioning, wide_products=True)
        before, after = (sum(bool(placed.wholes) for placed in self.regions(each)) for each in (partitioning, changed))
        return changed if after > before else None

    def with_early_launches(self, partitioning: Partitioning) -> Partitioning | None:
        """Each generated kernel is launched while the one before it ends. None if that cannot be done here."""
        work = self._workload
        if work.target.device.kind != "cuda" or not launches_early(work.target.device.isa):
            return None

        def early(part: Partition) -> Partition:
            if part.backend != work.generator or part.schedule is None:
                return part
            return replace(part, schedule={**part.schedule, "early": True})

        changed = replace(partitioning, partitions=tuple(map(early, partitioning.partitions)))
        return changed if changed != partitioning else None

    def build(self, partitioning: Partitioning) -> BuiltProgram:
        work, regions, conversions = self._workload, self.regions(partitioning), []
        with ThreadPoolExecutor(work.target.device.cores) as pool:
            list(pool.map(self._kernel, {self._identity(placed): placed for placed in regions}.values()))
        kernels = [replace(self._kernel(placed)) for placed in regions]  # copies, which their ids tell apart
        kernels = with_nan_scans(work.graph, regions, kernels)
        keys = {id(kernel): placed.partition.key for placed, kernel in zip(regions, kernels, strict=True)}

        def convert(tensor: str, source: Order | None, target: Order | None) -> tuple[str, Kernel]:
            needed = work.conversion(tensor, source, target)
            chosen = next(each for each in partitioning.conversions if each.key == needed.key)
            conversions.append(replace(chosen, implementation=needed))
            kernel = replace(self._kernel(PlacedRegion(conversions[-1], *work.region(needed))))
            keys[id(kernel)] = needed.key
            return needed.backend, kernel

        if partitioning.baseline:
            program = single_step(work.graph, partitioning.baseline, kernels[0], {})
        else:
            ends = work.boundary.by_name(partitioning.orders)
            program = assemble(work.graph, zip(regions, kernels, strict=True), convert, ends)
            program = replace(program, side_by_side=partitioning.side_by_side)
        return BuiltProgram(program, [keys[id(step.kernel)] for step in program.steps], conversions)

    def _identity(self, placed: PlacedRegion) -> object:
        """Equal for regions that one kernel serves. A generator's holds no names, so repeated layers share it."""
        part = placed.partition
        if part.backend == self._workload.generator and not placed.wholes:
            return part.key, repr(part.schedule)
        return part.implementation, repr(part.schedule), placed.region.inputs, placed.region.outputs, placed.windows

    def _kernel(self, placed: PlacedRegion) -> Kernel:
        work, part, identity = self._workload, placed.partition, self._identity(placed)
        if identity in self._kernels and self._kernels[identity][1].faults:  # their messages name tensors
            identity = identity, part.implementation
        if identity not in self._kernels:
            self._kernels[identity] = (
                placed.region,
                (
                    work.compile_region(part.backend, placed.region, placed.layouts, part.schedule)
                    if placed.wholes
                    else work.compile(part.implementation, part.schedule)
                ),
            )
        first, kernel = self._kernels[identity]
        operands = zip(first.nodes, placed.region.nodes, strict=True)
        names = {old: new for theirs, ours in operands for old, new in zip(theirs.reads, ours.reads, strict=True)}
        return replace(kernel, constants=tuple(names.get(name, name) for name in kernel.constants))

    def manifest(self, partitioning: Partitioning, program: DeviceProgram) -> Manifest:
        """A plan with this one variant."""
        work, model = self._workload, self._workload.model
        fallback, as_written, external = self._as_written
        names = [*external, *model.defaults, *program.constants, *fallback.constants]
        return Manifest(
            target=work.target,
            inputs={name: model.source.types[name] for name in model.source.inputs},
            outputs=work.graph.outputs,
            optional=tuple(model.defaults),
            constants={name: work.constants[name] for name in names},
            variants=(self._variant(partitioning, program),),
            fallback=fallback,
            model=as_written,
            module=model.module,
            team_library=self._team_library(program),
            orders=work.boundary.resolved(partitioning.orders),
            ranges=self._ranges({}),
            state=self._state(()),
            declared=model.declared,
        )

    def _ranges(self, earlier: Mapping[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
        """Widened to hold those of the plan's other variants."""
        work = self._workload
        ranged = {*earlier, *(work.band.names if work.band else ())}
        own = {
            name: (lowest(extent), highest(extent))
            for name, extent in work.model.extents.items()
            if isinstance(extent, Size) or name in ranged
        }
        return {
            name: (min(ends + earlier.get(name, ())), max(ends + earlier.get(name, ()))) for name, ends in own.items()
        }

    def _state(self, earlier: Sequence[StatePair]) -> tuple[StatePair, ...]:
        work, longest, pairs = self._workload, {pair.input: pair.longest for pair in earlier}, []
        for name, output in work.model.state.items():
            pair, grown = StatePair(name, output), work.graph.types[output]
            if (axis := work.growing_axes.get(name)) is not None:
                reach = max(highest(grown.extents[axis]) if grown.static else 0, longest.get(name, 0))
                pair = StatePair(name, output, axis, highest(work.graph.types[name].extents[axis]), reach)
            pairs.append(pair)
        return tuple(pairs)

    def added_to(self, plan: Manifest, partitioning: Partitioning) -> Manifest:
        """The plan with a variant for this size too. That keeps the constants in which it differs from the plan."""
        program = self.build(partitioning).program
        read = {name: self._workload.constants[name] for name in program.constants}
        own = {
            name: value
            for name, value in read.items()
            if name in plan.constants and not _equal(plan.constants[name], value)
        }
        return replace(
            plan,
            constants=read | plan.constants,
            variants=(*plan.variants, replace(self._variant(partitioning, program), constants=own)),
            ranges=self._ranges(plan.ranges),
            state=self._state(plan.state),
            team_library=plan.team_library or self._team_library(program),
        )

    def _variant(self, partitioning: Partitioning, program: DeviceProgram) -> Variant:
        graph = self._workload.graph
        partitions = tuple(
            PartitionRecord(
                each.backend, each.rule_name, [graph.nodes[n].name for n in each.nodes], named_layouts(graph, each)
            )
            for each in (part.implementation for part in partitioning.partitions)
            if each.nodes
        )
        band, extents = self._workload.band, self._workload.model.extents
        headroom = band.high - volume(extents[name] for name in band.names) if band else 0
        # A body takes its sizes from the program that holds it. By itself it runs only at the typical ones.
        shapes = (graph.types[name].extents if extents else graph.types[name].dims for name in graph.inputs)
        return Variant(SizeGuard(tuple(shapes), headroom), program, partitions)

    @cached_property
    def _as_written(self) -> tuple[DeviceProgram, bytes, tuple[str, ...]]:
        """The fallback, the model's own ONNX, and the weights that this leaves out."""
        work, source = self._workload, self._workload.model.source
        schedule = {"optimize": work.reference.optimised_fallback_is_right}
        kernel = cast(Runtime, get_backend(FALLBACK)).compile_model(source, work.graph, schedule, work.target)
        model, external = to_model(source)
        return single_step(source, FALLBACK, kernel, {}), model.SerializeToString(), external

    def _team_library(self, program: DeviceProgram) -> bytes:
        work = self._workload
        native = work.target.device.kind == "cpu" and any(
            step.control or not is_runtime(step.backend) for step in program.steps
        )
        return build_team_library() if native and "c" in work.versions else b""


def _equal(first: Array, second: Array) -> bool:
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    same = np.array_equal(*((first, second) if first.dtype == object else (as_bytes(first), as_bytes(second))))
    release_pages()
    return same
