"""The `cudnn` backend. A schedule names one of the library's execution plans."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel

from intarsia.backends.cuda.convolution import CONVOLUTION_PATTERNS, Convolution, match_convolution
from intarsia.backends.cuda.cudnn.attention import ATTENTION_RULES, Attention, match_attention
from intarsia.backends.cuda.cudnn.graphs import Problem
from intarsia.backends.cuda.cudnn.library import build_plan, handle_for, library_version, plan_names
from intarsia.backends.cuda.support import (
    LoadedOperands,
    Operand,
    accepted,
    family_of,
    pattern_table,
    stamp,
    suited_engine,
)
from intarsia.backends.cuda.weights import Weights
from intarsia.backends.protocol import Kernel, Schedule, ScheduleSpace
from intarsia.devices.cuda import import_cupy
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.graph.ir import Array, Graph
from intarsia.layout.order import Layouts
from intarsia.runtime.cuda.engine import CudaEngine, CudaLaunch
from intarsia.runtime.engine import Engine

_VERSION = 2  # raise it whenever the graph for some region changes


class Call(BaseModel):
    problem: Problem
    operands: dict[str, Operand]  # by role
    weights: Weights | None = None  # a convolution's constant filters


def match_call(region: Graph, layouts: Layouts, target: Target) -> tuple[Call, tuple[str, ...]]:
    if any(node.kind == "Softmax" for node in region.nodes):
        found = match_attention(region, layouts)
        return Call(problem=found.attention, operands=found.operands), found.constants
    match = match_convolution(region, layouts, target.precision, "cuDNN")
    return Call(problem=match.convolution, operands=match.operands, weights=match.weights), match.constants


class CudnnBackend:
    name = "cudnn"
    devices: tuple[DeviceKind, ...] = ("cuda",)

    def version(self, device: Device) -> str:
        import_cupy()
        return f"graphs {_VERSION}, {library_version()}"

    def rule(self) -> Mapping[str, Any]:
        return pattern_table(CONVOLUTION_PATTERNS, ATTENTION_RULES)

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        return accepted(offered, lambda layouts: match_call(region, layouts, target))

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        problem = match_call(region, layouts, target)[0].problem
        schedules = tuple({"plan": name} for name in plan_names(problem))
        shape = problem.model_dump(exclude={"residual", "relu", "scale"})
        return ScheduleSpace(schedules, family_of([self.name, shape, schedules]))

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        call, constants = match_call(region, layouts, target)
        name = schedule["plan"] if schedule else plan_names(call.problem)[0]
        settings = {**stamp(library_version(), target), "call": call.model_dump(mode="json"), "plan": name}
        workspace_bytes = build_plan(call.problem, name).workspace_bytes
        return Kernel(settings=settings, constants=constants, workspace_bytes=workspace_bytes)

    def load(self, kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> CudnnStep:
        return CudnnStep(kernel, constants, suited_engine(engine, kernel, library_version()))


class CudnnStep:
    def __init__(self, kernel: Kernel, constants: Sequence[Array], engine: CudaEngine) -> None:
        self._call = call = Call.model_validate(kernel.settings["call"])
        try:
            with engine.current():
                self._plan = build_plan(call.problem, kernel.settings["plan"])
        except UnsupportedError as error:
            raise UnavailableError(f"{error}; tune the model again here") from error
        if self._plan.workspace_bytes > kernel.workspace_bytes:
            raise UnavailableError("the cuDNN plan needs a larger workspace on this GPU; tune the model again here")
        handle_for(engine)  # now, and not in the middle of a capture

        self._operands = LoadedOperands(call.operands, constants, engine)
        if isinstance(call.problem, Convolution):
            needed = ("filters", "bias") if call.problem.bias else ("filters",)
            prepare = partial(_filters_and_bias, call.problem, call.weights, constants)
            roles = [role for role in needed if role not in call.operands]
            self._operands.add_prepared(roles, (call.problem.filters, call.problem.dtype, call.weights), prepare)

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[CudaLaunch]:
        problem, pointers = self._call.problem, self._operands.pointers(inputs)
        itemsize = np.dtype(problem.dtype).itemsize
        if isinstance(problem, Attention):
            pointers = {role: base + getattr(problem, role).start * itemsize for role, base in pointers.items()}
            pointers["result"] = outputs[0]
        else:
            pointers["result"] = outputs[0] + problem.result.first_channel * itemsize
        return [lambda engine: self._plan.run(pointers, workspace, engine)]


def _filters_and_bias(
    convolution: Convolution, weights: Weights | None, constants: Sequence[Array]
) -> dict[str, Array]:
    stored = convolution.filters
    if weights is None:
        return {"bias": np.zeros(stored.shape[0], convolution.dtype)}
    filters, bias = weights.folded(constants)
    return {"filters": filters.reshape(stored.shape).transpose(stored.order), "bias": bias}
