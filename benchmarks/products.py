"""Large matrix products on one core, against that core's peak, which is measured in the same interleaved run."""

from __future__ import annotations

import ctypes
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

import intarsia
from benchmarks.compare import tune
from benchmarks.peers import interleave
from benchmarks.suite import DEFAULT_FOLDER, SuiteModel
from benchmarks.tables import table
from intarsia.devices.cpu import INSTRUCTION_SETS, cpu_device
from intarsia.kernels.toolchain import build_library
from intarsia.runtime.cpu.native import load_library

LEAST_SHARE = 0.85
SHAPES = [(512, 512, 512), (1024, 1024, 1024), (2048, 2048, 2048), (512, 4096, 1024), (128, 768, 3072)]
_CHAINS = 12  # enough to hide a multiply-add's latency, and few enough for 16 registers
_STEPS = 1 << 21


def peak_runner() -> tuple[Callable[[], object], int]:
    """A loop of multiply-adds that never touches memory, and its floating-point operations."""
    isa, names = INSTRUCTION_SETS[cpu_device().isa], [f"s{number}" for number in range(_CHAINS)]
    source = f"""
        typedef float vector __attribute__((vector_size({isa.lanes * 4})));
        float peak(float seed) {{
          const vector factor = seed - (vector){{0}}, term = factor + 1;
          vector {", ".join(f"{name} = factor + {number}" for number, name in enumerate(names))};
          for (long step = 0; step < {_STEPS}; step++) {{ {" ".join(f"{n} = {n} * factor + term;" for n in names)} }}
          const vector total = {" + ".join(names)};
          return {" + ".join(f"total[{lane}]" for lane in range(isa.lanes))};
        }}"""
    library = load_library(build_library(source, ("-O2", "-ffp-contract=fast", *isa.flags)))
    return lambda: library.functions.peak(ctypes.c_float(0.5)), 2 * _STEPS * _CHAINS * isa.lanes


def write_product(rows: int, depth: int, columns: int, path: Path) -> None:
    graph = f"g (float[{rows},{depth}] x) => (float[{rows},{columns}] y) {{ y = MatMul(x, w) }}"
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}')
    weights = np.random.default_rng(0).standard_normal((depth, columns), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)


def main() -> None:
    peak, peak_flops = peak_runner()
    found, shares = [], []
    for rows, depth, columns in SHAPES:
        model = SuiteModel(f"product-{rows}x{depth}x{columns}", partial(write_product, rows, depth, columns))
        model.ensure(DEFAULT_FOLDER)
        feeds = {"x": np.random.default_rng(1).standard_normal((rows, depth), np.float32)}
        with tempfile.TemporaryDirectory() as home:
            tune(model, plan := Path(home, "product.plan"), ["--device=cpu", "--threads=1", "--backend=c"], home)
            times = interleave({"peak": peak, "plan": partial(intarsia.load_plan(plan).run, feeds)}, rounds=7)
        ours, limit = 2 * rows * depth * columns / times["plan"] / 1e3, peak_flops / times["peak"] / 1e3
        shares.append(ours / limit)
        figures = {"GFLOP/s": f"{ours:.0f}", "Peak": f"{limit:.0f}", "Share": f"{shares[-1]:.0%}"}
        found.append({"Rows, depth, columns": f"{rows}, {depth}, {columns}", **figures})
    print(table(found))
    if min(shares) < LEAST_SHARE:
        raise SystemExit(f"Target missed: a product is under {LEAST_SHARE:.0%} of the peak")


if __name__ == "__main__":
    main()
