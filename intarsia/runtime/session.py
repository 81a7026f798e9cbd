"""Keeps a model's state, such as a key-value cache, between one caller's runs."""

from __future__ import annotations

import math
import mmap
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from intarsia.errors import BadInputError
from intarsia.graph.sizes import lowest
from intarsia.runtime.executor import Room
from intarsia.runtime.manifest import Manifest


class CapacityError(BadInputError):
    """A session's state has reached the end of the range that its plan was tuned for."""


class Session:
    """One conversation or stream. Get one from `Plan.session`. Sessions share nothing but their plan's weights."""

    def __init__(self, manifest: Manifest, run: Callable[[Mapping[str, Any], Room], dict[str, Any]]) -> None:
        self._manifest, self._run, self._lock = manifest, run, threading.Lock()
        self._growing = [(pair, pair.axis) for pair in manifest.state if pair.axis is not None]
        self._state: dict[str, Any] = {}
        self._room: Room = {}

    @property
    def length(self) -> int:
        """How far the state has grown. For a decoder, it is the number of tokens that the cache holds."""
        state = self._state
        return max((state[pair.input].shape[axis] for pair, axis in self._growing if state), default=0)

    def reset(self) -> None:
        """Start again with an empty state, and free the old one's memory."""
        with self._lock:
            self._state, self._room = {}, {}

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """As `Plan.run`, without the state's inputs and outputs. A run that fails leaves the state as it was."""
        pairs = self._manifest.state
        if given := [pair.input for pair in pairs if pair.input in inputs]:
            raise BadInputError(f"the session keeps {given[0]!r} itself; leave it out, or call plan.run")
        with self._lock:
            state = self._state or self._first_state(inputs)
            for pair, axis in self._growing:
                if (length := state[pair.input].shape[axis]) > pair.capacity:
                    raise CapacityError(
                        f"the session is full: {pair.input!r} has {length} entries, and the plan takes at most "
                        f"{pair.capacity}; call reset(), or tune a plan with a wider range"
                    )
            room = self._room or self._reserve(state)
            outputs = self._run({**inputs, **state}, room)
            self._state, self._room = {pair.input: outputs[pair.output] for pair in pairs}, room
        for pair in pairs:
            outputs.pop(pair.output, None)
        return outputs

    def _first_state(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Empty along an axis that grows, and otherwise zeros. The other inputs give sizes such as the batch's."""
        declared = self._manifest.inputs
        sizes = {
            axis: size
            for name in declared.keys() & inputs.keys()
            for axis, size in zip(declared[name].shape or (), np.shape(inputs[name]), strict=False)
            if isinstance(axis, str)
        }
        tuned, state = dict(zip(declared, self._manifest.variants[0].guard.shapes, strict=True)), {}
        for pair in self._manifest.state:
            axes = zip(declared[pair.input].shape or tuned[pair.input], tuned[pair.input], strict=True)
            shape = [0 if n == pair.axis else sizes.get(str(name), lowest(size)) for n, (name, size) in enumerate(axes)]
            state[pair.input] = np.zeros(shape, declared[pair.input].element)
        return state

    def _reserve(self, state: Mapping[str, Any]) -> Room:
        """Addresses for the longest state. Memory is taken only as it fills, so nothing ever has to move."""
        room = {}
        for pair, axis in self._growing:
            array = state[pair.input]
            entry = math.prod(array.shape[:axis] + array.shape[axis + 1 :]) * array.itemsize
            mapping = mmap.mmap(-1, max(entry * pair.longest, 1), flags=mmap.MAP_PRIVATE)
            with suppress(AttributeError, OSError):  # a huge page for each tensor would dwarf a short conversation
                mapping.madvise(mmap.MADV_NOHUGEPAGE)
            room[self._manifest.outputs.index(pair.output)] = np.frombuffer(mapping, np.uint8)
        return room
