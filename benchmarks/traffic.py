"""`make bench SUITE=traffic`: tunes each model once for its ranges, then serves mixed requests beside the peers."""

from __future__ import annotations

import argparse
import ctypes
import math
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import intarsia
from benchmarks.compare import Tuned, generated_share, in_fresh_process, tune
from benchmarks.peers import interleave
from benchmarks.request_mixes import SPEECH_AND_OCR, STATE, SUITES, TRAFFIC, Traffic, plan_server, serve_stream
from benchmarks.suite import DEFAULT_FOLDER, MODELS
from benchmarks.tables import table
from intarsia.devices.cpu import INSTRUCTION_SETS, cpu_device
from intarsia.kernels.toolchain import build_library
from intarsia.runtime.cpu.native import load_library

_MOST_SLOWDOWN, _MOST_TUNING, _MOST_MEMORY = 1.1, 3, 1.3
_SPEECH_MEAN, _LEAST_GENERATED, _MOST_OVER_PLAIN = 1.3, 0.9, 1.05
_READ_ALL = """
typedef unsigned long line __attribute__((vector_size(64), aligned(8)));
unsigned long read_all(const line *data, long count) {
  line seen = {0};
  for (long i = 0, n = count / 4; i < n; i++) seen ^= data[i] ^ data[n + i] ^ data[2 * n + i] ^ data[3 * n + i];
  return seen[0] ^ seen[1] ^ seen[2] ^ seen[3] ^ seen[4] ^ seen[5] ^ seen[6] ^ seen[7];
}
"""


def memory_bandwidth(threads: int) -> float:
    """Bytes a second, at the best of several tries, with each thread reading its part of a gigabyte in four streams."""
    library = load_library(build_library(_READ_ALL, ("-O2", *INSTRUCTION_SETS[cpu_device().isa].flags)))
    parts = [np.ones((1 << 30) // threads, np.uint8) for _ in range(threads)]

    def read(part: np.ndarray) -> None:
        library.functions.read_all(ctypes.c_void_p(part.ctypes.data), ctypes.c_long(part.size // 64))

    def seconds(pool: ThreadPoolExecutor) -> float:
        start = time.perf_counter()
        list(pool.map(read, parts))
        return time.perf_counter() - start

    with ThreadPoolExecutor(threads) as pool:
        return sum(part.size for part in parts) / min(seconds(pool) for _ in range(9))


def streamed_bytes(model: Path) -> int:
    """Of the weights that each token reads whole, which leaves out tables that are only looked up."""
    graph = onnx.load(model, load_external_data=False).graph
    read = {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    return sum(
        math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in graph.initializer
        if tensor.name in read
    )


def _cold_tune(traffic: Traffic, dims: dict[str, int | str], plan: Path, threads: int) -> Tuned:
    stateful = not traffic.request and dims == traffic.dims
    options = ["--device=cpu", f"--threads={threads}", *[f"--state={STATE}"] * stateful]
    with tempfile.TemporaryDirectory() as home:
        return tune(replace(MODELS[traffic.model], dims=dims), plan, options, home)


def _beside_single_sizes(name: str, plan: Path, threads: int, count: int) -> list[dict[str, object]]:
    """A decoder's single size is one step."""
    traffic, rows = TRAFFIC[name], []
    ranged = [dimension for dimension, size in traffic.dims.items() if ".." in str(size)]
    for sizes in (traffic.single_sizes if traffic.request else [(1, 128)])[:count]:
        single, dims = plan.with_name(f"{name}-single.plan"), dict(zip(ranged, sizes, strict=True))
        seconds, slowdown = _cold_tune(traffic, traffic.dims | dims, single, threads).seconds, None
        if traffic.request:
            feeds = traffic.request(*sizes, np.random.default_rng(0))
            times = interleave({file: partial(intarsia.load_plan(file).run, feeds) for file in (plan, single)}, 7)
            slowdown = times[plan] / times[single]
        rows.append(
            {"sizes": ", ".join(f"{n}={size}" for n, size in dims.items()), "tune": seconds, "slowdown": slowdown}
        )
    return rows


def _over_plain_export(traffic: Traffic, plan: Path, threads: int) -> float:
    plain, requests = plan.with_name(f"{traffic.plain_export}-ranged.plan"), traffic.requests()
    _cold_tune(replace(traffic, model=traffic.plain_export), traffic.dims, plain, threads)
    servers = {file: plan_server(intarsia.load_plan(file), stateful=False) for file in (plan, plain)}
    times = interleave({file: partial(serve_stream, server, requests) for file, server in servers.items()}, 7)
    return times[plan] / times[plain]


def measure(name: str, arguments: argparse.Namespace, missed: list[str]) -> list[dict[str, object]]:
    traffic, threads = TRAFFIC[name], arguments.threads
    model, plan = MODELS[traffic.model].path(DEFAULT_FOLDER), arguments.folder / f"{name}-ranged.plan"
    if not model.exists():  # in another process, so that PyTorch's threads are gone before anything is timed
        subprocess.run([sys.executable, "-m", "benchmarks.suite", traffic.model], check=True, stdout=sys.stderr)
    tuned = _cold_tune(traffic, traffic.dims, plan, threads)
    tuning, generated = tuned.seconds, generated_share(tuned.job)
    raced = in_fresh_process("request_mixes", name, threads, model, plan, f"--rounds={arguments.rounds}")
    ours, theirs = (in_fresh_process("request_mixes", name, threads, file) for file in (plan, model))
    singles = _beside_single_sizes(name, plan, threads, arguments.single_sizes)
    over_plain = _over_plain_export(traffic, plan, threads) if traffic.plain_export else 0
    faults = {
        f"takes {over_plain:.2f} times as long as its plain export": over_plain > _MOST_OVER_PLAIN,
        f"spends {generated:.0%} of its time in generated kernels": name in SPEECH_AND_OCR
        and generated < _LEAST_GENERATED,
        "gives other results than ONNX Runtime": not raced["agrees"],
        f"ran {raced['fallback_runs']} times in the fallback": raced["fallback_runs"],
        f"takes {ours / theirs:.2f} times ONNX Runtime's memory": ours > _MOST_MEMORY * theirs
        and name not in SPEECH_AND_OCR,
        "takes over three times as long to tune as one size": singles and tuning > _MOST_TUNING * singles[0]["tune"],
        **{f"is slower than a plan for {s['sizes']}": (s["slowdown"] or 0) > _MOST_SLOWDOWN for s in singles},
    }
    rows = []
    for part, seconds in raced["seconds"].items():
        ratio = min(seconds["onnxruntime"], seconds["openvino"]) / seconds["plan"]
        faults[f"serves {part} at {ratio:.2f}, against {traffic.targets[part]}"] = ratio < traffic.targets[part]
        share = ""
        if part == "tokens":
            share = f"{streamed_bytes(model) / seconds['plan'] / memory_bandwidth(threads):.0%}"
        rows.append(
            {
                "Model": name,
                "Work": part,
                **{f"{runner}, ms": f"{taken * 1000:.2f}" for runner, taken in seconds.items()},
                "Speed-up": f"**{ratio:.2f}**",
                "Generated": f"{generated:.0%}",
                "Of memory bandwidth": share,
                "Memory, MB": f"{ours / 1e6:.0f} / {theirs / 1e6:.0f}",
                "Cold tune, s": " / ".join(f"{n:.0f}" for n in [tuning, *(each["tune"] for each in singles[:1])]),
                "Time over a single size's": " ".join(f"{s['slowdown']:.2f}" for s in singles if s["slowdown"]),
                "Over the plain export's": f"{over_plain:.2f}" if over_plain else "",
            }
        )
    missed += [f"{name} {text}" for text, holds in faults.items() if holds]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(TRAFFIC)}; default: those of the suite")
    parser.add_argument("--suite", choices=SUITES, default="float32")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--single-sizes", type=int, default=5, help="how many plans for one size to compare with")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="for the plans")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    rows, missed = [], list[str]()
    for name in arguments.models or SUITES[arguments.suite]:
        rows += (measured := measure(name, arguments, missed))
        print(table(measured), file=sys.stderr)
    print(f"{cpu_device().model} ({cpu_device().isa})", table(rows), sep="\n\n")
    ratios = [float(str(row["Speed-up"]).strip("*")) for row in rows if row["Model"] in SPEECH_AND_OCR]
    if len(ratios) == len(SPEECH_AND_OCR):
        print(f"\nGeometric mean: {(mean := statistics.geometric_mean(ratios)):.2f}")
        missed += [f"the mean is under {_SPEECH_MEAN}"] * (mean < _SPEECH_MEAN)
    if missed:
        raise SystemExit("Targets missed:\n" + "\n".join(missed))


if __name__ == "__main__":
    main()
