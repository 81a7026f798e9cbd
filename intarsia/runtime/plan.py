"""Runs a saved plan, with no service, database or compiler."""

from __future__ import annotations

import os
import threading
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from intarsia.devices.cpu import usable_cores
from intarsia.errors import BadInputError, UnavailableError, UnsuitedInputError, UnsupportedError
from intarsia.graph.types import Array, ValueType
from intarsia.layout.order import Order, laid_out
from intarsia.runtime.arrays import checked_inputs, checked_outputs, deliver
from intarsia.runtime.dlpack import adopted
from intarsia.runtime.file import PlanSource, plan_bytes, read_plan, write_plan
from intarsia.runtime.forks import ProcessLocal
from intarsia.runtime.formulas import Sizes
from intarsia.runtime.guards import Shapes, SizeMatcher
from intarsia.runtime.loading import LoadedProgram, ProgramLoader
from intarsia.runtime.manifest import Manifest, Variant
from intarsia.runtime.program import DeviceProgram

if TYPE_CHECKING:
    from intarsia.runtime.cuda.binding import BoundPlan
    from intarsia.runtime.cuda.session import DeviceState
    from intarsia.runtime.resident import ResidentState
    from intarsia.runtime.session import Session
    from intarsia.runtime.sharded.loading import LoadedShardedProgram

    _Selection = tuple[LoadedProgram | LoadedShardedProgram, Sizes]

_signature = attrgetter("__class__", "dtype", "shape")  # all that the checks of an input depend on
_MOST_SIGNATURES = 1 << 14  # counting each input


class FallbackWarning(UserWarning):
    """A plan ran the model in ONNX Runtime, and not as it was tuned."""


class Plan:
    """A tuned model. Get one from `load_plan`."""

    def __init__(self, manifest: Manifest, threads: int | None = None, fall_back: bool = True) -> None:
        """Without `fall_back`, whatever would send a run to the fallback is raised."""
        self._manifest, self._asked_threads, self._fall_back = manifest, threads, fall_back
        target = manifest.target
        self._target = replace(target, threads=threads or min(target.threads, usable_cores()))
        self._defaults = {name: manifest.constants[name] for name in manifest.optional}
        self._result_names = manifest.result_names
        self._resident: ResidentState | None = None
        self._fallback: LoadedProgram | None = None
        self._fallback_runs = Counter[Shapes]()
        self._lock = ProcessLocal(threading.Lock)
        self._warned_of_sizes = False
        self._by_signature: dict[object, _Selection] = {}  # of inputs that passed the checks
        self._variants: list[tuple[SizeMatcher, LoadedProgram | LoadedShardedProgram]] = []
        try:
            self._loader = ProgramLoader(self._target, manifest.team_library)
            self._variants = [(SizeMatcher(variant.guard), self._load(variant)) for variant in manifest.variants]
        except (UnavailableError, UnsupportedError) as error:
            if not fall_back:
                raise
            host = replace(target.device, kind="cpu")  # the device may be missing altogether
            self._loader = ProgramLoader(replace(self._target, device=host), b"")
            message = f"the plan was tuned on {target.device.model} and does not suit this machine: {error}"
            warnings.warn(f"{message}. It will run in ONNX Runtime; tune it again here", FallbackWarning, stacklevel=3)

    def _load(self, variant: Variant) -> LoadedProgram | LoadedShardedProgram:
        constants = self._manifest.constants | variant.constants
        if isinstance(variant.program, DeviceProgram):
            return self._loader.load(variant.program, constants)
        from intarsia.runtime.sharded.loading import LoadedShardedProgram

        return LoadedShardedProgram(replace(self._manifest, target=self._target, constants=constants), variant.program)

    @property
    def threads(self) -> int:
        """How many threads work on one run, the caller's included."""
        return self._target.threads

    @property
    def inputs(self) -> dict[str, ValueType]:
        """Each input's `dtype` and `shape`, as the model declares them. An open axis is a name, or None."""
        return dict(self._manifest.inputs)

    @property
    def outputs(self) -> dict[str, ValueType]:
        """Each output's `dtype` and `shape`, as the model declares them."""
        return self._manifest.output_types

    @property
    def manifest(self) -> Manifest:
        return self._manifest

    @property
    def ranges(self) -> dict[str, tuple[int, int]]:
        """The least and the greatest size of each dimension that was tuned for a range."""
        return dict(self._manifest.ranges)

    def session(self) -> Session:
        """For one caller's runs, between which it keeps the state that the plan was tuned with."""
        if not self._manifest.state:
            raise BadInputError("the plan keeps no state; tune it with --state 'INPUT=OUTPUT', or call plan.run")
        if self._loader.on_accelerator:
            from intarsia.runtime.cuda.session import CudaSession

            return CudaSession(self._manifest, self._run, self._loader.engine())
        from intarsia.runtime.resident import ResidentState
        from intarsia.runtime.session import Session

        if self._resident is None:
            self._resident = ResidentState(self._manifest, [program for _, program in self._variants])
        return Session(self._manifest, self._resident, self._run)

    @property
    def orders(self) -> dict[str, Order]:
        """For each input and output that was given a layout mode, its axes from the slowest to the fastest."""
        return dict(self._manifest.orders)

    @property
    def fallback_runs(self) -> dict[Shapes, int]:
        """How often the model has run in ONNX Runtime, by the shapes of its inputs."""
        with self._lock.get():
            return dict(self._fallback_runs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan to a file. One that is already there is replaced in a single step."""
        try:
            write_plan(self._manifest, Path(path))
        except OSError as error:
            raise BadInputError(f"cannot write {path}: {error.strerror}; check the path") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(load_plan, threads=self._asked_threads), (plan_bytes(self._manifest),)

    def run(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The model's outputs by name, as arrays that the caller owns. Safe to call from several threads at once.

        `outputs` may give arrays for some of them, which are then written and returned.
        """
        if not outputs:
            return self._run(inputs)
        into = checked_outputs(self._result_names, outputs)
        deliver(results := self._run(inputs, into), into)
        return {**results, **outputs}

    def _run(
        self, inputs: Mapping[str, Any], into: Mapping[str, Array] | None = None, state: DeviceState | None = None
    ) -> dict[str, Any]:
        if self._defaults:
            inputs = {**self._defaults, **inputs}
        try:
            arrays = [inputs[name] for name in self._manifest.inputs]
            selected = self._by_signature.get(tuple(map(_signature, arrays))) if len(inputs) == len(arrays) else None
        except (KeyError, AttributeError, TypeError):
            selected = None
        if selected is None:
            arrays = self._checked(inputs)
            selected = self._select(arrays)
        reason = None
        if selected is not None:
            program, sizes = selected
            try:
                if (sizes or into or state) and isinstance(program, LoadedProgram):
                    results = program.run(arrays, None, sizes, state, self._apart(into, arrays) if into else None)
                else:
                    results = program.run(arrays)
                return dict(zip(self._result_names, results))  # noqa: B905 (a keyword doubles its time)
            except UnsuitedInputError as error:
                if not self._fall_back:
                    raise
                reason = str(error)
        return self._run_fallback(arrays, reason)

    def _apart(self, into: Mapping[str, Array], inputs: list[Any]) -> dict[int, Array]:
        """By position, the arrays that kernels may write while they still read the inputs."""
        hosts = [array for array in inputs if isinstance(array, np.ndarray)]
        return {
            self._result_names.index(name): array
            for name, array in into.items()
            if not any(np.may_share_memory(array, other) for other in hosts)
        }

    def bind(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any] | None = None) -> BoundPlan:
        """Tie a GPU plan to device arrays, which its runs then read and write in place. Missing outputs are made."""
        if not self._loader.on_accelerator:
            raise BadInputError("only a plan that runs on a GPU can be bound to arrays; use plan.run")
        engine = self._loader.engine()
        defaults = {name: engine.clone(value, True) for name, value in self._defaults.items() if name not in inputs}
        given = {name: adopted(name, array, "cuda") for name, array in {**defaults, **inputs}.items()}
        arrays = self._checked(given)
        program, sizes = self._select(arrays) or (None, ())
        if program is None:
            raise BadInputError(f"{self._mismatch(tuple(array.shape for array in arrays))}, so it cannot be bound")
        if not isinstance(program, LoadedProgram):
            raise BadInputError("a sharded plan cannot be bound to arrays; use plan.run")
        return program.bind(
            {name: given[name] for name in self._manifest.inputs}, self._result_names, outputs or {}, sizes
        )

    def synchronize(self) -> None:
        """Wait for the runs that were queued on device arrays. Raises `BadInputError` if one had a bad input."""
        for _, program in self._variants:
            if isinstance(program, LoadedProgram):
                program.synchronize()

    def step_times(self, inputs: Mapping[str, Any]) -> list[float]:
        """Run once at a tuned size, and give each step's microseconds."""
        arrays, times = self._checked({**self._defaults, **inputs}), list[float]()
        program, sizes = self._select(arrays) or (None, ())
        assert isinstance(program, LoadedProgram)
        program.run(arrays, times, sizes)
        return times

    def _checked(self, inputs: Mapping[str, Any]) -> list[Any]:
        return checked_inputs(self._manifest.inputs, inputs, self._target.device.kind)

    def _select(self, arrays: list[Any]) -> _Selection | None:
        """The variant for these checked inputs. Later inputs with their signature go to it with no checks."""
        shapes = tuple(array.shape for array in arrays)
        for matcher, program in self._variants:
            if (sizes := matcher.match(shapes)) is not None:
                if len(self._by_signature) * len(arrays) >= _MOST_SIGNATURES:
                    self._by_signature.clear()
                self._by_signature[tuple(map(_signature, arrays))] = program, sizes
                return program, sizes
        return None

    def _run_fallback(self, arrays: list[Any], reason: str | None) -> dict[str, Any]:
        manifest, shapes = self._manifest, tuple(array.shape for array in arrays)
        if self._variants and (reason or not self._warned_of_sizes):
            if not (reason or self._fall_back):
                raise BadInputError(self._mismatch(shapes))
            message = f"{reason or self._mismatch(shapes)}; the model runs in ONNX Runtime"
            warnings.warn(message, FallbackWarning, stacklevel=4)
            self._warned_of_sizes |= not reason
        with self._lock.get():
            self._fallback_runs[shapes] += 1
            if self._fallback is None:
                self._fallback = self._loader.load(manifest.fallback, manifest.constants)
        results = zip(self._result_names, manifest.outputs, self._fallback.run(arrays), strict=True)
        return {name: laid_out(result, manifest.orders.get(tensor)) for name, tensor, result in results}

    def _mismatch(self, shapes: Shapes) -> str:
        if ranges := self._manifest.ranges:
            given = ", ".join(
                f"{name!r} {list(shape)}" for name, shape in islice(zip(self.inputs, shapes, strict=True), 4)
            )
            tuned = ", ".join(f"{name}={low}..{high}" for name, (low, high) in ranges.items())
            return f"inputs of shapes {given} do not fit the sizes that the plan was tuned for, with {tuned}"
        guards = (variant.guard.shapes for variant in self._manifest.variants)
        for name, shape, *listed in zip(self._manifest.inputs, shapes, *guards, strict=True):
            if shape not in listed:
                known = " and ".join(str(list(each)) for each in dict.fromkeys(listed))
                return f"input {name!r} has shape {list(shape)}, and the plan was tuned for {known}"
        return "the plan was not tuned for these shapes together"


def load_plan(source: PlanSource, *, threads: int | None = None) -> Plan:
    """Load a plan from a path or from bytes. It holds native code, so load only plans that you would trust as programs.

    By default it uses the threads that it was tuned for, or the cores that this process may use if those are fewer.
    """
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise BadInputError(f"threads must be a whole number of at least 1, not {threads!r}")
    return Plan(read_plan(source), threads)
