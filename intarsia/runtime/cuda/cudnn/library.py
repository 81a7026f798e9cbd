"""The calls into cuDNN's frontend. Plans go by name, since their places in its list change between versions."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from intarsia.devices.cuda import INSTALL_HINT, current_device
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.runtime.cuda.cudnn.graphs import UIDS, CudnnProblem, graph_of
from intarsia.runtime.cuda.cudnn.problems import ConvolutionProblem
from intarsia.runtime.cuda.engine import CudaEngine

_MAX_WORKSPACE = 1 << 30
MOST_PLANS = 16  # the heuristic's best; building one can mean compiling it

_planning = threading.Lock()  # a handle serves one thread at a time
_engine_handles: weakref.WeakKeyDictionary[CudaEngine, int] = weakref.WeakKeyDictionary()


@cache
def frontend() -> Any:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        # cuDNN opens these by name, and their wheels are not on the loader's path.
        for dependency in ("cudart", "nvrtc", "cublasLt"):
            load_nvidia_dynamic_lib(dependency)
        import cudnn

        cudnn.backend_version()
    except (ImportError, OSError, RuntimeError) as error:
        raise UnavailableError(f"cuDNN cannot be loaded ({error}); {INSTALL_HINT}") from error
    return cudnn


def library_version() -> str:
    return f"cuDNN {frontend().backend_version_string()}, frontend {frontend().__version__}"


@dataclass(frozen=True)
class CudnnPlan:
    graph: Any
    position: int
    workspace_bytes: int

    def run(self, pointers: Mapping[str, int], workspace: int, engine: CudaEngine) -> None:
        # The frontend takes nothing but a plain int for an address.
        tensors = {UIDS[role]: int(pointer) for role, pointer in pointers.items()}
        self.graph.execute_plan_at_index(tensors, int(workspace), self.position, handle=handle_for(engine))


def handle_for(engine: CudaEngine) -> int:
    """A handle has a stream and resources of its own, so engines that run side by side cannot share one."""
    if engine not in _engine_handles:
        cudnn, spare = frontend(), _spare_handles(engine.index)
        with engine.current():
            try:
                handle, _last_stream = spare.pop()
            except IndexError:
                handle = cudnn.create_handle()
            cudnn.set_stream(handle, engine.stream.ptr)
        weakref.finalize(engine, spare.append, (handle, engine.stream))
        _engine_handles[engine] = handle
    return _engine_handles[engine]


@cache
def _spare_handles(device_index: int) -> list[tuple[int, Any]]:
    """Each with its last stream. Destroying one waits for the whole device, which would spoil any capture under way."""
    return []


def plan_names(problem: CudnnProblem) -> list[str]:
    """The plans that can be built on the current device, the heuristic's favourite first."""
    names: list[str] = []
    with _planning:
        planner = _planner(problem, current_device())
        for name in planner.positions:
            if len(names) < MOST_PLANS:
                with suppress(UnsupportedError):
                    planner.build(name)
                    names.append(name)
    if not names:
        raise UnsupportedError("cuDNN can build no plan for this graph on this GPU")
    return names


def build_plan(problem: CudnnProblem, name: str) -> CudnnPlan:
    with _planning:
        return _planner(problem, current_device()).build(name)


def fitting_plan(problem: CudnnProblem, preferred: str, workspace_bytes: int) -> CudnnPlan:
    """The named plan if it can be built within the workspace, and otherwise the heuristic's first that can."""
    with _planning:
        planner = _planner(problem, current_device())
        for name in (preferred, *planner.positions):
            with suppress(UnsupportedError):
                if (plan := planner.build(name)).workspace_bytes <= workspace_bytes:
                    return plan
    raise UnsupportedError("cuDNN can build no plan for a graph")


@cache
def _planning_handle(device_index: int) -> int:
    return int(frontend().create_handle())


@lru_cache(maxsize=64)
def _planner(problem: CudnnProblem, device_index: int) -> _CudnnPlanner:
    return _CudnnPlanner(problem, _planning_handle(device_index))


class _CudnnPlanner:
    def __init__(self, problem: CudnnProblem, handle: int) -> None:
        cudnn = frontend()
        notes = cudnn.numerical_note
        barred = [notes.REDUCED_PRECISION_REDUCTION]
        if isinstance(problem, ConvolutionProblem) and not problem.tensor_cores:
            barred += [notes.TENSOR_CORE, notes.DOWN_CONVERT_INPUTS]
        self._graph = graph = graph_of(cudnn, problem, handle)
        try:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            graph.deselect_numeric_notes(barred)
            graph.deselect_workspace_greater_than(_MAX_WORKSPACE)
            graph.check_support()
        except cudnn.cudnnGraphNotSupportedError as error:
            raise _refusal("has no engine for this graph", error) from error
        self._built: dict[str, CudnnPlan] = {}
        self.positions: dict[str, int] = {}
        for position in range(graph.get_execution_plan_count()):
            self.positions.setdefault(graph.get_plan_name_at_index(position), position)

    def build(self, name: str) -> CudnnPlan:
        if name not in self.positions:
            raise UnsupportedError(f"cuDNN does not offer the plan {name} for this graph on this GPU")
        if name not in self._built:
            position = self.positions[name]
            try:
                self._graph.build_plan_at_index(position)
            except (frontend().cudnnGraphNotSupportedError, RuntimeError) as error:
                if "ALLOCATION_FAILED" in str(error):
                    raise MemoryError(f"the GPU has no room for the cuDNN plan {name}") from error
                raise _refusal(f"cannot build the plan {name}", error) from error
            self._built[name] = CudnnPlan(self._graph, position, self._graph.get_workspace_size_plan_at_index(position))
        return self._built[name]


def _refusal(what: str, error: Exception) -> UnsupportedError:
    first_line = str(error).partition("\n")[0]  # the rest lists every engine that was tried
    return UnsupportedError(f"cuDNN {what}: {first_line}")
