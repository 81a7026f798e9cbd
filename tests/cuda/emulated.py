"""Takes regions through the generator, NVRTC and the emulator."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from intarsia.graph.ir import Graph
from intarsia.graph.session import evaluate
from intarsia.graph.sizes import value_at
from intarsia.kernels.cuda.builder import lower_for_gpu
from intarsia.kernels.cuda.emitter import emit
from intarsia.kernels.cuda.nvrtc import run_nvrtc
from intarsia.kernels.cuda.schedule import CudaSchedule
from tests.cuda.emulator import Emulator, Launch
from tests.cuda.support import UNWRITTEN, assert_matches, restored, stored


@dataclass(frozen=True)
class Variant:
    region: Graph
    layouts: dict
    schedule: CudaSchedule
    feeds: dict
    point: dict = field(default_factory=dict)  # the value of each run-time size


def emulate(variants, architectures=("sm_90",)):
    """Yields each variant with its outputs and its fault, once in forward and once in reverse order."""
    programs = [lower_for_gpu(variant.region, variant.layouts, variant.schedule.parts) for variant in variants]
    files = [emit(program, variant.schedule) for program, variant in zip(programs, variants, strict=True)]
    sources = list(dict.fromkeys(file.source for file in files))
    with ThreadPoolExecutor(1) as background:
        building = background.submit(Emulator, sources)
        compile_with_nvrtc(sources, architectures)
    emulator = building.result()

    buffers, launches = {}, []
    for number, (variant, program, file) in enumerate(zip(variants, programs, files, strict=True)):
        buffers |= {(number, *key): data for key, data in _initial_buffers(variant, program, file).items()}
        places = {key: place for place, key in enumerate(buffers)}
        for call in file.calls.setup + file.calls.stages:
            arguments = [(places[number, *argument], 0) for argument in call.arguments]
            launches.append(Launch(sources.index(file.source), call.function, call.grid, call.block, arguments))
    for reverse in (False, True):
        after = dict(zip(buffers, emulator.run(list(buffers.values()), launches, reverse), strict=True))
        for number, (variant, program) in enumerate(zip(variants, programs, strict=True)):
            outputs = {
                name: restored(after[number, "output", place], variant.region, variant.layouts, name, variant.point)
                for place, name in enumerate(variant.region.outputs)
            }
            status = np.frombuffer(after[number, "status", 0], np.int32)[0]
            yield variant, outputs, program.faults[status - 1] if status else None


def check(variants):
    expected = {id(variant): evaluate(variant.region, variant.feeds) for variant in variants}
    for variant, outputs, fault in emulate(variants):
        assert fault is None
        assert_matches(outputs, expected[id(variant)], f"{variant.layouts} {variant.schedule}")


def compile_with_nvrtc(sources, architectures):
    """A host compiler accepts much that NVRTC does not. One program for them all saves most of the time."""
    joined = "\n".join(
        f"namespace file{number} {{\n" + source.replace('extern "C" ', "") + "\n}"
        for number, source in enumerate(sources)
    )
    for architecture in architectures:
        log = run_nvrtc(joined, architecture)[1]
        assert log.count("Compiling entry function") == joined.count("__global__")


def _initial_buffers(variant, program, file):
    """Each buffer has an allocation of its own, those of the workspace too, so that any overrun shows."""
    region, sizes = variant.region, {symbol.number: size for symbol, size in variant.point.items()}
    contents = {
        "input": [stored(variant.feeds[name], variant.layouts, name).tobytes() for name in region.inputs],
        "output": [UNWRITTEN * value_at(buffer.nbytes, variant.point) for buffer in program.outputs],
        "constant": [region.constants[name].tobytes() for name in file.constants],
        "prepared": [UNWRITTEN * nbytes for nbytes in file.calls.prepared_bytes],
        "status": [bytes(4)],
        "sizes": [np.int64([sizes.get(n, -1) for n in range(max(sizes, default=0) + 1)]).tobytes()],
    }
    buffers = {(role, place): data for role, listed in contents.items() for place, data in enumerate(listed)}
    offsets = sorted({place for call in file.calls.stages for role, place in call.arguments if role == "scratch"})
    if region.symbols:  # a kernel then adds its own offsets
        whole = value_at(file.workspace_bytes, variant.point)
        return buffers | {("scratch", offset): UNWRITTEN * (whole - offset) for offset in offsets}
    ends = [*offsets, file.workspace_bytes][1:]
    for offset, end, buffer in zip(offsets, ends, program.buffers("scratch"), strict=True):
        assert offset + buffer.nbytes <= end
        buffers["scratch", offset] = UNWRITTEN * buffer.nbytes
    return buffers
