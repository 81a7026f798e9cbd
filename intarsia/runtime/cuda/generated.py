"""Loads generated CUDA kernels, and launches them through CuPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from intarsia.devices.cuda import import_cupy, room_for
from intarsia.devices.device import Target
from intarsia.errors import UnavailableError
from intarsia.graph.types import Array
from intarsia.runtime.cuda.engine import CudaEngine, CudaLaunch
from intarsia.runtime.cuda.operands import ALIGNED_BYTES, suited_engine
from intarsia.runtime.cuda.sized import for_all_sizes
from intarsia.runtime.engine import Engine
from intarsia.runtime.kernel import Kernel

# A cubin outlives the compiler and the generator that made it, as long as it is launched in the same way.
LAUNCH_FORMAT = "launch format 1"


Argument = tuple[Literal["input", "output", "constant", "scratch", "prepared", "status", "sizes"], int]
"""A pointer: a buffer's place among those of its role. For scratch, the number is its offset in the workspace."""


class KernelCall(BaseModel):
    function: str
    grid: int
    block: int
    arguments: list[Argument]
    early: bool = False  # whether it is launched before its predecessor has ended, for which it then waits itself
    keeps: bool = False  # whether it only copies its second argument to the start of its first


class KernelCalls(BaseModel):
    setup: list[KernelCall]  # once, at load time
    stages: list[KernelCall]
    prepared_bytes: list[int]


def load(kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> CupyStep:
    return CupyStep(kernel, constants, suited_engine(engine, kernel, LAUNCH_FORMAT))


class CupyStep:
    def __init__(self, kernel: Kernel, constants: Sequence[Array], engine: CudaEngine) -> None:
        cuda, self._sizes = import_cupy().cuda, kernel.sizes
        self._calls = calls = KernelCalls.model_validate(kernel.settings["calls"])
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
        return for_all_sizes(self._sizes, partial(self.launches, inputs, outputs, workspace, status))

    def launches(
        self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int, table: int
    ) -> list[CudaLaunch]:
        # A misaligned access would spoil the CUDA context for the whole process.
        assert not any(pointer % ALIGNED_BYTES for pointer in (*inputs, *outputs, workspace)), "misaligned buffer"
        pointers = {**self._fixed, "input": inputs, "output": outputs, "status": [status], "sizes": [table]}
        return [
            self._launch(call, pointers, workspace)
            for call in self._calls.stages
            if not call.keeps or len({pointers[role][number] for role, number in call.arguments[:2]}) > 1
        ]

    def _launch(self, call: KernelCall, pointers: Mapping[str, Sequence[int]], workspace: int) -> CudaLaunch:
        arguments = tuple(
            np.uint64(workspace + number if role == "scratch" else pointers[role][number])
            for role, number in call.arguments
        )

        def launch(engine: CudaEngine) -> None:
            self._functions[call.function]((call.grid,), (call.block,), arguments, stream=engine.stream)

        return partial(_launch_early, self._functions[call.function], call, arguments) if call.early else launch


def _launch_early(function: Any, call: KernelCall, arguments: Sequence[np.uint64], engine: CudaEngine) -> None:
    """CuPy's own launches take no attributes. A capture turns this one into a programmatic edge."""
    from cuda.bindings import driver

    attribute, config = driver.CUlaunchAttribute(), driver.CUlaunchConfig()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    config.gridDimX, config.gridDimY, config.gridDimZ = call.grid, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = call.block, 1, 1
    config.hStream, config.attrs, config.numAttrs = engine.stream.ptr, [attribute], 1
    values = np.array(arguments, np.uint64)
    addresses = np.array([values.ctypes.data + values.itemsize * n for n in range(len(values))], np.uint64)
    (status,) = driver.cuLaunchKernelEx(config, function.ptr, addresses.ctypes.data, 0)
    if status:
        raise RuntimeError(f"launching a kernel early failed with {status.name}")
