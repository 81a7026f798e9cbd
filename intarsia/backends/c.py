"""The `c` backend: fused kernels, generated as C and built by the system's compiler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from intarsia.backends.fusion_rule import cpu_fusion_rule
from intarsia.backends.protocol import Schedule, ScheduleSpace
from intarsia.devices.cpu import INSTRUCTION_SETS, instruction_set
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.graph.ir import Graph
from intarsia.kernels.c.emitter import CSource, emit, offsets
from intarsia.kernels.c.loops import CpuRegion
from intarsia.kernels.c.packs import packs
from intarsia.kernels.c.stage import find_stages
from intarsia.kernels.c.templates import lower_region, schedule_space
from intarsia.kernels.c.tiles import TiledProduct
from intarsia.kernels.toolchain import build_library, toolchain_version
from intarsia.kernels.version import code_digest
from intarsia.layout.order import Layouts
from intarsia.runtime.cpu.generated import load
from intarsia.runtime.kernel import Kernel

# None of these changes a result beyond fusing multiplies with adds: NaNs, infinities and the order of sums stay.
_FLAGS = ("-O2", "-ftree-vectorize", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast")
_PACKING_OPTIONS = ("vectors", "parts", "blocked", "winograd")


class CBackend:
    name = "c"
    devices: tuple[DeviceKind, ...] = ("cpu",)
    load = staticmethod(load)
    suffix = ".c"
    takes_ranges = True

    def version(self, device: Device) -> str:
        return toolchain_version(_flags(device))

    def rule(self) -> Mapping[str, Any]:
        return cpu_fusion_rule()

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        lower_region(_cpu_region(region, {}, target), {})
        return offered

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        return ScheduleSpace(*schedule_space(_cpu_region(region, layouts, target)))

    def source(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> str:
        return emit(_cpu_region(region, layouts, target), schedule).text

    def code_digest(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> str:
        source = emit(_cpu_region(region, layouts, target), schedule)
        return code_digest(source.text, _launch(source))

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        source = emit(_cpu_region(region, layouts, target), schedule)
        program, launch = source.program, _launch(source)
        settings = {**launch, "packs": packs(source), "code": code_digest(source.text, launch)}
        read = {buffer for stage in program.stages for buffer in stage.buffers}
        settings["stage_constants"] = [n for n, buffer in enumerate(program.buffers("constant")) if buffer in read]
        if needs := {product.step.needs for product in find_stages(TiledProduct, program.stages)} - {""}:
            settings["extensions"] = sorted(needs)
        return Kernel(
            binary=build_library(source.text, _flags(target.device)),
            source=source.text.encode(),
            flags=_flags(target.device),
            settings=settings,
            constants=tuple(buffer.tensor for buffer in program.buffers("constant")),
            workspace_bytes=offsets(program.buffers("scratch"))[-1],
            faults=program.faults,
            sizes=tuple(symbol.size for symbol in region.symbols),
            appends=tuple(
                (program.inputs.index(stage.kept_input), program.outputs.index(stage.targets[0]))
                for stage in program.stages
                if stage.kept_input
            ),
        )

    def packing(self, schedule: Schedule) -> Schedule:
        return {name: schedule[name] for name in _PACKING_OPTIONS if name in schedule}

    def repacked(self, schedule: Schedule, packing: Schedule) -> Schedule:
        # How many rows fit in registers depends on the tile's width.
        dropped = (*_PACKING_OPTIONS, *["rows"] * (schedule.get("vectors") != packing.get("vectors")))
        return {**{name: value for name, value in schedule.items() if name not in dropped}, **packing}


def _flags(device: Device) -> tuple[str, ...]:
    return (*_FLAGS, *INSTRUCTION_SETS[device.isa].flags)


def _launch(source: CSource) -> dict[str, Any]:
    return {
        "prepared": offsets(source.program.buffers("prepared")),
        "scratch": [offset if isinstance(offset, int) else 0 for offset in offsets(source.program.buffers("scratch"))],
        "setup": source.setup_tasks,
        "stages": [tasks if isinstance(tasks, int) else str(tasks) for tasks in source.stage_tasks],
    }


def _cpu_region(region: Graph, layouts: Layouts, target: Target) -> CpuRegion:
    return CpuRegion(region, layouts, instruction_set(target.device), target.threads)
