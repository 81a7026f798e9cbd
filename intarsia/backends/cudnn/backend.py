"""The `cudnn` backend. A schedule names one of the library's execution plans."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from intarsia.backends.cuda_support import accepted, family_of, pattern_table, stamp, suited_engine
from intarsia.backends.cudnn.library import build_plan, handle_for, library_version, plan_names
from intarsia.backends.cudnn.matching import Convolution, Role, match_convolution
from intarsia.backends.protocol import Kernel, Schedule, ScheduleSpace
from intarsia.devices.cuda import import_cupy
from intarsia.devices.cuda_engine import CudaEngine, CudaLaunch, CudaMemory
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.devices.engine import Engine
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.graph.ir import Array, Graph
from intarsia.layout.order import Layouts

_VERSION = 1  # raise it whenever the graph for some region changes

_CONV = "Conv(_, _, ...)"
_BIASED = f"Add?({_CONV}, const)"
# A pattern gives only its first match, and either side of a sum may be a convolution.
_SUMS = (f"Add({_BIASED}, _) | Sum({_BIASED}, _)", f"Add(_, {_BIASED}) | Sum(_, {_BIASED})")
_PATTERNS = [pattern for total in (_CONV, *_SUMS) for pattern in (total, f"Relu({total})")]


class CudnnBackend:
    name = "cudnn"
    devices: tuple[DeviceKind, ...] = ("cuda",)

    def version(self, device: Device) -> str:
        import_cupy()
        return f"graphs {_VERSION}, {library_version()}"

    def rule(self) -> Mapping[str, Any]:
        return pattern_table(_PATTERNS)

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        return accepted(offered, lambda layouts: match_convolution(region, layouts, target.precision))

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        convolution = match_convolution(region, layouts, target.precision).convolution
        schedules = tuple({"plan": name} for name in plan_names(convolution))
        shape = convolution.model_dump(exclude={"residual", "relu"})
        return ScheduleSpace(schedules, family_of([self.name, shape, schedules]))

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        match = match_convolution(region, layouts, target.precision)
        name = schedule["plan"] if schedule else plan_names(match.convolution)[0]
        settings = {
            **stamp(library_version(), target),
            "convolution": match.convolution.model_dump(mode="json"),
            "operands": {role: list(operand) for role, operand in match.operands.items()},
            "plan": name,
        }
        workspace_bytes = build_plan(match.convolution, name).workspace_bytes
        return Kernel(settings=settings, constants=match.constants, workspace_bytes=workspace_bytes)

    def load(self, kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> CudnnStep:
        return CudnnStep(kernel, constants, suited_engine(engine, kernel, library_version()))


class CudnnStep:
    def __init__(self, kernel: Kernel, constants: Sequence[Array], engine: CudaEngine) -> None:
        convolution = Convolution.model_validate(kernel.settings["convolution"])
        try:
            with engine.current():
                self._plan = build_plan(convolution, kernel.settings["plan"])
        except UnsupportedError as error:
            raise UnavailableError(f"{error}; tune the model again here") from error
        if self._plan.workspace_bytes > kernel.workspace_bytes:
            raise UnavailableError("the cuDNN plan needs a larger workspace on this GPU; tune the model again here")
        handle_for(engine)  # now, and not in the middle of a capture

        self._inputs: dict[Role, int] = {}
        self._weights: dict[Role, CudaMemory] = {}
        for role, (source, number) in kernel.settings["operands"].items():
            if source == "input":
                self._inputs[role] = number
                continue
            array = constants[number]
            if role == "filters":
                array = array.reshape(convolution.filters.shape).transpose(convolution.filters.order)
            self._weights[role] = engine.upload(array)
        if convolution.bias and "bias" not in kernel.settings["operands"]:
            self._weights["bias"] = engine.upload(np.zeros(convolution.result.shape[1], convolution.dtype))

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[CudaLaunch]:
        def launch(engine: CudaEngine) -> None:
            self._plan.run(pointers, workspace, engine)

        pointers = {role: inputs[number] for role, number in self._inputs.items()}
        pointers |= {role: memory.pointer for role, memory in self._weights.items()}
        pointers["result"] = outputs[0]
        return [launch]
