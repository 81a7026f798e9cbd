"""Large int8 and bfloat16 products on one core, against their instruction's peak in the same interleaved run."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper, parser

import intarsia
from benchmarks.compare import tune
from benchmarks.peers import interleave
from benchmarks.suite import DEFAULT_FOLDER, SuiteModel
from benchmarks.tables import table
from intarsia.devices.cpu import cpu_device, instruction_set
from intarsia.graph.ir import BFLOAT16
from intarsia.kernels.c.steps import HALF_STEPS, INTEGER_STEPS, ProductStep, runnable
from intarsia.kernels.toolchain import build_library
from intarsia.runtime.cpu.native import load_library

LEAST_SHARE = 0.8
SHAPES = ["1024x1024x1024", "2048x2048x2048", "512x4096x1024", "128x768x3072"]
_CHAINS = 12  # enough to hide the instruction's latency, and few enough for 16 registers
_STEPS = 1 << 21
_GRAPHS = {
    "int8": "g (uint8[{0},{1}] x) => (int32[{0},{2}] y) {{ y = MatMulInteger(x, w) }}",
    "bf16": "g (bfloat16[{0},{1}] x) => (bfloat16[{0},{2}] y) {{ y = MatMul(x, w) }}",
}


def peak_runner(step: ProductStep) -> tuple[Callable[[], object], int]:
    """A loop of the step that never touches memory, and its operations."""
    isa, names = instruction_set(cpu_device()), [f"s{number}" for number in range(_CHAINS)]
    prelude, narrow = (files("intarsia.kernels.c").joinpath(name).read_text() for name in ("prelude.h", "narrow.h"))
    steps = " ".join(step.multiply.format(total=name, left="a", right="a") for name in names)
    source = f"""{prelude}
        typedef float ix_vector __attribute__((vector_size({isa.lanes * 4})));
        {narrow}
        int peak(int seed) {{
          const ix_ints a = seed - (ix_ints){{0}};
          {step.vector_type} {", ".join(f"{name} = {{{number}}}" for number, name in enumerate(names))};
          for (long step = 0; step < {_STEPS}; step++) {{ {steps} }}
          return ({" + ".join(names)})[0];
        }}"""
    library = load_library(build_library(source, ("-O2", *isa.flags)))
    return lambda: library.functions.peak(0x3F803F80), 2 * _STEPS * _CHAINS * isa.lanes * step.group


def operand(kind: str, integer_type: type, *shape: int) -> np.ndarray:
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    return values.astype(ml_dtypes.bfloat16) if kind == "bf16" else (np.abs(values) * 20).astype(integer_type)


def write_product(kind: str, shape: list[int], path: Path) -> None:
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {_GRAPHS[kind].format(*shape)}')
    model.graph.initializer.append(numpy_helper.from_array(operand(kind, np.int8, *shape[1:]), "w"))
    onnx.save(model, path)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("shapes", nargs="*", default=SHAPES, help="ROWSxDEPTHxCOLUMNS")
    options.add_argument("--rounds", type=int, default=7)
    arguments, isa = options.parse_args(), instruction_set(cpu_device())
    found, shares = [], []
    for kind, steps in {"int8": INTEGER_STEPS, "bf16": HALF_STEPS[BFLOAT16]}.items():
        if (step := runnable(steps, isa)[0]).group == 1:
            print(f"This CPU has no instruction for {kind} products.")
            continue
        peak, operations = peak_runner(step)
        for name in arguments.shapes:
            rows, depth, columns = shape = list(map(int, name.split("x")))
            model = SuiteModel(f"product-{kind}-{name}", partial(write_product, kind, shape))
            model.ensure(DEFAULT_FOLDER)
            feeds = {"x": operand(kind, np.uint8, rows, depth)}
            with tempfile.TemporaryDirectory() as home:
                tune(model, plan := Path(home, "product.plan"), ["--device=cpu", "--threads=1", "--backend=c"], home)
                runners = {"peak": peak, "plan": partial(intarsia.load_plan(plan).run, feeds)}
                times = interleave(runners, arguments.rounds)
            ours, limit = 2 * rows * depth * columns / times["plan"] / 1e3, operations / times["peak"] / 1e3
            shares.append(ours / limit)
            figures = {"GOP/s": f"{ours:.0f}", "Peak": f"{limit:.0f}", "Share": f"{shares[-1]:.0%}"}
            found.append({"Type": kind, "Rows, depth, columns": f"{rows}, {depth}, {columns}", **figures})
    if found:
        print(table(found))
    if min(shares, default=1) < LEAST_SHARE:
        raise SystemExit(f"Target missed: a product is under {LEAST_SHARE:.0%} of the peak")


if __name__ == "__main__":
    main()
