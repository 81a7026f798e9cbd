"""Generated CUDA kernels: compiled by NVRTC, and loaded and launched by CuPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from intarsia.backends.cuda.support import family_of, stamp, suited_engine
from intarsia.backends.fusion_rule import fusion_rule
from intarsia.backends.protocol import Kernel, Schedule, ScheduleSpace
from intarsia.devices.cuda import import_cupy, room_for
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.graph.ir import Array, Graph
from intarsia.kernels.cuda.builder import lower_for_gpu
from intarsia.kernels.cuda.emitter import Calls, KernelCall, emit
from intarsia.kernels.cuda.nvrtc import check_architecture, compile_cuda, nvrtc_version
from intarsia.kernels.cuda.prelude import MAX_ACCESS_BYTES
from intarsia.kernels.cuda.schedule import CudaSchedule, schedule_space
from intarsia.kernels.cuda.sweep import size_of, sweeps_of
from intarsia.kernels.version import generator_version
from intarsia.layout.order import Layouts
from intarsia.runtime.cuda.engine import CudaEngine, CudaLaunch
from intarsia.runtime.engine import Engine

# A cubin outlives the compiler and the generator that made it, as long as it is launched in the same way.
_LAUNCH_FORMAT = "launch format 1"
_HARMLESS_SPILL_BYTES = 32  # the assembler spills a few registers by choice, to fit more threads


class CupyBackend:
    name = "cupy"
    devices: tuple[DeviceKind, ...] = ("cuda",)
    suffix = ".cu"

    def version(self, device: Device) -> str:
        cupy = import_cupy()
        check_architecture(device.isa)
        return f"generator {generator_version('cuda')}, NVRTC {nvrtc_version()}, CuPy {cupy.__version__}"

    def rule(self) -> Mapping[str, Any]:
        return fusion_rule()

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        lower_for_gpu(region, {})
        return offered

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        sweeps = sweeps_of(lower_for_gpu(region, layouts).stages)
        schedules = tuple(schedule.model_dump() for schedule in schedule_space(sweeps))
        work = [
            (size_of(sweep.axes), sweep.targets[0].dtype.itemsize, [item.size for item in sweep.reductions])
            for sweep in sweeps
        ]
        return ScheduleSpace(schedules, family_of([self.name, work, sorted(layouts.values())[:1], schedules]))

    def source(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> str:
        return emit(lower_for_gpu(region, layouts), CudaSchedule.model_validate(schedule)).source

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        program, chosen = lower_for_gpu(region, layouts), CudaSchedule.model_validate(schedule)
        file = emit(program, chosen)
        settings = {**stamp(_LAUNCH_FORMAT, target), "calls": file.calls.model_dump(mode="json")}
        cubin = compile_cuda(file.source, target.device.isa)
        # The default is timed even so, or a region whose every schedule spills would have none.
        if cubin.spilled_bytes > _HARMLESS_SPILL_BYTES and chosen != schedule_space(sweeps_of(program.stages))[0]:
            raise UnsupportedError(
                f"each thread would spill {cubin.spilled_bytes} bytes of registers, so it was not timed"
            )
        return Kernel(cubin.code, settings, file.constants, file.workspace_bytes, program.faults)

    def load(self, kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> CupyStep:
        return CupyStep(kernel, constants, suited_engine(engine, kernel, _LAUNCH_FORMAT))


class CupyStep:
    def __init__(self, kernel: Kernel, constants: Sequence[Array], engine: CudaEngine) -> None:
        cuda = import_cupy().cuda
        self._calls = calls = Calls.model_validate(kernel.settings["calls"])
        with engine.current():
            module = cuda.Module()
            try:
                with room_for("a kernel"):
                    module.load(kernel.binary)
                    # A function keeps its module loaded, and the driver sends its code only when it is asked for.
                    names = [call.function for call in calls.setup + calls.stages]
                    self._functions = {name: module.get_function(name) for name in names}
            except cuda.driver.CUDADriverError as error:
                raise UnavailableError(
                    f"the driver cannot load the kernel ({error}); update the driver, or tune the model again here"
                ) from error
        self._memory = {
            "constant": [engine.upload(array) for array in constants],
            "prepared": [engine.allocate(nbytes) for nbytes in calls.prepared_bytes],
        }
        self._fixed = {role: [memory.pointer for memory in held] for role, held in self._memory.items()}
        engine.execute([self._launch(call, self._fixed, workspace=0) for call in calls.setup])
        # Weights that were only there to be reordered would otherwise take their room twice.
        used = {number for call in calls.stages for role, number in call.arguments if role == "constant"}
        self._memory["constant"] = [memory for number, memory in enumerate(self._memory["constant"]) if number in used]

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[CudaLaunch]:
        # A misaligned access would spoil the CUDA context for the whole process.
        assert not any(pointer % MAX_ACCESS_BYTES for pointer in (*inputs, *outputs, workspace)), "misaligned buffer"
        pointers = {**self._fixed, "input": inputs, "output": outputs, "status": [status]}
        return [self._launch(call, pointers, workspace) for call in self._calls.stages]

    def _launch(self, call: KernelCall, pointers: Mapping[str, Sequence[int]], workspace: int) -> CudaLaunch:
        arguments = tuple(
            np.uint64(workspace + number if role == "scratch" else pointers[role][number])
            for role, number in call.arguments
        )

        def launch(engine: CudaEngine) -> None:
            self._functions[call.function]((call.grid,), (call.block,), arguments, stream=engine.stream)

        return launch
