"""The part of CuPy that Intarsia uses, over host memory. A test compares it with the installed CuPy.

A stream runs nothing until something waits for it, which is the latest moment that CUDA allows. So work that is
not ordered as it must be gives a wrong value. Time passes only as far as a test's own launches say.
"""

import ctypes
import math
import weakref
from collections import deque
from functools import cached_property
from types import SimpleNamespace

import cupy
import numpy as np

from intarsia.kernels.cuda.nvrtc import compile_cuda
from tests.cuda.emulator import Emulator, Launch

CudaError = cupy.cuda.runtime.CUDARuntimeError
CACHE_BYTES = 1 << 16
MEMORY_BYTES = 1 << 30

_INVALID_VALUE, _OUT_OF_MEMORY, _INVALID_HANDLE, _NOT_WHILE_CAPTURING = 1, 2, 400, 900

state = SimpleNamespace()


def reset():
    state.blocks = weakref.WeakValueDictionary()
    state.streams = weakref.WeakValueDictionary()
    state.events = weakref.WeakValueDictionary()
    state.sources = {}  # of each cubin
    state.device = 0
    state.clock_us = 0.0
    state.fill_us = 0.0  # how long each memset takes
    state.captures = 0
    state.caller = Stream()  # the current stream of device 0


def block_at(pointer, nbytes=0):
    for block in state.blocks.values():
        if block.ptr <= pointer and pointer + nbytes <= block.ptr + block.size:
            return block
    raise AssertionError(f"{nbytes} bytes at {pointer:#x} are not in live device memory")


def strided(pointer, dtype, shape, strides):
    """Device memory as a NumPy array. NumPy refuses one that would reach beyond the allocation."""
    block, dtype = block_at(pointer), np.dtype(dtype)
    return np.ndarray(shape, dtype, block.bytes, pointer - block.ptr, [step * dtype.itemsize for step in strides])


class Memory:
    def __init__(self, size):
        if size > MEMORY_BYTES:
            raise CudaError(_OUT_OF_MEMORY)
        raw = np.full(size + 512, 0xFF, np.uint8)
        self.bytes = raw[-raw.ctypes.data % 256 :][:size]
        self.ptr, self.size = self.bytes.ctypes.data, size
        state.blocks[self.ptr] = self


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset


class DeviceArray:
    flags = SimpleNamespace(c_contiguous=True)

    def __init__(self, shape, dtype=float, memptr=None):
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        self.data = memptr or MemoryPointer(Memory(self.nbytes), 0)


def contents(array):
    """A device array's memory as it is now, with no waiting."""
    return np.ndarray(array.shape, array.dtype, array.data.mem.bytes, array.data.ptr - array.data.mem.ptr)


class Device:
    def __init__(self, device=None):
        self._index = device

    def __enter__(self):
        self._previous, state.device = state.device, self._index

    def __exit__(self, *_):
        state.device = self._previous


class Stream:
    def __init__(self, null=False, ptds=False, non_blocking=False):
        self.ptr, self._device = id(self), state.device
        self._queue, self.captured = deque(), None
        state.streams[self.ptr] = self

    def enqueue(self, work):
        if state.device != self._device:
            raise CudaError(_INVALID_HANDLE)
        (self._queue if self.captured is None else self.captured).append(work)

    def run_until(self, done):
        while self._queue and not done():
            self._queue.popleft()()

    def synchronize(self):
        if self.captured is not None:
            raise CudaError(_NOT_WHILE_CAPTURING)
        self.run_until(lambda: False)

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        self.enqueue(event.synchronize)

    def begin_capture(self, mode=None):
        if self.captured is not None:
            raise CudaError(_NOT_WHILE_CAPTURING)
        self.captured = []

    def end_capture(self):
        graph, self.captured = Graph(self.captured), None
        state.captures += 1
        return graph


class Graph:
    def __init__(self, work):
        self._work = work

    def upload(self, stream=None):
        stream.enqueue(lambda: None)

    def launch(self, stream=None):
        for work in self._work:
            stream.enqueue(work)


class Event:
    def __init__(self):
        self.ptr, self.time = id(self), None
        state.events[self.ptr] = self

    def record(self, stream=None):
        self._stream, self.time = stream, None
        if stream.captured is None:
            stream.enqueue(self.fire)

    def fire(self):
        self.time = state.clock_us

    def synchronize(self):
        self._stream.run_until(lambda: self.time is not None)


def get_elapsed_time(start_event, end_event):
    if None in (start_event.time, end_event.time):
        raise CudaError(_INVALID_HANDLE)
    return (end_event.time - start_event.time) / 1000


def record_event_with_flags(event, stream, flags):
    """The driver's `cuEventRecordWithFlags`. Only an external record in a graph keeps a time."""
    assert state.streams[stream].captured is not None and flags == 1
    state.streams[stream].enqueue(state.events[event].fire)
    return (0,)


class Module:
    def load(self, cubin):
        self._source = state.sources[cubin]

    @cached_property
    def _emulator(self):
        return Emulator([self._source])

    def get_function(self, name):
        assert f" {name}(" in self._source

        def function(grid, block, args, shared_mem=0, stream=None):
            assert all(type(pointer) is np.uint64 for pointer in args)
            stream.enqueue(lambda: self._run(name, *grid, *block, [int(pointer) for pointer in args]))

        return function

    def _run(self, name, grid, block, pointers):
        blocks = list(dict.fromkeys(map(block_at, pointers)))
        arguments = [(blocks.index(block_at(pointer)), pointer - block_at(pointer).ptr) for pointer in pointers]
        launch = Launch(0, name, grid, block, arguments)
        for held, data in zip(blocks, self._emulator.run([b.bytes.tobytes() for b in blocks], [launch]), strict=True):
            held.bytes[:] = np.frombuffer(data, np.uint8)


def _memcpy_async(dst, src, size, kind, stream):
    real = cupy.cuda.runtime
    on_device = {real.memcpyHostToDevice: [dst], real.memcpyDeviceToHost: [src], real.memcpyDeviceToDevice: [dst, src]}
    if len(on_device[kind]) == 1 and state.streams[stream].captured is not None:
        raise CudaError(_INVALID_VALUE)

    def copy():
        for pointer in on_device[kind]:
            block_at(pointer, size)
        ctypes.memmove(dst, src, size)

    state.streams[stream].enqueue(copy)


def _memset_async(ptr, value, size, stream):
    def fill():
        strided(ptr, np.uint8, [size], [1]).fill(value)
        state.clock_us += state.fill_us

    state.streams[stream].enqueue(fill)


def _properties(device):
    return {"name": b"Simulated", "major": 9, "minor": 0, "multiProcessorCount": 132, "l2CacheSize": CACHE_BYTES}


REPLACEMENTS = {
    "ndarray": DeviceArray,
    "empty": lambda shape, dtype: DeviceArray(shape, dtype),
    "asarray": lambda a, order: a,
    "cuda.Memory": Memory,
    "cuda.MemoryPointer": MemoryPointer,
    "cuda.Device": Device,
    "cuda.Stream": Stream,
    "cuda.Graph": Graph,
    "cuda.Event": Event,
    "cuda.Module": Module,
    "cuda.get_current_stream": lambda: state.caller if state.device == 0 else Stream(),
    "cuda.get_elapsed_time": get_elapsed_time,
    "cuda.runtime.getDeviceCount": lambda: 2,
    "cuda.runtime.getDevice": lambda: state.device,
    "cuda.runtime.getDeviceProperties": _properties,
    "cuda.runtime.driverGetVersion": lambda: 13010,
    "cuda.runtime.deviceGetPCIBusId": lambda device: f"0000:0{device}:00.0",
    "cuda.runtime.memcpyAsync": _memcpy_async,
    "cuda.runtime.memsetAsync": _memset_async,
}


def install(patch):
    """Each replacement takes the place of something that the real CuPy has, or `setattr` fails."""

    def compile_and_remember(source, architecture):
        cubin = compile_cuda(source, architecture)
        state.sources[cubin] = source
        return cubin

    reset()
    for path, replacement in REPLACEMENTS.items():
        patch.setattr(f"cupy.{path}", replacement)
    patch.setattr("cuda.bindings.driver.cuEventRecordWithFlags", record_event_with_flags)
    patch.setattr("intarsia.backends.cupy.compile_cuda", compile_and_remember)
