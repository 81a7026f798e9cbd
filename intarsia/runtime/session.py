"""Keeps a model's state, such as a key-value cache, between one caller's runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from intarsia.errors import BadInputError, UnsuitedInputError
from intarsia.runtime.guards import Shapes
from intarsia.runtime.manifest import Manifest, StatePair
from intarsia.runtime.resident import ResidentState
from intarsia.runtime.state import StateBuffers, first_shape


class CapacityError(BadInputError):
    """A session's state has reached the end of the range that its plan was tuned for."""


class Session:
    """One conversation or stream. Get one from `Plan.session`. Sessions share nothing but their plan's weights."""

    def __init__(
        self, manifest: Manifest, resident: ResidentState, run: Callable[[Mapping[str, Any]], dict[str, Any]]
    ) -> None:
        self._manifest, self._resident, self._run, self._lock = manifest, resident, run, threading.Lock()
        self._pairs = {pair.input: pair for pair in manifest.state}
        self._state: dict[str, Any] | None = None  # the state that is not in the buffers
        self._stored: tuple[StateBuffers, Shapes] | None = None
        self._lengths: list[tuple[StatePair, int]] = []

    @property
    def length(self) -> int:
        """How far the state has grown. For a decoder, it is the number of tokens that the cache holds."""
        return max((length for _, length in self._lengths), default=0)

    def reset(self) -> None:
        """Start again with an empty state, and free the old one's memory."""
        with self._lock:
            self._forget()

    def _forget(self) -> None:
        self._state, self._stored, self._lengths = None, None, []

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """As `Plan.run`, without the state's inputs and outputs. A run that fails leaves the state as it was."""
        if given := [name for name in inputs if name in self._pairs]:
            raise BadInputError(f"the session keeps {given[0]!r} itself; leave it out, or call plan.run")
        with self._lock:
            for pair, length in self._lengths:
                if length > pair.capacity:
                    raise CapacityError(
                        f"the session is full: {pair.input!r} has {length} entries, and the plan takes at most "
                        f"{pair.capacity}; call reset(), or tune a plan with a wider range"
                    )
            resident, stored = self._resident, self._stored
            state = self._first_state(inputs) if self._state is None else self._state
            shapes = stored[1] if stored else resident.shapes_of(state)
            others = {pair.input: state[pair.input] for pair in resident.others}
            if shapes and (chosen := resident.select({**inputs, **others}, shapes)):
                buffers = stored[0] if stored else resident.store(state, shapes)
                with suppress(UnsuitedInputError):  # the plan then sends it to the fallback
                    results = chosen.program.run(chosen.inputs, None, chosen.sizes, buffers)
                    outputs = dict(zip(resident.outputs, results, strict=True))
                    return self._keep(outputs, resident.others, (buffers, chosen.grown))
            outputs = self._run({**inputs, **state, **(resident.arrays(*stored) if stored else {})})
            return self._keep(outputs, self._manifest.state, None)

    def _keep(
        self, outputs: dict[str, Any], pairs: Sequence[StatePair], stored: tuple[StateBuffers, Shapes] | None
    ) -> dict[str, Any]:
        """Takes the new state out of the outputs."""
        self._state, self._stored = {pair.input: outputs[pair.output] for pair in pairs}, stored
        shapes = [(pair, outputs[pair.output].shape) for pair in pairs]
        shapes += zip(self._resident.leaders, stored[1], strict=True) if stored else ()
        self._lengths = [(pair, shape[pair.axis]) for pair, shape in shapes if pair.axis is not None]
        for pair in pairs:
            outputs.pop(pair.output, None)
        return outputs

    def _first_state(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Empty along an axis that grows, and otherwise zeros. The other inputs give sizes such as the batch's."""
        given = {(name, axis): size for name, array in inputs.items() for axis, size in enumerate(np.shape(array))}
        return {
            pair.input: np.zeros(
                [given.get((name or "", axis), size) for size, name, axis in first_shape(self._manifest, pair)],
                self._manifest.inputs[pair.input].element,
            )
            for pair in self._manifest.state
        }
