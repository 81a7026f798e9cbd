"""Times a saved plan against plain ONNX Runtime and OpenVINO in one interleaved run, and prints JSON.

The peers open the model's own file through their own APIs. Each runs under every setting below, and its best counts.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import intarsia  # first: it turns the peers' telemetry off
from benchmarks.suite import MODELS
from intarsia.frontend.files import write_arrays
from intarsia.frontend.importer import import_model
from intarsia.measure.compare import worst_difference
from intarsia.measure.samples import first_sample, second_sample

ROUNDS = 11
TURN_SECONDS = 0.25
SETTLE_SECONDS = 0.1  # for the last runner's idle threads to stop spinning

Runner = Callable[[], Any]


def onnxruntime_runner(model: Path, feeds: dict[str, Any], dims: dict[str, int], threads: int, stop: bool) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", str(int(stop)))
    for name, size in dims.items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def openvino_runner(
    model: Path, feeds: dict[str, Any], threads: int, pinned: bool, precision: str | None = None
) -> Runner:
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in feeds.items()})
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": pinned,
        "INFERENCE_PRECISION_HINT": precision or "f32",
    }
    request = core.compile_model(network, "CPU", options).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True)


def interleave(runners: dict[str, Runner], rounds: int = ROUNDS) -> dict[str, float]:
    """Median microseconds. Turns are shuffled, and the first run of each only refills the caches."""
    samples: dict[str, list[float]] = {name: [] for name in runners}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample(list(runners), len(runners)):
            time.sleep(SETTLE_SECONDS)
            runners[name]()
            turn: list[float] = []
            end = time.perf_counter() + TURN_SECONDS
            while len(turn) < 2 or time.perf_counter() < end:
                start = time.perf_counter()
                runners[name]()
                turn.append(time.perf_counter() - start)
            samples[name] += turn
    return {name: statistics.median(taken) * 1e6 for name, taken in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("model", type=Path)
    parser.add_argument("plan", type=Path)
    parser.add_argument("threads", type=int)
    parser.add_argument("--second", type=Path, help="another plan to time")
    parser.add_argument("--save-inputs", type=Path, help="an .npz file to write")
    arguments = parser.parse_args()
    model, threads, dims = arguments.model, arguments.threads, MODELS[arguments.name].dims
    graph = import_model(model, dims)
    given = MODELS[arguments.name].inputs
    feeds = second_sample(graph, first_sample(graph, given), given)
    if arguments.save_inputs:
        write_arrays(arguments.save_inputs, feeds)
    paths = {"plan": arguments.plan, "second": arguments.second}
    plans = {name: partial(intarsia.load_plan(path).run, feeds) for name, path in paths.items() if path}
    runners: dict[str, Runner] = dict(plans)
    for flag in (False, True):
        runners[f"onnxruntime {flag}"] = onnxruntime_runner(model, feeds, dims, threads, stop=flag)
        runners[f"openvino {flag}"] = openvino_runner(model, feeds, threads, flag, MODELS[arguments.name].precision)
    expected = dict(zip(graph.outputs, runners["onnxruntime True"](), strict=True))
    theirs = dict(zip(graph.outputs, runners["openvino True"]().to_tuple(), strict=True))
    errors = {
        "error": worst_difference(plans["plan"](), expected).error,
        "openvino_error": worst_difference(theirs, expected).error,
    }
    times = interleave(runners)
    best = {peer: min(times[f"{peer} {flag}"] for flag in (False, True)) for peer in ("onnxruntime", "openvino")}
    print(json.dumps({**{name: times[name] for name in plans}, **best, **errors}))


if __name__ == "__main__":
    main()
