"""Times generated memory-bound kernels on large float16 tensors against a plain copy on the device, and prints JSON."""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from intarsia.backends.engines import open_tuning_engine
from intarsia.backends.registry import GENERATORS, get_backend
from intarsia.devices.cpu import cpu_device
from intarsia.devices.cuda import cuda_devices, import_cupy
from intarsia.devices.device import Target
from intarsia.errors import UnsupportedError
from intarsia.frontend.importer import import_model
from intarsia.graph.ir import Graph
from intarsia.layout.order import Layouts, channels_last
from intarsia.measure.timing import time_kernels
from intarsia.runtime.engine import Engine
from intarsia.runtime.kernel import Kernel

LEAST_SHARE = 0.85
_COPIES = 30
_ROWS, _IMAGE = "[{rows},1024]", "[{images},256,64,64]"

# The shape of each input, the inputs, the outputs, the nodes, and the images whose channels come last.
_CASES = {
    "add": (_ROWS, "xz", "y", "y = Add(x, z)", ""),
    "bias and ReLU": (_ROWS, "x", "y", "s = Add(x, row)  y = Relu(s)", ""),
    "residual and LayerNorm": (_ROWS, "xz", "sy", "s = Add(x, z)  y = LayerNormalization(s, row, row)", ""),
    "softmax": (_ROWS, "x", "y", "y = Softmax(x)", ""),
    "transpose": (_ROWS, "x", "y", "y = Transpose(x)", ""),
    "to channels last": (_IMAGE, "x", "y", "y = Identity(x)", "y"),
    "BatchNorm and ReLU": (_IMAGE, "x", "y", "n = BatchNormalization(x, c, c, c, c)  y = Relu(n)", "xy"),
    "max pool": (_IMAGE, "x", "y", "y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", "xy"),
}


def _region(name: str, megabytes: int) -> tuple[Graph, Layouts]:
    shape, inputs, outputs, nodes, images = _CASES[name]
    shape = shape.format(rows=megabytes * 512, images=megabytes // 2)
    declared = ", ".join(f"float16{shape} {tensor}" for tensor in inputs)
    results = ", ".join(f"float16[] {tensor}" for tensor in outputs)
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    model = onnx.parser.parse_model(f"{header} g ({declared}) => ({results}) {{ {nodes} }}")
    for weight, size in (("row", 1024), ("c", 256)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.linspace(1, 2, size, dtype=np.float16), weight))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        graph = import_model(Path(folder, "model.onnx"), {})
    return graph.extract(range(len(graph.nodes))), dict.fromkeys(images, channels_last(4))


def _copy_rate(device: str, values: Any) -> float:
    """Bytes read and written in a microsecond."""
    arrays = import_cupy() if device == "cuda" else np
    source = arrays.asarray(values)
    target, rates = arrays.empty_like(source), []
    for _ in range(4):
        start = time.perf_counter()
        for _ in range(_COPIES):
            arrays.copyto(target, source)
        target[:1].tolist()  # waits for the device
        rates.append(2 * _COPIES * values.nbytes / (time.perf_counter() - start) / 1e6)
    return max(rates)


def _kernel_rate(region: Graph, layouts: Layouts, target: Target, engine: Engine, values: Any) -> float:
    """Of the best schedule, counting each input and output once."""
    backend = get_backend(GENERATORS[target.device.kind])

    def compiled(schedule: Any) -> Kernel | None:
        try:
            return backend.compile(region, layouts, schedule, target)
        except UnsupportedError:  # it spills
            return None

    with ThreadPoolExecutor() as pool:
        kernels = list(filter(None, pool.map(compiled, backend.schedules(region, layouts, target).schedules)))
    inputs = [engine.upload(values.copy()) for _ in region.inputs]
    outputs = [engine.allocate(region.types[name].nbytes) for name in region.outputs]
    workspace, status = engine.allocate(max(kernel.workspace_bytes for kernel in kernels)), engine.allocate(4)
    steps: list[Any] = [backend.load(k, [region.constants[n] for n in k.constants], target, engine) for k in kernels]
    pointers = [[memory.pointer for memory in side] for side in (inputs, outputs)]
    stopwatches = [engine.stopwatch(step.bind(*pointers, workspace.pointer, status.pointer), [], 0) for step in steps]
    best = min(timing.median_us for timing in time_kernels(stopwatches))
    return sum(region.types[name].nbytes for name in region.inputs + region.outputs) / best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--megabytes", type=int, default=512, help="of each tensor; even, and far above the caches")
    arguments = parser.parse_args()
    target = Target(device=cuda_devices()[0] if arguments.device == "cuda" else cpu_device(), precision="fp16")
    engine = open_tuning_engine(target)
    values = np.tile(np.random.default_rng(0).standard_normal(1 << 19).astype(np.float16), arguments.megabytes)
    copy = _copy_rate(arguments.device, values)
    shares = {name: _kernel_rate(*_region(name, arguments.megabytes), target, engine, values) / copy for name in _CASES}
    slow = [name for name, share in shares.items() if share < LEAST_SHARE and arguments.device == "cuda"]
    problem = f"under {LEAST_SHARE:.0%} of a copy: {', '.join(slow)}" if slow else ""
    print(json.dumps({"copy_gb_per_s": copy / 1000, "shares": shares, "problem": problem}))


if __name__ == "__main__":
    main()
