"""`make bench`: tunes each model from an empty database, then times its saved plan against the peers."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks import chart, results
from benchmarks.footprint import peak_bytes
from benchmarks.results import Footprint, Row
from benchmarks.suite import DEFAULT_FOLDER, LOW_PRECISION, MODELS, SUITE, SuiteModel
from intarsia.devices.cpu import cpu_device

_LOADS = 3


@dataclass(frozen=True)
class Tuned:
    job: dict[str, Any]
    seconds: float
    worker_bytes: int


def high_water_bytes(parent: psutil.Process) -> int:
    """The sum of the peaks of the worker, its child and their compilers: no less than their peak together."""
    total = 0
    with suppress(psutil.Error):
        for process in parent.children(recursive=True):
            with suppress(OSError, psutil.Error):
                # Until a compiler has started, its process shares its parent's memory and reports that as its own.
                if process.cmdline() != psutil.Process(process.ppid()).cmdline():
                    total += peak_bytes(process.pid)
    return total


def tune(model: SuiteModel, plan: Path, options: list[str], home: str) -> Tuned:
    dims = [f"--dim={name}={size}" for name, size in model.dims.items()]
    command = [sys.executable, "-m", "intarsia_cli", "tune", model.path(DEFAULT_FOLDER), "-o", plan, "--json"]
    if model.inputs:
        np.savez(given := Path(home, "inputs.npz"), **model.inputs)
        options = [*options, f"--inputs={given}"]
    with plan.with_suffix(".json").open("w+") as output:
        start, peak = time.monotonic(), 0
        process = psutil.Popen([*command, *dims, *options], stdout=output, env={**os.environ, "INTARSIA_HOME": home})
        while process.poll() is None:
            peak = max(peak, high_water_bytes(process))
            time.sleep(0.25)
        if process.returncode:
            raise SystemExit(f"tuning {model.name} failed")
        output.seek(0)
        return Tuned(json.load(output), time.monotonic() - start, peak)


def generated_share(job: dict[str, Any]) -> float:
    return 1 - sum(part["cost_us"] for part in job["partitions"] if part["backend"] != "c") / job["predicted_us"]


def in_fresh_process(module: str, *arguments: object) -> Any:
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def footprints(files: list[Path], inputs: Path, threads: int) -> list[Footprint]:
    """Each file's median load, of loads taken in turns."""
    rounds = [[in_fresh_process("footprint", file, inputs, threads) for file in files] for _ in range(_LOADS)]
    ordered = (sorted(loads, key=lambda load: load["seconds"]) for loads in zip(*rounds, strict=True))
    return [Footprint(**loads[_LOADS // 2]) for loads in ordered]


def measure(model: SuiteModel, threads: int, backends: list[str], folder: Path, again: bool = True) -> Row:
    path = model.path(DEFAULT_FOLDER)
    if not path.exists():  # in another process, so that PyTorch's threads are gone before anything is timed
        subprocess.run([sys.executable, "-m", "benchmarks.suite", model.name], check=True, stdout=sys.stderr)
    plan, inputs = folder / f"{model.name}-{threads}.plan", folder / f"{model.name}.npz"
    options = ["--device=cpu", f"--threads={threads}", *(f"--backend={name}" for name in backends)]
    options += [f"--precision={model.precision}"] * bool(model.precision)
    with tempfile.TemporaryDirectory() as home:
        cold, repeat = tune(model, plan, options, home), tune(model, Path(home, "repeat.plan"), options, home)
    with tempfile.TemporaryDirectory() as home:
        second = Path(home, "second.plan")
        if again and model.name in results.TIMED_TUNES and threads == 2:
            tune(model, second, options, home)
        flags = [f"--second={second}"] * second.exists()
        times = in_fresh_process("peers", model.name, path, plan, threads, f"--save-inputs={inputs}", *flags)
    job, (ours, theirs) = cold.job, footprints([plan, path], inputs, threads)
    return Row(
        model=model.name,
        threads=threads,
        plan_us=times["plan"],
        onnxruntime_us=times["onnxruntime"],
        openvino_us=times["openvino"],
        second_us=times.get("second"),
        error=times["error"],
        openvino_error=times["openvino_error"],
        generated_share=generated_share(job),
        predicted_ratio=job["predicted_us"] / job["latency_us"],
        alone_ratio=sum(p["alone_us"] or 0 for p in job["partitions"] + job["conversions"]) / job["latency_us"],
        tune_seconds=cold.seconds,
        repeat_seconds=repeat.seconds,
        worker_bytes=cold.worker_bytes,
        allowed_bytes=4 * sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")) + 10**9,
        plan_footprint=ours,
        onnxruntime_footprint=theirs,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    suite = [model.name for model in SUITE]
    parser.add_argument("models", nargs="*", default=suite, help=f"any of {', '.join(MODELS)}; default: the suite")
    parser.add_argument("--threads", type=int, action="append", help="repeatable; default: 2 and 1")
    parser.add_argument("--backend", action="append", default=[], help="as for `intarsia tune`")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="for plans, results and the chart")
    parser.add_argument("--resume", action="store_true", help="keep the results that the folder has")
    parser.add_argument("--once", action="store_true", help="do not compare with the plan of a second cold tune")
    parser.add_argument("--low-precision", action="store_true", help="run the low-precision suite instead")
    arguments = parser.parse_args()
    if arguments.low_precision:
        arguments.models = [model.name for model in LOW_PRECISION]
    arguments.folder.mkdir(parents=True, exist_ok=True)
    saved = arguments.folder / "results.json"
    rows = results.read_rows(saved) if arguments.resume else []
    for threads in arguments.threads or [2, 1]:
        for name in arguments.models:
            if not any((row.model, row.threads) == (name, threads) for row in rows):
                rows.append(measure(MODELS[name], threads, arguments.backend, arguments.folder, not arguments.once))
                print(f"{name} at {threads} thread(s): {rows[-1].ratio:.2f}", file=sys.stderr)
                results.write_rows(rows, saved)
    rows.sort(key=lambda row: (list(MODELS).index(row.model), row.threads))
    print(
        f"{cpu_device().model} ({cpu_device().isa})",
        results.speed_table(rows),
        results.overhead_table(rows),
        sep="\n\n",
    )
    for threads, mean in results.suite_means(rows).items():
        print(f"\nGeometric mean over the suite at {threads} thread(s): {mean:.2f}")
    chart.draw(rows, arguments.folder / "speedups.svg")
    if missed := results.misses(rows):
        raise SystemExit("Targets missed:\n" + "\n".join(missed))


if __name__ == "__main__":
    main()
