"""Holds memory and runs launches on one GPU.

All of an engine's work goes to its own non-blocking stream, which nothing orders against the caller's. So every
copy that touches a caller's array first waits for the caller's current stream, and is waited for in turn.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from intarsia.devices.cuda import architecture_of, current_device, import_cupy
from intarsia.errors import IntarsiaError
from intarsia.graph.ir import Array, ValueType

CudaLaunch = Callable[["CudaEngine"], None]
"""Queues work on the engine's stream. It may be captured, so it neither allocates nor waits."""

_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_SAMPLE_US = 1000
_EVENT_RESOLUTION_US = 0.5
_MAX_WARM_REPEATS = 200
_MAX_COLD_REPEATS = 16  # each pays for a sweep of the cache


class CudaMemory:
    """Not from CuPy's pool, which would hand a freed block out again while another stream still used it."""

    def __init__(self, nbytes: int) -> None:
        self._cupy = import_cupy()
        self.nbytes = nbytes
        try:
            self._block = self._cupy.cuda.Memory(max(nbytes, 1))
        except self._cupy.cuda.runtime.CUDARuntimeError as error:
            if error.status == _OUT_OF_MEMORY:
                raise MemoryError(f"the GPU has no room for {nbytes} more bytes") from error
            raise

    @property
    def pointer(self) -> int:
        return int(self._block.ptr)

    def view(self, offset: int, value_type: ValueType) -> Any:
        assert 0 <= offset <= self.nbytes - value_type.nbytes, "the view lies outside the memory"
        start = self._cupy.cuda.MemoryPointer(self._block, offset)
        return self._cupy.ndarray(value_type.dims, value_type.element, start)


class CudaEngine:
    """On the device that is current when it is made. It keeps to that one, whichever thread uses it later."""

    def __init__(self) -> None:
        self.index = current_device()
        self._cupy = import_cupy()
        self._runtime = self._cupy.cuda.runtime
        properties = self._runtime.getDeviceProperties(self.index)
        self.architecture = architecture_of(properties)
        self._cache_bytes: int = properties["l2CacheSize"]
        self._sweep: CudaMemory | None = None
        self.stream = self._cupy.cuda.Stream(non_blocking=True)

    def current(self) -> Any:
        """A context in which this thread uses the engine's device."""
        return self._cupy.cuda.Device(self.index)

    def allocate(self, nbytes: int) -> CudaMemory:
        with self.current():
            memory = CudaMemory(nbytes)
            self._runtime.memsetAsync(memory.pointer, 0, nbytes, self.stream.ptr)
            self.stream.synchronize()  # other engines may use it at once
        return memory

    def upload(self, array: Array) -> CudaMemory:
        dense = np.ascontiguousarray(array)
        with self.current():
            memory = CudaMemory(dense.nbytes)
            self._copy(memory.pointer, dense.ctypes.data, dense.nbytes, self._runtime.memcpyHostToDevice)
            self.stream.synchronize()
        return memory

    def write(self, view: Any, array: Any) -> None:
        assert (array.shape, array.dtype) == (view.shape, view.dtype), "the copy is of raw bytes"
        with self.current():
            if self.owns(array):
                dense = self._borrow(array)
                self._copy(_address(view), _address(dense), view.nbytes, self._runtime.memcpyDeviceToDevice)
                # The caller may overwrite the array next, or its pool may reuse it.
                self._cupy.cuda.get_current_stream().wait_event(self.stream.record())
            else:
                dense = np.ascontiguousarray(array)
                self._copy(_address(view), dense.ctypes.data, view.nbytes, self._runtime.memcpyHostToDevice)
                self.stream.synchronize()  # a copy from pinned memory would still be reading it

    def read(self, view: Any) -> Array:
        """It also takes a caller's array, which a step on the host may need."""
        result = np.empty(view.shape, view.dtype)
        with self.current():
            dense = self._borrow(view)
            self._copy(result.ctypes.data, _address(dense), view.nbytes, self._runtime.memcpyDeviceToHost)
            self.stream.synchronize()
        return result

    def owns(self, array: Any) -> bool:
        return isinstance(array, self._cupy.ndarray)

    def clone(self, view: Any, on_device: bool) -> Any:
        if not on_device:
            return self.read(view)
        with self.current():
            # The pool may give a block that work queued on the caller's stream still uses.
            result = self._borrow(self._cupy.empty(view.shape, view.dtype))
            self._copy(_address(result), _address(view), view.nbytes, self._runtime.memcpyDeviceToDevice)
            self.stream.synchronize()
        return result

    def segment(self, steps: Sequence[Sequence[CudaLaunch]]) -> CudaSegment:
        return CudaSegment(self, steps)

    def execute(self, launches: Sequence[CudaLaunch]) -> None:
        """Run the launches one by one, and wait for them."""
        with self.current():
            for launch in launches:
                launch(self)
            self.stream.synchronize()

    def capture(self, launches: Sequence[CudaLaunch]) -> Any:
        """Record the launches as a CUDA graph without running them. Their memory and code must outlive it."""
        with self.current():
            self.stream.begin_capture()
            try:
                for launch in launches:
                    launch(self)
            except BaseException:
                with suppress(self._runtime.CUDARuntimeError):
                    self.stream.end_capture()  # or the stream would stay unusable
                raise
            graph = self.stream.end_capture()
            graph.upload(self.stream)
        return graph

    def stopwatch(self, launches: Sequence[CudaLaunch], inputs: Sequence[Any], model_bytes: int) -> Callable[[], float]:
        """Events are too coarse for one small kernel, so a sample is a graph of repeats that lasts about 1 ms."""
        if not launches:
            return lambda: 0.0
        self.execute(launches)
        once = max(self._time(self.capture(launches)), _EVENT_RESOLUTION_US)
        cooling = self._cooling(inputs, model_bytes)
        repeats = max(1, min(round(_SAMPLE_US / once), _MAX_COLD_REPEATS if cooling else _MAX_WARM_REPEATS))
        work = self.capture([*cooling, *launches] * repeats)
        overhead = self.capture(cooling * repeats) if cooling else None

        def sample(_keep_alive: object) -> float:
            elapsed = self._time(work) - (0 if overhead is None else self._time(overhead))
            return max(elapsed, _EVENT_RESOLUTION_US) / repeats

        return partial(sample, (launches, inputs))

    def _cooling(self, inputs: Sequence[Any], model_bytes: int) -> list[CudaLaunch]:
        """Work that pushes weights out of the L2 cache, as the rest of the model would, and reads the inputs back."""
        if model_bytes <= self._cache_bytes // 2:
            return []
        if self._sweep is None:
            self._sweep = self.allocate(2 * self._cache_bytes)
        sweep, nbytes = self._sweep.pointer, min(model_bytes, self._sweep.nbytes)

        def cool(_: CudaEngine) -> None:
            self._runtime.memsetAsync(sweep, 0, nbytes, self.stream.ptr)
            for view in inputs:
                self._copy(sweep, _address(view), min(view.nbytes, nbytes), self._runtime.memcpyDeviceToDevice)

        return [cool]

    def _time(self, graph: Any) -> float:
        cuda = self._cupy.cuda
        with self.current():
            start, stop = cuda.Event(), cuda.Event()
            # The first replay keeps the device busy while the second is queued, which hides the host's delay.
            graph.launch(self.stream)
            start.record(self.stream)
            graph.launch(self.stream)
            stop.record(self.stream)
            stop.synchronize()
            return float(cuda.get_elapsed_time(start, stop)) * 1000

    def _borrow(self, array: Any) -> Any:
        """The array in row-major order, for use after all that the caller's stream has been given so far."""
        dense = self._cupy.asarray(array, order="C")
        self.stream.wait_event(self._cupy.cuda.get_current_stream().record())
        return dense

    def _copy(self, target: int, source: int, nbytes: int, direction: int) -> None:
        if nbytes:
            self._runtime.memcpyAsync(target, source, nbytes, direction, self.stream.ptr)


class CudaSegment:
    """Its first run is direct, which lets the libraries finish their lazy set-up. Later runs replay one graph."""

    def __init__(self, engine: CudaEngine, steps: Sequence[Sequence[CudaLaunch]]) -> None:
        self._engine = engine
        self._steps = [list(step) for step in steps]
        self._launches = [launch for step in self._steps for launch in step]
        self._graph: Any = None
        self._marked: tuple[Any, list[Any]] | None = None  # a graph with an event round each step, and the events

    def run(self) -> None:
        engine = self._engine
        if self._graph is not None:
            with engine.current():
                self._graph.launch(engine.stream)
        elif self._launches:
            engine.execute(self._launches)
            self._graph = engine.capture(self._launches)

    def profile(self) -> list[float]:
        """The events are nodes of a graph. Between direct launches they would time Python instead."""
        engine, cuda = self._engine, import_cupy().cuda
        with engine.current():
            if self._marked is None:
                events = [cuda.Event() for _ in range(len(self._steps) + 1)]
                launches: list[CudaLaunch] = [partial(_mark, events[0])]
                for step, event in zip(self._steps, events[1:], strict=True):
                    launches += [*step, partial(_mark, event)]
                self._marked = engine.capture(launches), events
            graph, events = self._marked
            graph.launch(engine.stream)
            engine.stream.synchronize()
            return [cuda.get_elapsed_time(*pair) * 1000 for pair in itertools.pairwise(events)]


def _mark(event: Any, engine: CudaEngine) -> None:
    # During capture, CuPy's own `record` makes only a dependency, which has no time.
    from cuda.bindings import driver

    external = int(driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL)
    (status,) = driver.cuEventRecordWithFlags(event.ptr, engine.stream.ptr, external)
    if status:
        raise IntarsiaError(f"recording an event in a CUDA graph failed with {status.name}")


def _address(array: Any) -> int:
    assert array.flags.c_contiguous, "the copy is of raw bytes"
    return int(array.data.ptr)
