"""Runs a saved plan, with no service, database or compiler."""

from __future__ import annotations

import os
import queue
import threading
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intarsia.devices.device import Target
from intarsia.errors import BadInputError, UnavailableError, UnsuitedInputError, UnsupportedError
from intarsia.graph.dims import check_names, conform
from intarsia.graph.types import Shape
from intarsia.layout.order import Order, inverse, laid_out
from intarsia.runtime.dlpack import adopted
from intarsia.runtime.engine import Engine
from intarsia.runtime.engines import open_engine
from intarsia.runtime.executor import Executor, load_steps
from intarsia.runtime.file import read_plan
from intarsia.runtime.manifest import DeviceProgram, Manifest
from intarsia.runtime.sharded.route import ShardedRoute

Shapes = tuple[Shape, ...]


class FallbackWarning(UserWarning):
    """A plan ran the model in ONNX Runtime, and not as it was tuned."""


class LoadedRoute:
    """A route's kernels, loaded once, and as many executors as have been needed at one time.

    Routes that have one `loader` share their weights on the device.
    """

    def __init__(self, route: DeviceProgram, data: Manifest, target: Target, loader: Engine | None = None) -> None:
        self._route, self._data, self._target = route, data, target
        self._constants = {**data.constants, **{name: data.constants[own] for name, own in route.aliases.items()}}
        engine = open_engine(target, lambda: data.team_library)
        self._loaded = load_steps(route, self._constants, target, loader or engine)
        self._idle: queue.SimpleQueue[Executor] = queue.SimpleQueue()
        self._idle.put(Executor(route, self._loaded, self._constants, engine))

    def run(self, inputs: list[Any], times: list[float] | None = None) -> list[Any]:
        """Arrays have the model's own shapes. Only their strides follow the route's orders."""
        route, orders = self._route, self._route.orders
        if orders:
            inputs = [x.transpose(orders[v]) if v in orders else x for v, x in zip(route.inputs, inputs, strict=True)]
        try:
            executor = self._idle.get_nowait()
        except queue.Empty:
            engine = open_engine(self._target, lambda: self._data.team_library)
            executor = Executor(route, self._loaded, self._constants, engine)
        try:
            results = zip(route.outputs, executor.run(inputs, times), strict=True)
        finally:
            self._idle.put(executor)
        return [array.transpose(inverse(orders[value])) if value in orders else array for value, array in results]


class Plan:
    """A tuned model. Get one from `load_plan`."""

    def __init__(self, data: Manifest, fall_back: bool = True) -> None:
        """Without `fall_back`, whatever would send a run to the fallback is raised."""
        self._data, self._fall_back = data, fall_back
        self._fallback: LoadedRoute | None = None
        self._fallback_runs = Counter[Shapes]()
        self._lock = threading.Lock()
        self._tuned: dict[Shapes, LoadedRoute | ShardedRoute] = {}
        try:
            loader = open_engine(data.target, lambda: data.team_library) if data.other_sizes else None
            self._tuned = {
                tuple(known.dims for known in route.input_types): (
                    ShardedRoute(data) if data.sharding else LoadedRoute(route, data, data.target, loader)
                )
                for route in (data.tuned, *data.other_sizes)
            }
        except (UnavailableError, UnsupportedError) as error:
            if not fall_back:
                raise
            message = f"the plan was tuned on {data.target.device.model} and does not suit this machine: {error}"
            warnings.warn(f"{message}. It will run in ONNX Runtime; tune it again here", FallbackWarning, stacklevel=3)

    @property
    def orders(self) -> dict[str, Order]:
        """For each input and output that was given a layout mode, its axes from the slowest to the fastest."""
        return dict(self._data.orders)

    @property
    def fallback_runs(self) -> dict[Shapes, int]:
        """How often the model has run in ONNX Runtime, by the shapes of its inputs."""
        with self._lock:
            return dict(self._fallback_runs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The model's outputs by name, as arrays that the caller owns. Safe to call from several threads at once."""
        data, arrays = self._data, self._arrays(inputs)
        shapes = tuple(array.shape for array in arrays)
        names = list(map(str, range(len(data.outputs)))) if data.module else data.outputs  # StableHLO's are positions
        reason = None
        if shapes in self._tuned:
            try:
                return dict(zip(names, self._tuned[shapes].run(arrays), strict=True))
            except UnsuitedInputError as error:
                if not self._fall_back:
                    raise
                reason = str(error)
        if self._tuned:
            message = f"{reason or self._mismatch(shapes)}; the model runs in ONNX Runtime"
            warnings.warn(message, FallbackWarning, stacklevel=2)
        with self._lock:
            self._fallback_runs[shapes] += 1
        results = zip(names, data.outputs, self._fallback_route().run(arrays), strict=True)
        return {name: laid_out(result, data.orders.get(tensor)) for name, tensor, result in results}

    def step_times(self, inputs: Mapping[str, Any]) -> list[float]:
        """Run once at a tuned size, and give each step's microseconds."""
        arrays, times = self._arrays(inputs), list[float]()
        route = self._tuned[tuple(array.shape for array in arrays)]
        assert isinstance(route, LoadedRoute)
        route.run(arrays, times)
        return times

    def _mismatch(self, shapes: Shapes) -> str:
        for name, shape, *tuned in zip(self._data.inputs, shapes, *self._tuned, strict=True):
            if shape not in tuned:
                known = " and ".join(str(list(each)) for each in dict.fromkeys(tuned))
                return f"input {name!r} has shape {list(shape)}, and the plan was tuned for {known}"
        return "the plan was not tuned for these shapes together"

    def _arrays(self, inputs: Mapping[str, Any]) -> list[Any]:
        check_names(inputs, self._data.inputs)
        arrays = []
        for name, declared in self._data.inputs.items():
            if name not in inputs and name not in self._data.optional:
                raise BadInputError(f"input {name!r} is missing; pass an array of type {declared}")
            array = inputs[name] if name in inputs else self._data.constants[name]
            arrays.append(conform(name, declared, adopted(name, array, self._data.target.device.kind)))
        return arrays

    def _fallback_route(self) -> LoadedRoute:
        with self._lock:
            if self._fallback is None:
                target = self._data.target
                if not self._tuned:  # the device may be missing altogether
                    target = target.model_copy(update={"device": target.device.model_copy(update={"kind": "cpu"})})
                self._fallback = LoadedRoute(self._data.fallback, self._data, target)
            return self._fallback


def load_plan(path: str | os.PathLike[str]) -> Plan:
    """Load a plan file. It holds native code, so load only plans that you would trust as programs."""
    return Plan(read_plan(Path(path)))
