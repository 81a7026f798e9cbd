"""The `c` backend: fused kernels, generated as C and built by the system's compiler.

The generator is imported where it is used: a plan loads without it, and a small one in half the time.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from intarsia.backends.protocol import Schedule, ScheduleSpace
from intarsia.devices.cpu import INSTRUCTION_SETS
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.graph.ir import Graph
from intarsia.graph.structure import digest
from intarsia.kernels.toolchain import build_library, compiler_version
from intarsia.kernels.version import generator_version
from intarsia.layout.order import Layouts
from intarsia.runtime.cpu.generated import load
from intarsia.runtime.engine import aligned
from intarsia.runtime.kernel import Kernel

if TYPE_CHECKING:
    from intarsia.kernels.c.emitter import CSource
    from intarsia.kernels.expr import Buffer
    from intarsia.kernels.nest import LoopProgram

# None of these changes a result beyond fusing multiplies with adds: NaNs, infinities and the order of sums stay.
_FLAGS = ("-O2", "-ftree-vectorize", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast")


class CBackend:
    name = "c"
    devices: tuple[DeviceKind, ...] = ("cpu",)
    load = staticmethod(load)
    suffix = ".c"

    def version(self, device: Device) -> str:
        return _version()

    def rule(self) -> Mapping[str, Any]:
        from intarsia.backends.fusion_rule import cpu_fusion_rule

        return cpu_fusion_rule()

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        _program(region, {}, {}, target)
        return offered

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        from intarsia.kernels.c.schedules import schedule_space

        isa = INSTRUCTION_SETS[target.device.isa]
        schedules, family = schedule_space(partial(_program, region, layouts, target=target), isa, target.threads)
        return ScheduleSpace(tuple(schedules), family)

    def source(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> str:
        return _emit(_program(region, layouts, schedule, target), schedule, target).text

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        program = _program(region, layouts, schedule, target)
        source = _emit(program, schedule, target)
        scratch = _offsets(program.buffers("scratch"))
        settings = {
            "packing": digest(source.setup_text),
            "prepared": _offsets(program.buffers("prepared")),
            "scratch": scratch,
            "setup": source.setup_tasks,
            "stages": source.stage_tasks,
        }
        return Kernel(
            binary=build_library(source.text, (*_FLAGS, *INSTRUCTION_SETS[target.device.isa].flags)),
            settings=settings,
            constants=tuple(buffer.tensor for buffer in program.buffers("constant")),
            workspace_bytes=scratch[-1],
            faults=program.faults,
        )


@cache
def _version() -> str:
    return f"{generator_version('c')}+{digest([compiler_version(), _FLAGS])[:8]}"


def _program(region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> LoopProgram:
    from intarsia.kernels.c.builder import CpuBuilder
    from intarsia.kernels.c.schedules import CSchedule
    from intarsia.kernels.lowering import lower

    tiling = CSchedule.of(schedule, INSTRUCTION_SETS[target.device.isa], target.threads).tiling
    return lower(region, layouts, partial(CpuBuilder, tiling))


def _emit(program: LoopProgram, schedule: Schedule, target: Target) -> CSource:
    from intarsia.kernels.c.emitter import emit
    from intarsia.kernels.c.schedules import CSchedule

    isa = INSTRUCTION_SETS[target.device.isa]
    return emit(program, CSchedule.of(schedule, isa, target.threads).loops, isa.lanes, target.threads)


def _offsets(buffers: Sequence[Buffer]) -> list[int]:
    """Where each buffer starts in a shared block, and then the block's size."""
    return list(itertools.accumulate((aligned(item.nbytes) for item in buffers), initial=0))
