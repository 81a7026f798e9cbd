"""Generated CUDA kernels: compiled by NVRTC, and loaded and launched by CuPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from intarsia.backends.cuda.support import family_of, sizes_of
from intarsia.backends.fusion_rule import fusion_rule
from intarsia.backends.protocol import Schedule, ScheduleSpace
from intarsia.devices.cuda import import_cupy
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Graph
from intarsia.graph.sizes import typical
from intarsia.graph.structure import digest
from intarsia.kernels.cuda.builder import lower_for_gpu, may_be_cut
from intarsia.kernels.cuda.emitter import CudaFile, emit
from intarsia.kernels.cuda.nvrtc import OPTIONS, check_architecture, compile_cuda, nvrtc_version
from intarsia.kernels.cuda.schedule import CudaSchedule, launches_early, schedule_space
from intarsia.kernels.cuda.sweep import Sweep, size_of, sweeps_of
from intarsia.kernels.version import code_digest
from intarsia.layout.order import Layouts
from intarsia.runtime.cuda.generated import LAUNCH_FORMAT, load
from intarsia.runtime.cuda.operands import stamp
from intarsia.runtime.kernel import Kernel

_HARMLESS_SPILL_BYTES = 32  # the assembler spills a few registers by choice, to fit more threads


class CupyBackend:
    name = "cupy"
    devices: tuple[DeviceKind, ...] = ("cuda",)
    load = staticmethod(load)
    suffix = ".cu"
    takes_ranges = True

    def version(self, device: Device) -> str:
        cupy = import_cupy()
        check_architecture(device.isa)
        return f"NVRTC {nvrtc_version()}, CuPy {cupy.__version__}, options {digest([OPTIONS, LAUNCH_FORMAT])[:8]}"

    def rule(self) -> Mapping[str, Any]:
        # The sum may be needed elsewhere too, as a residual stream is. One kernel then writes both.
        normalised_sum = {"rule": "pattern", "pattern": "LayerNormalization(Add(_, _), ...)"}
        return {
            "rule": "union",
            "subs": [
                *fusion_rule()["subs"],
                {"rule": "only_valid", "max_exits": 2, "allow_taps": True, "sub": normalised_sum},
            ],
        }

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        lower_for_gpu(region, {})
        return offered

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        sweeps = sweeps_of(lower_for_gpu(region, layouts).stages)
        schedules = tuple(
            schedule.model_dump() for schedule in schedule_space(sweeps) + _in_parts(region, layouts, sweeps)
        )
        work = [
            (
                typical(size_of(sweep.axes)),
                sweep.targets[0].dtype.itemsize,
                [typical(item.size) for item in sweep.reductions],
            )
            for sweep in sweeps
        ]
        return ScheduleSpace(schedules, family_of([self.name, work, sorted(layouts.values())[:1], schedules]))

    def source(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> str:
        return _emitted(region, layouts, schedule).source

    def code_digest(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> str:
        return _digest(_emitted(region, layouts, schedule))

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        chosen = CudaSchedule.model_validate(schedule)
        if chosen.early and not launches_early(target.device.isa):
            raise UnsupportedError("an early launch needs compute capability 9.0")
        program = lower_for_gpu(region, layouts, chosen.parts)
        file = emit(program, chosen)
        settings = {**stamp(LAUNCH_FORMAT, target), "calls": file.calls.model_dump(mode="json"), "code": _digest(file)}
        cubin = compile_cuda(file.source, target.device.isa)
        # The default is timed even so, or a region whose every schedule spills would have none.
        timed_as = chosen.model_copy(update={"early": False})
        if cubin.spilled_bytes > _HARMLESS_SPILL_BYTES and timed_as != schedule_space(sweeps_of(program.stages))[0]:
            raise UnsupportedError(
                f"each thread would spill {cubin.spilled_bytes} bytes of registers, so it was not timed"
            )
        appends = tuple(
            (program.inputs.index(sweep.keeps), program.outputs.index(sweep.targets[0]))
            for sweep in sweeps_of(program.stages)
            if sweep.keeps
        )
        return Kernel(
            cubin.code,
            settings,
            file.constants,
            file.workspace_bytes,
            program.faults,
            sizes=sizes_of(region),
            appends=appends,
        )


def _in_parts(region: Graph, layouts: Layouts, sweeps: Sequence[Sweep]) -> list[CudaSchedule]:
    """The likeliest schedules that spread a long reduction over several blocks."""
    found: list[CudaSchedule] = []
    long = any(may_be_cut(item.size) for sweep in sweeps for item in sweep.reductions)
    for parts in (16, 128) if long else ():
        if len(split := sweeps_of(lower_for_gpu(region, layouts, parts).stages)) > len(sweeps):
            found += [schedule.model_copy(update={"parts": parts}) for schedule in schedule_space(split)[:2]]
    return found


def _emitted(region: Graph, layouts: Layouts, schedule: Schedule) -> CudaFile:
    chosen = CudaSchedule.model_validate(schedule)
    return emit(lower_for_gpu(region, layouts, chosen.parts), chosen)


def _digest(file: CudaFile) -> str:
    return code_digest(file.source, file.calls.model_dump(mode="json"), _HARMLESS_SPILL_BYTES)
