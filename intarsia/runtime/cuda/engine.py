"""Holds memory and runs launches on one GPU.

Launches are made and captured on the engine's own non-blocking stream. Copies and replays go there too, except
while the engine serves arrays of the caller's: then they go to the caller's stream, and the host waits for nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from intarsia.devices.cuda import architecture_of, bus_id, current_device, import_cupy, room_for
from intarsia.devices.nvml import others_computed
from intarsia.graph.types import Array, ValueType
from intarsia.runtime.cuda.faults import PinnedFaultReport
from intarsia.runtime.cuda.graphs import EVENT_RESOLUTION_US, BlockingLaunch, CapturedLaunches, CudaSegment
from intarsia.runtime.cuda.sized import SizedLaunch, SizedSegment
from intarsia.runtime.engine import StreamSlot
from intarsia.runtime.formulas import Sizes

CudaLaunch = Callable[["CudaEngine"], None]
"""Queues work on the engine's stream. It may be captured, so it neither allocates nor waits."""

_SAMPLE_US = 1000
_MAX_WARM_REPEATS = 200
_MAX_COLD_REPEATS = 16  # each pays for a sweep of the cache


class CudaMemory:
    """Not from CuPy's pool, which would hand a freed block out again while another stream still used it."""

    def __init__(self, nbytes: int) -> None:
        self._cupy = import_cupy()
        self.nbytes = nbytes
        self.sources: tuple[Array, ...] = ()  # held, so that no other array gets their identities
        with room_for(f"{nbytes} more bytes"):
            self._block = self._cupy.cuda.Memory(max(nbytes, 1))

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
        self._constants: WeakValueDictionary[tuple[object, ...], CudaMemory] = WeakValueDictionary()
        self._queue = self.stream  # of copies and replays
        self._handover = self._cupy.cuda.Event(disable_timing=True)

    def current(self) -> Any:
        """A context in which this thread uses the engine's device."""
        return self._cupy.cuda.Device(self.index)

    @contextmanager
    def callers_stream(self) -> Iterator[None]:
        if self._queue is not self.stream:
            yield
            return
        with self.current():
            # The arena's last user may have had another stream, and so may its next.
            self._queue = self._cupy.cuda.get_current_stream()
            try:
                self._queue.wait_event(self.stream.record(self._handover))
                yield
            finally:
                caller, self._queue = self._queue, self.stream
                self.stream.wait_event(caller.record(self._handover))

    def follow_caller(self) -> None:
        """Keep to the caller's current stream from now on. While that stays the same, no event is needed."""
        with self.current():
            if (stream := self._cupy.cuda.get_current_stream()) is not self._queue:
                stream.wait_event(self._queue.record(self._handover))
                self._queue = stream

    def wait(self) -> None:
        self._queue.synchronize()

    def disturbed(self, since: float) -> bool:
        return others_computed(bus_id(self.index), since)

    def allocate(self, nbytes: int) -> CudaMemory:
        with self.current():
            memory = CudaMemory(nbytes)
            self._runtime.memsetAsync(memory.pointer, 0, nbytes, self.stream.ptr)
            self.stream.synchronize()  # other engines may use it at once
        return memory

    def upload(self, array: Array) -> CudaMemory:
        return self.prepared([array], "", lambda: array)

    def prepared(self, constants: Sequence[Array], recipe: str, prepare: Callable[[], Array]) -> CudaMemory:
        """What `prepare` makes of the constants. Steps that name the same arrays and recipe share one copy."""
        key = (recipe, *map(id, constants))
        if (memory := self._constants.get(key)) is None:
            array = prepare()
            with self.current():
                memory = CudaMemory(array.nbytes)
            self._send(memory.pointer, array)
            memory.sources = tuple(constants)
            self._constants[key] = memory
        return memory

    def write(self, view: Any, array: Any) -> None:
        assert (array.shape, array.dtype) == (view.shape, view.dtype), "the copy is of raw bytes"
        if not self.owns(array):
            return self._send(_address(view), array)
        with self.callers_stream():
            dense = self._cupy.asarray(array, order="C")
            self._copy(_address(view), _address(dense), view.nbytes, self._runtime.memcpyDeviceToDevice)

    def post(self, memory: CudaMemory, numbers: Sequence[int]) -> None:
        """Queue a write of int64. CUDA takes a copy of pageable memory before it returns, so nothing need wait."""
        array = np.array(numbers, np.int64)
        with self.current():
            self._copy(memory.pointer, array.ctypes.data, array.nbytes, self._runtime.memcpyHostToDevice)

    def read(self, view: Any) -> Array:
        result = np.empty(view.shape, view.dtype)
        with self.current():
            dense = self._cupy.asarray(view, order="C")
            self._copy(result.ctypes.data, _address(dense), view.nbytes, self._runtime.memcpyDeviceToHost)
            self.wait()
        return result

    def owns(self, array: Any) -> bool:
        return isinstance(array, self._cupy.ndarray)

    def clone(self, view: Any, on_device: bool) -> Any:
        if not on_device:
            return self.read(view)
        with self.callers_stream():
            result = self._cupy.empty(view.shape, view.dtype)
            self.write(result, view)
        return result

    def segment(self, steps: Sequence[Sequence[CudaLaunch]]) -> CudaSegment | SizedSegment:
        return self.branches(steps, [StreamSlot(0)] * len(steps))

    def branches(
        self, steps: Sequence[Sequence[CudaLaunch]], slots: Sequence[StreamSlot], closing: Sequence[CudaLaunch] = ()
    ) -> CudaSegment | SizedSegment:
        if any(isinstance(launch, BlockingLaunch) for step in steps for launch in step):
            slots = [StreamSlot(0)] * len(steps)  # lanes cannot reach from one graph into the next
        with self.current():
            sides = [CudaEngine() for _ in range(max((slot.lane for slot in slots), default=0))]
        sized = any(isinstance(launch, SizedLaunch) for step in steps for launch in step)
        return (SizedSegment if sized else CudaSegment)([self, *sides], steps, slots, closing)

    def fault_report(self, status: Any) -> PinnedFaultReport:
        return PinnedFaultReport(self, status)

    def execute(self, launches: Sequence[CudaLaunch]) -> None:
        """Run the launches one by one, and wait for them."""
        with self.current(), room_for("a kernel"):
            for launch in launches:
                launch(self)
            self.stream.synchronize()

    def capture(self, launches: Sequence[CudaLaunch]) -> CapturedLaunches:
        with self.current(), room_for("a CUDA graph"):
            return CapturedLaunches(self, launches)

    def replay(self, recording: CapturedLaunches) -> None:
        with self.current():
            recording.launch(self._queue)

    def stopwatch(
        self, launches: Sequence[CudaLaunch], inputs: Sequence[Any], model_bytes: int, sizes: Sizes = ()
    ) -> Callable[[], float]:
        """Events are too coarse for one small kernel, so a sample is a graph of repeats that lasts about 1 ms."""
        if not launches:
            return lambda: 0.0
        self.execute(launches)
        once = max(self._time(self.capture(launches)), EVENT_RESOLUTION_US)
        cooling = self._cooling(inputs, model_bytes)
        repeats = max(1, min(round(_SAMPLE_US / once), _MAX_COLD_REPEATS if cooling else _MAX_WARM_REPEATS))
        work = self.capture([*cooling, *launches] * repeats)
        overhead = self.capture(cooling * repeats) if cooling else None

        def sample(_keep_alive: object) -> float:
            elapsed = self._time(work) - (0 if overhead is None else self._time(overhead))
            return max(elapsed, EVENT_RESOLUTION_US) / repeats

        return partial(sample, inputs)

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

    def _time(self, graph: CapturedLaunches) -> float:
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

    def _send(self, target: int, array: Array) -> None:
        dense = np.ascontiguousarray(array)
        with self.current():
            self._copy(target, dense.ctypes.data, dense.nbytes, self._runtime.memcpyHostToDevice)
            self.wait()  # a copy from pinned memory would still be reading it

    def _copy(self, target: int, source: int, nbytes: int, direction: int) -> None:
        if nbytes:
            self._runtime.memcpyAsync(target, source, nbytes, direction, self._queue.ptr)


def _address(array: Any) -> int:
    assert array.flags.c_contiguous, "the copy is of raw bytes"
    return int(array.data.ptr)
