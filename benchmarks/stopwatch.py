"""Compares the speed-up that a job reports with the one that a caller measures: `plan.run` against a plain session.

It also times the plan as exported C, and a fresh process from its start to its first result, with the plan
and with ONNX Runtime.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import intarsia
from benchmarks.compare import tune
from benchmarks.exported import exported_runner
from benchmarks.peers import ROUNDS, interleave
from benchmarks.suite import DEFAULT_FOLDER, MODELS, SuiteModel
from benchmarks.tables import table
from intarsia.frontend.files import write_arrays
from intarsia.frontend.importer import import_model
from intarsia.measure.samples import first_sample

_WIDTH = 64
_FEEDS = "import sys, numpy; feeds = dict(numpy.load(sys.argv[2]))"
_START_PLAN = f"{_FEEDS}; import intarsia; intarsia.load_plan(sys.argv[1]).run(feeds)"
_START_SESSION = (
    f"{_FEEDS}; import onnxruntime; options = onnxruntime.SessionOptions(); "
    "options.intra_op_num_threads = int(sys.argv[3]); "
    "onnxruntime.InferenceSession(sys.argv[1], options).run(None, feeds)"
)


def _save(graph: str, path: Path, **constants: np.ndarray) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, path)


def _one_layer(path: Path) -> None:
    weights = np.random.default_rng(0).normal(size=(_WIDTH, _WIDTH)).astype(np.float32)
    graph = f"g (float[1,{_WIDTH}] x) => (float[1,{_WIDTH}] y) {{ h = Gemm(x, w, b) y = Relu(h) }}"
    _save(graph, path, w=weights, b=weights[0])


def _many_inputs(count: int, path: Path) -> None:
    inputs, outputs = (", ".join(f"float[1,{_WIDTH}] {side}{n}" for n in range(count)) for side in "xy")
    _save(f"g ({inputs}) => ({outputs}) {{ {' '.join(f'y{n} = Tanh(x{n})' for n in range(count))} }}", path)


SMALL = {
    model.name: model
    for model in (
        SuiteModel("one-layer", _one_layer),
        *(SuiteModel(f"{count}-inputs", partial(_many_inputs, count)) for count in (24, 300)),
    )
}


def _seconds(script: str, *arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script, *map(str, arguments)], check=True)
    return time.perf_counter() - start


def measure(model: SuiteModel, threads: int, rounds: int, folder: Path, backends: list[str]) -> dict[str, object]:
    import onnxruntime

    path, plan, inputs = model.ensure(DEFAULT_FOLDER), folder / f"{model.name}.plan", folder / "inputs.npz"
    job = tune(model, plan, [f"--threads={threads}", *(f"--backend={name}" for name in backends)], str(folder)).job
    feeds = first_sample(import_model(path, model.dims), {})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    runners = {"plan": partial(intarsia.load_plan(plan).run, feeds), "session": partial(session.run, None, feeds)}
    try:
        runners["c"] = exported_runner(plan, feeds, folder / f"{model.name}-c")
    except intarsia.BadInputError as error:
        print(f"{model.name} was not exported: {error}", file=sys.stderr)
    times = interleave(runners, rounds)
    baseline = job["baselines"].get("onnxruntime")  # None if it was left out, or its results were wrong
    write_arrays(inputs, feeds)
    starts = [
        (_seconds(_START_PLAN, plan, inputs), _seconds(_START_SESSION, path, inputs, threads)) for _ in range(rounds)
    ]
    plan_start, session_start = map(statistics.median, zip(*starts, strict=True))
    return {
        "Model": model.name,
        "`plan.run` (µs)": f"{times['plan']:.1f}",
        "Exported C (µs)": f"{times['c']:.1f}" if "c" in times else "none",
        "ONNX Runtime (µs)": f"{times['session']:.1f}",
        "Caller's speed-up": f"{times['session'] / times['plan']:.2f}",
        "Reported speed-up": f"{baseline / job['latency_us']:.2f}" if baseline else "none",
        "First result (ms)": f"{plan_start * 1000:.0f}",
        "ONNX Runtime's first result (ms)": f"{session_start * 1000:.0f}",
        "Start-up ratio": f"{plan_start / session_start:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="models of the suite, to follow the small ones")
    parser.add_argument("--small", nargs="*", choices=SMALL, default=list(SMALL), help="default: all")
    parser.add_argument("--backend", action="append", default=[], help="as for `tune`; a plan of `c` alone exports")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in MODELS]:
        parser.error(f"no model is named {unknown[0]!r}; there are: {', '.join(MODELS)}")
    models = [*(SMALL[name] for name in arguments.small), *(MODELS[name] for name in arguments.names)]
    with tempfile.TemporaryDirectory() as folder:
        print(
            table(
                [
                    measure(model, arguments.threads, arguments.rounds, Path(folder), arguments.backend)
                    for model in models
                ]
            )
        )


if __name__ == "__main__":
    main()
