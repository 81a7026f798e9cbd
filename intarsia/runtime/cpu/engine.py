"""Memory and threads for generated C."""

from __future__ import annotations

import ctypes
import itertools
import mmap
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from intarsia.graph.mapped import as_bytes
from intarsia.graph.types import Array, ValueType
from intarsia.runtime.cpu.native import Library, load_library
from intarsia.runtime.engine import aligned
from intarsia.runtime.forks import ProcessLocal
from intarsia.runtime.formulas import Sizes, size_function

_HUGE_PAGE = 1 << 21
_SLAB_BYTES = 1 << 24
_EVICTION_BYTES_PER_THREAD = 1 << 22  # several times any core's private cache


@dataclass(frozen=True)
class CpuLaunch:
    function: int  # its address
    arguments: Sequence[int]
    tasks: int | str  # or a formula in the run-time sizes


@dataclass(frozen=True)
class CpuMemory:
    content: Array

    @property
    def pointer(self) -> int:
        return self.content.ctypes.data

    def view(self, offset: int, value_type: ValueType) -> Array:
        return np.ndarray(value_type.dims, value_type.element, self.content, offset)


class _Team:
    """The helper threads of `team.c`. Any number of callers may `run` at once."""

    def __init__(self, library: Library, threads: int) -> None:
        self.library = library
        functions = library.functions
        functions.ix_team_open.restype = ctypes.c_void_p
        functions.ix_run.restype = None
        handle = ctypes.c_void_p(functions.ix_team_open(threads))
        if not handle:
            raise MemoryError
        weakref.finalize(self, _close_team, library, handle).atexit = False
        self.run: Callable[..., None] = partial(functions.ix_run, handle)
        if not hasattr(functions, "ix_team_is_shared"):  # a plan of format 1 brings a team for one caller at a time
            self.run = partial(_run_alone, threading.Lock(), self.run)


def _close_team(library: Library, handle: ctypes.c_void_p) -> None:
    library.functions.ix_team_close(handle)


def _run_alone(lock: threading.Lock, run: Callable[..., None], *arguments: object) -> None:
    with lock:
        run(*arguments)


class CpuSegment:
    def __init__(self, team: ProcessLocal[_Team], steps: Sequence[Sequence[CpuLaunch]]) -> None:
        launches = [launch for step in steps for launch in step]
        self._team = team
        self._ends = np.cumsum([0, *map(len, steps)])
        self._arguments = np.array([word for launch in launches for word in launch.arguments], np.uintp)
        sizes = (len(launch.arguments) * self._arguments.itemsize for launch in launches)
        rows = zip(launches, itertools.accumulate(sizes, initial=self._arguments.ctypes.data), strict=False)
        self._table = np.array([(item.function, address, 0) for item, address in rows], np.uintp).reshape(-1, 3)
        counts = {tasks: number for number, tasks in enumerate(dict.fromkeys(item.tasks for item in launches))}
        self._count_tasks = size_function(counts)
        self._which_count = np.array([counts[item.tasks] for item in launches], np.intp)
        if not any(isinstance(tasks, str) for tasks in counts):
            self.resize(())
        self._address, self._count = ctypes.c_void_p(self._table.ctypes.data), ctypes.c_long(len(launches))

    def resize(self, sizes: Sizes) -> None:
        self._table[:, 2] = np.array(self._count_tasks(sizes), np.uintp)[self._which_count]

    def run(self) -> None:
        self._team.get().run(self._address, self._count, None)

    def redirector(self, bound: Sequence[int]) -> Callable[[Array], None]:
        """A function that gives the launches other addresses where they were bound to these, which ascend."""
        known = np.array(bound, np.uintp)
        nearest = np.searchsorted(known, self._arguments).clip(max=len(known) - 1)
        slots = np.flatnonzero(known[nearest] == self._arguments)
        words, which = self._arguments, nearest[slots]
        return lambda addresses: words.put(slots, addresses.take(which))

    def profile(self) -> list[float]:
        clock = np.empty(len(self._table) + 1, np.int64)
        self._team.get().run(self._address, self._count, ctypes.c_void_p(clock.ctypes.data))
        return [float(nanoseconds) / 1000 for nanoseconds in np.diff(clock[self._ends])]


class CpuEngine:
    """Concurrent runs share one engine, and so one team of threads.

    `team_library` is called when native code is first loaded, so a plan of runtimes alone needs no compiler.
    """

    def __init__(self, threads: int, team_library: Callable[[], bytes]) -> None:
        self._threads = threads
        self._team = ProcessLocal(lambda: _Team(load_library(team_library()), threads))
        self._slab: Array = np.empty(0, np.uint8)
        self._slab_lock = ProcessLocal(threading.Lock)

    def allocate(self, nbytes: int) -> CpuMemory:
        """Small blocks share a slab, so that they too lie on huge pages."""
        size = aligned(max(nbytes, 1))
        if size > _SLAB_BYTES // 2:
            return CpuMemory(_huge_pages(size))
        with self._slab_lock.get():
            if size > self._slab.size:
                self._slab = _huge_pages(_SLAB_BYTES)
            block, self._slab = self._slab[:size], self._slab[size:]
        return CpuMemory(block)

    def allocate_apart(self, nbytes: int) -> CpuMemory:
        """For a block that may be outgrown. It shares no slab, so its memory is returned with it."""
        return CpuMemory(_huge_pages(aligned(max(nbytes, 1))))

    def upload(self, array: Array) -> CpuMemory:
        return CpuMemory(as_bytes(array if array.flags.aligned else array.copy()))

    def write(self, view: Array, array: Array) -> None:
        view[...] = array

    def read(self, view: Array) -> Array:
        return view

    def owns(self, array: Any) -> bool:
        return False

    def clone(self, view: Array, on_device: bool) -> Array:
        return view.copy()

    def segment(self, steps: Sequence[Sequence[CpuLaunch]]) -> CpuSegment:
        self._team.get()  # so that a library that does not load here says so now
        return CpuSegment(self._team, steps)

    def stopwatch(
        self, launches: Sequence[CpuLaunch], inputs: Sequence[Array], model_bytes: int, sizes: Sizes = ()
    ) -> Callable[[], float]:
        def touch(array: Array) -> CpuLaunch:
            address = self._team.get().library.address("ix_touch")
            return CpuLaunch(address, (array.ctypes.data, array.nbytes // self._threads), self._threads)

        segment = self.segment([[touch(self._other_data[:model_bytes]), *map(touch, inputs)], launches])
        segment.resize(sizes)
        return lambda: segment.profile()[1]

    @cached_property
    def _other_data(self) -> Array:
        return np.ones(_EVICTION_BYTES_PER_THREAD * self._threads, np.uint8)


def _huge_pages(nbytes: int) -> Array:
    mapping = mmap.mmap(-1, nbytes + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only Linux has the hint, and its kernel may be built without it
        mapping.madvise(mmap.MADV_HUGEPAGE)
    content = np.frombuffer(mapping, np.uint8)
    return content[-content.ctypes.data % _HUGE_PAGE :][:nbytes]
