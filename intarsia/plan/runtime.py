"""Runs a saved plan, with no service, database or compiler."""

from __future__ import annotations

import os
import queue
import threading
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from intarsia.devices.device import Target
from intarsia.devices.engines import open_engine
from intarsia.errors import BadInputError, UnavailableError, UnsuitedInputError, UnsupportedError
from intarsia.graph.dims import check_names, conform
from intarsia.plan.executor import Executor, load_steps
from intarsia.plan.file import read_plan
from intarsia.plan.model import PlanData, Route


class FallbackWarning(UserWarning):
    """A plan ran the model in ONNX Runtime, and not as it was tuned."""


class LoadedRoute:
    """A route's kernels, loaded once, and as many executors as have been needed at one time."""

    def __init__(self, route: Route, data: PlanData, target: Target) -> None:
        self._route, self._data, self._target = route, data, target
        self._engine = open_engine(target, data.team_library)
        self._loaded = load_steps(route, data.constants, target, self._engine)
        self._idle: queue.SimpleQueue[Executor] = queue.SimpleQueue()
        self._idle.put(Executor(route, self._loaded, data.constants, self._engine))

    def run(self, inputs: list[Any], times: list[float] | None = None) -> list[Any]:
        try:
            executor = self._idle.get_nowait()
        except queue.Empty:
            engine = open_engine(self._target, self._data.team_library)
            executor = Executor(self._route, self._loaded, self._data.constants, engine)
        try:
            return executor.run(inputs, times)
        finally:
            self._idle.put(executor)


class Plan:
    """A tuned model. Get one from `load_plan`."""

    def __init__(self, data: PlanData) -> None:
        self._data = data
        self._shapes = [data.tuned.values[value].shape for value in data.tuned.inputs]
        self._fallback: LoadedRoute | None = None
        self._lock = threading.Lock()
        self._tuned: LoadedRoute | None = None
        try:
            self._tuned = LoadedRoute(data.tuned, data, data.target)
        except (UnavailableError, UnsupportedError) as error:
            message = f"the plan was tuned on {data.target.device.model} and does not suit this machine: {error}"
            warnings.warn(f"{message}. It will run in ONNX Runtime; tune it again here", FallbackWarning, stacklevel=3)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The model's outputs by name, as arrays that the caller owns. Safe to call from several threads at once."""
        arrays = self._arrays(inputs)
        shapes = [array.shape for array in arrays]
        reasons = [
            f"input {name!r} has shape {list(shape)}, and the plan was tuned for {list(tuned or ())}"
            for name, shape, tuned in zip(self._data.inputs, shapes, self._shapes, strict=True)
            if shape != tuned
        ]
        if self._tuned and not reasons:
            try:
                return dict(zip(self._data.outputs, self._tuned.run(arrays), strict=True))
            except UnsuitedInputError as error:
                reasons.append(str(error))
        if reasons:
            warnings.warn(f"{reasons[0]}; the model runs in ONNX Runtime", FallbackWarning, stacklevel=2)
        return dict(zip(self._data.outputs, self._fallback_route().run(arrays), strict=True))

    def _arrays(self, inputs: Mapping[str, Any]) -> list[Any]:
        check_names(inputs, self._data.inputs)
        arrays = []
        for name, declared in self._data.inputs.items():
            if name not in inputs and name not in self._data.optional:
                raise BadInputError(f"input {name!r} is missing; pass an array of type {declared}")
            array = inputs[name] if name in inputs else self._data.constants[name]
            if not hasattr(array, "__cuda_array_interface__"):
                array = np.asarray(array)
            elif self._data.target.device.kind == "cpu":
                raise BadInputError(f"input {name!r} is on a GPU, but the plan is for a CPU; copy it to the host")
            arrays.append(conform(name, declared, array))
        return arrays

    def _fallback_route(self) -> LoadedRoute:
        with self._lock:
            if self._fallback is None:
                target = self._data.target
                if self._tuned is None:  # the device may be missing altogether
                    target = target.model_copy(update={"device": target.device.model_copy(update={"kind": "cpu"})})
                self._fallback = LoadedRoute(self._data.fallback, self._data, target)
            return self._fallback


def load_plan(path: str | os.PathLike[str]) -> Plan:
    """Load a plan file. It holds native code, so load only plans that you would trust as programs."""
    return Plan(read_plan(Path(path)))
