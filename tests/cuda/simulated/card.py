"""The part of CuPy that Intarsia uses, over host memory. A test compares it with the installed CuPy.

A stream runs nothing until something waits for it, which is the latest moment that CUDA allows. So work that is
not ordered as it must be gives a wrong value. A graph likewise runs each node as late as its edges allow.
Time passes only as far as a test's own launches say.
"""

import ctypes
import math
import weakref
from collections import deque
from functools import cache, cached_property
from types import SimpleNamespace

import cupy
import numpy as np

from intarsia.kernels.cuda.nvrtc import compile_cuda
from tests.cuda.emulator import Emulator, Launch

CudaError = cupy.cuda.runtime.CUDARuntimeError
CACHE_BYTES = 1 << 16
MEMORY_BYTES = 1 << 30

_INVALID_VALUE, _OUT_OF_MEMORY, _INVALID_HANDLE, _NOT_WHILE_CAPTURING = 1, 2, 400, 900
_ILLEGAL_ADDRESS, _UNJOINED, _CAPTURE_ISOLATION = 700, 904, 905

state = SimpleNamespace()


def reset():
    state.blocks = weakref.WeakValueDictionary()
    state.streams = weakref.WeakValueDictionary()
    state.events = weakref.WeakValueDictionary()
    state.functions = weakref.WeakValueDictionary()
    state.early_launches = 0
    state.pool = []  # which never gives memory back
    state.sources = {}  # of each cubin
    state.device = 0
    state.clock_us = 0.0
    state.fill_us = 0.0  # how long each memset takes
    state.mark_us = 0.0  # how long each event in a graph takes
    state.captures = 0
    state.waits = 0  # of the host, for a stream
    state.spoilt = False  # by an illegal access, for as long as the process lives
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


def scribble(pointer, nbytes):
    """What a library may do to its workspace."""
    strided(pointer, np.uint8, [nbytes], [1]).fill(0xFF)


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
    strides = None  # of a dense array

    def __init__(self, shape, dtype=float, memptr=None):
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        self.data = memptr or MemoryPointer(Memory(self.nbytes), 0)
        if memptr is None:
            state.pool.append(self.data)

    @property
    def flags(self):
        return contents(self).flags

    def transpose(self, axes):
        turned = contents(self).transpose(axes)
        view = DeviceArray(turned.shape, self.dtype, self.data)
        view.strides = turned.strides
        return view

    def __dlpack_device__(self):
        return 2, 0

    def astype(self, dtype):
        converted = DeviceArray(self.shape, dtype)
        state.caller.enqueue(lambda: contents(converted).__setitem__(..., contents(self)))
        return converted

    @property
    def ndim(self):
        return len(self.shape)


def contents(array):
    """A device array's memory as it is now, with no waiting."""
    return np.ndarray(
        array.shape, array.dtype, array.data.mem.bytes, array.data.ptr - array.data.mem.ptr, array.strides
    )


def fetched(array):
    """A device array as the caller's stream sees it."""
    state.caller.synchronize()
    return contents(array).copy()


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
        self._queue = deque()
        self.captured, self._tips = None, set()  # the graph that it adds to, and the nodes that its next must follow
        state.streams[self.ptr] = self

    def enqueue(self, work):
        if state.device != self._device:
            raise CudaError(_INVALID_HANDLE)
        if self.captured is None:
            self._queue.append(work)
        else:
            self._tips = {self.captured._add(work, self._tips)}

    def run_until(self, done):
        while self._queue and not done():
            self._queue.popleft()()

    def synchronize(self):
        if self.captured is not None:
            raise CudaError(_NOT_WHILE_CAPTURING)
        state.waits += 1
        self.run_until(lambda: False)
        if state.spoilt:
            raise CudaError(_ILLEGAL_ADDRESS)

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        record = event._record
        if record.graph is None:
            if self.captured is not None:
                raise CudaError(_CAPTURE_ISOLATION)
            return self.enqueue(record.wait)
        assert self.captured in (None, record.graph)
        self.captured, self._tips = record.graph, self._tips | record.tips

    def begin_capture(self, mode=None):
        if self.captured is not None:
            raise CudaError(_NOT_WHILE_CAPTURING)
        self.captured = Graph()

    def end_capture(self):
        graph, tips = self.captured, self._tips
        for stream in state.streams.values():
            if stream.captured is graph:
                stream.captured, stream._tips = None, set()
        if graph._ancestry(tips) != set(range(len(graph._nodes))):
            raise CudaError(_UNJOINED)
        state.captures += 1
        return graph


class Graph:
    def __init__(self):
        self._nodes = []  # each with all its ancestors

    def _ancestry(self, tips):
        return set(tips).union(*(self._nodes[tip][1] for tip in tips))

    def _add(self, work, tips):
        self._nodes.append((work, self._ancestry(tips)))
        return len(self._nodes) - 1

    def upload(self, stream=None):
        stream.enqueue(lambda: None)

    def launch(self, stream=None):
        waiting, done = list(reversed(range(len(self._nodes)))), set()
        while waiting:
            latest = next(number for number in waiting if self._nodes[number][1] <= done)
            waiting.remove(latest)
            done.add(latest)
            stream.enqueue(self._nodes[latest][0])


class _Record:
    """One recording of an event. A stream that waits for it is unaffected by later ones."""

    def __init__(self, stream):
        self.stream, self.graph, self.tips, self.time = stream, stream.captured, set(stream._tips), None

    def fire(self):
        self.time = state.clock_us

    def wait(self):
        self.stream.run_until(lambda: self.time is not None)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.ptr = id(self)
        state.events[self.ptr] = self

    def record(self, stream=None):
        self._record = _Record(stream)
        if stream.captured is None:
            stream.enqueue(self._record.fire)

    def synchronize(self):
        self._record.wait()


def get_elapsed_time(start_event, end_event):
    start, end = start_event._record.time, end_event._record.time
    if None in (start, end):
        raise CudaError(_INVALID_HANDLE)
    return (end - start) / 1000


def record_event_with_flags(event, stream, flags):
    """The driver's `cuEventRecordWithFlags`. Only an external record in a graph keeps a time."""
    assert state.streams[stream].captured is not None and flags == 1
    state.events[event].record(state.streams[stream])
    state.streams[stream].enqueue(state.events[event]._record.fire)
    state.streams[stream].enqueue(lambda: setattr(state, "clock_us", state.clock_us + state.mark_us))
    return (0,)


def launch_kernel_ex(config, function, parameters, extra):
    """The driver's `cuLaunchKernelEx`. Only a kernel that waits for its predecessor may be launched early."""
    (attribute,), function = config.attrs, state.functions[function]
    assert attribute.id.name.endswith("PROGRAMMATIC_STREAM_SERIALIZATION") and config.numAttrs == 1 and not extra
    assert attribute.value.programmaticStreamSerializationAllowed == 1 and function.awaits
    assert config.gridDimY == config.gridDimZ == config.blockDimY == config.blockDimZ == 1
    addresses = (ctypes.c_uint64 * function.arity).from_address(parameters)
    pointers = [np.uint64(ctypes.c_uint64.from_address(address).value) for address in addresses]
    function((config.gridDimX,), (config.blockDimX,), pointers, stream=state.streams[int(config.hStream)])
    state.early_launches += 1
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

        function.ptr, function.arity = id(function), self._source.partition(f" {name}(")[2].partition(")")[0].count("*")
        function.awaits = "ix_await_predecessor();" in self._source.partition(f" {name}(")[2].partition("\n}")[0]
        state.functions[function.ptr] = function
        return function

    def _run(self, name, grid, block, pointers):
        blocks = list(dict.fromkeys(map(block_at, pointers)))
        arguments = [(blocks.index(block_at(pointer)), pointer - block_at(pointer).ptr) for pointer in pointers]
        launch = Launch(0, name, grid, block, arguments)
        for held, data in zip(blocks, self._emulator.run([b.bytes.tobytes() for b in blocks], [launch]), strict=True):
            held.bytes[:] = np.frombuffer(data, np.uint8)


@cache
def _raw_module(code):
    """CuPy compiles a source once in a process."""
    state.sources[code] = code
    module = Module()
    module.load(code)
    return module


class RawKernel:
    def __init__(self, code, name):
        self._function = _raw_module(code).get_function(name)

    def compile(self):
        pass

    def __call__(self, grid, block, args, **kwargs):
        self._function(grid, block, args, **kwargs)


class PinnedMemory(Memory):
    """Kernels reach it at the host's address."""

    def __init__(self, size, flags=0):
        super().__init__(size)


def _memcpy_async(dst, src, size, kind, stream):
    real = cupy.cuda.runtime
    on_device = {real.memcpyHostToDevice: [dst], real.memcpyDeviceToHost: [src], real.memcpyDeviceToDevice: [dst, src]}
    if len(on_device[kind]) == 1 and state.streams[stream].captured is not None:
        raise CudaError(_INVALID_VALUE)

    if kind == real.memcpyHostToDevice and src not in state.blocks:
        src = ctypes.string_at(src, size)  # pageable memory is staged before the call returns

    def copy():
        for pointer in on_device[kind]:
            block_at(pointer, size)
        ctypes.memmove(dst, src, size)

    state.streams[stream].enqueue(copy)


def _memcpy_2d_async(dst, dpitch, src, spitch, width, height, kind, stream):
    assert kind == cupy.cuda.runtime.memcpyDeviceToDevice and width <= min(dpitch, spitch)

    def copy():
        strided(dst, np.uint8, (height, width), (dpitch, 1))[...] = strided(src, np.uint8, (height, width), (spitch, 1))

    state.streams[stream].enqueue(copy)


def _from_dlpack(array):
    """A test's producer gives a device array in place of a capsule."""
    return array.__dlpack__(stream=state.caller.ptr)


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
    "asarray": lambda a, order: a if a.flags.c_contiguous else a.astype(a.dtype),
    "from_dlpack": _from_dlpack,
    "RawKernel": RawKernel,
    "cuda.Memory": Memory,
    "cuda.PinnedMemory": PinnedMemory,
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
    "cuda.runtime.memcpy2DAsync": _memcpy_2d_async,
    "cuda.runtime.memsetAsync": _memset_async,
}


def install(patch):
    """Each replacement takes the place of something that the real CuPy has, or `setattr` fails."""

    def compile_and_remember(source, architecture):
        cubin = compile_cuda(source, architecture)
        state.sources[cubin.code] = source
        return cubin

    reset()
    for path, replacement in REPLACEMENTS.items():
        patch.setattr(f"cupy.{path}", replacement)
    patch.setattr("cuda.bindings.driver.cuEventRecordWithFlags", record_event_with_flags)
    patch.setattr("cuda.bindings.driver.cuLaunchKernelEx", launch_kernel_ex)
    patch.setattr("intarsia.backends.cuda.cupy.compile_cuda", compile_and_remember)
