"""The `c` backend: fused kernels, generated as C and built by the system's compiler.

The generator is imported where it is used: a plan loads without it, and a small one in half the time.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cache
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
    from intarsia.kernels.c.loops import CpuRegion
    from intarsia.kernels.expr import Buffer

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
        from intarsia.kernels.c.templates import lower_region

        lower_region(_cpu_region(region, {}, target), {})
        return offered

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        from intarsia.kernels.c.templates import schedule_space

        return ScheduleSpace(*schedule_space(_cpu_region(region, layouts, target)))

    def source(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> str:
        return _emit(region, layouts, schedule, target).text

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        source = _emit(region, layouts, schedule, target)
        program = source.program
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


def _cpu_region(region: Graph, layouts: Layouts, target: Target) -> CpuRegion:
    from intarsia.kernels.c.loops import CpuRegion

    return CpuRegion(region, layouts, INSTRUCTION_SETS[target.device.isa], target.threads)


def _emit(region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> CSource:
    from intarsia.kernels.c.emitter import emit

    return emit(_cpu_region(region, layouts, target), schedule)


def _offsets(buffers: Sequence[Buffer]) -> list[int]:
    """Where each buffer starts in a shared block, and then the block's size."""
    return list(itertools.accumulate((aligned(item.nbytes) for item in buffers), initial=0))
