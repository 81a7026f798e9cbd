"""Loads a convolution or an attention, and binds it to a plan's memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import BaseModel

from intarsia.devices.device import Target
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.graph.sizes import Extent, ceiling, fixed, typical, volume
from intarsia.graph.types import Array, dtype_named
from intarsia.runtime.cuda.cudnn.graphs import CudnnProblem
from intarsia.runtime.cuda.cudnn.library import build_plan, fitting_plan, handle_for, library_version
from intarsia.runtime.cuda.cudnn.problems import AttentionProblem, ConvolutionProblem
from intarsia.runtime.cuda.engine import CudaEngine, CudaLaunch
from intarsia.runtime.cuda.faults import with_scans
from intarsia.runtime.cuda.generated import CupyStep
from intarsia.runtime.cuda.operands import LoadedOperands, Operand, suited_engine
from intarsia.runtime.cuda.sized import at_sizes, for_each_size
from intarsia.runtime.cuda.weights import FoldedWeights
from intarsia.runtime.engine import ALIGNMENT, Engine
from intarsia.runtime.formulas import Sizes
from intarsia.runtime.kernel import DeviceStep, Kernel


class CudnnCall(BaseModel):
    problem: CudnnProblem
    operands: dict[str, Operand]  # by role
    weights: FoldedWeights | None = None  # a convolution's constant filters


def load(kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> DeviceStep:
    engine = suited_engine(engine, kernel, library_version())
    return with_scans(CudnnStep(kernel, constants, engine), kernel, engine)


def image_bytes(call: CudnnCall) -> Extent:
    """A padded image lies at the start of the workspace."""
    assert isinstance(call.problem, ConvolutionProblem)
    return ceiling(volume(call.problem.image.shape) * dtype_named(call.problem.dtype).itemsize, ALIGNMENT) * ALIGNMENT


class CudnnStep:
    def __init__(self, kernel: Kernel, constants: Sequence[Array], engine: CudaEngine) -> None:
        self._call = call = CudnnCall.model_validate(kernel.settings["call"])
        self._tuned, self._plan_name, self._sizes = at_sizes(call.problem), kernel.settings["plan"], kernel.sizes
        try:
            with engine.current():
                self._plan = build_plan(self._tuned, self._plan_name)
        except UnsupportedError as error:
            raise UnavailableError(f"{error}; tune the model again here") from error
        padding = kernel.settings.get("padding")  # the settings of a generated kernel that runs first
        self._padding = CupyStep(Kernel(kernel.binary, padding), [], engine) if padding else None
        self._workspace_bytes = typical(kernel.workspace_bytes - (image_bytes(call) if padding else 0))
        if self._plan.workspace_bytes > self._workspace_bytes:
            raise UnavailableError("the cuDNN plan needs a larger workspace on this GPU; tune the model again here")
        handle_for(engine)  # now, and not in the middle of a capture

        self._operands = LoadedOperands(call.operands, constants, engine)
        if isinstance(call.problem, ConvolutionProblem):
            needed = ("filters", "bias") if call.problem.bias else ("filters",)
            prepare = partial(_filters_and_bias, call.problem, call.weights, constants)
            roles = [role for role in needed if role not in call.operands]
            self._operands.add_prepared(roles, (call.problem.filters, call.problem.dtype, call.weights), prepare)

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[CudaLaunch]:
        return for_each_size(self._sizes, partial(self._launches, inputs, outputs, workspace, status))

    def _launches(
        self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int, sizes: Sizes, table: int
    ) -> list[CudaLaunch]:
        call, pointers = at_sizes(self._call, sizes), self._operands.pointers(inputs)
        problem = call.problem
        plan = self._plan if problem == self._tuned else fitting_plan(problem, self._plan_name, self._workspace_bytes)
        itemsize = dtype_named(problem.dtype).itemsize
        if isinstance(problem, AttentionProblem):
            widths = dict.fromkeys(pointers, itemsize) | {
                "mask": dtype_named(problem.mask_dtype or problem.dtype).itemsize
            }
            pointers = {role: base + getattr(problem, role).start * widths[role] for role, base in pointers.items()}
            pointers["result"] = outputs[0]
        else:
            pointers["result"] = outputs[0] + problem.result.first_channel * itemsize
        before: list[CudaLaunch] = []
        if self._padding:
            before, pointers["image"] = self._padding.launches(inputs, [workspace], workspace, status, table), workspace
            workspace += fixed(image_bytes(call))
        return [*before, lambda engine: plan.run(pointers, workspace, engine)]


def _filters_and_bias(
    convolution: ConvolutionProblem, weights: FoldedWeights | None, constants: Sequence[Array]
) -> dict[str, Array]:
    stored = convolution.filters
    shape = tuple(map(fixed, stored.shape))
    if weights is None:
        return {"bias": np.zeros(shape[0], dtype_named(convolution.dtype))}
    filters, bias = weights.folded(constants)
    padded = np.zeros(shape, filters.dtype)
    padded[:, : filters.shape[1]] = filters.reshape(*filters.shape[:2], *shape[2:])
    return {"filters": padded.transpose(stored.order), "bias": bias}
