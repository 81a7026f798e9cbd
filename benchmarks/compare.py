"""`make bench`: tunes each model from an empty database, then times its saved plan against the peers."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.suite import DEFAULT_FOLDER, MODELS, SUITE, SuiteModel
from intarsia.devices.cpu import cpu_device

LEAST_RATIO = 0.97
CLEAR_WIN = 1.03
CLEAR_WINS_WANTED = 3


@dataclass(frozen=True)
class Row:
    model: str
    threads: int
    plan_us: float
    onnxruntime_us: float
    openvino_us: float
    error: float
    generated_share: float
    fallback_nodes: int
    tune_seconds: float
    peak_bytes: int
    allowed_bytes: int

    @property
    def ratio(self) -> float:
        return min(self.onnxruntime_us, self.openvino_us) / self.plan_us

    def __str__(self) -> str:
        times = " | ".join(f"{us / 1000:.2f}" for us in (self.plan_us, self.onnxruntime_us, self.openvino_us))
        memory = f"{self.peak_bytes / 1e9:.2f} of {self.allowed_bytes / 1e9:.2f}"
        tuning = f"{self.generated_share:.0%} | {self.error:.0e} | {self.tune_seconds:.0f} | {memory}"
        return f"| {self.model} | {self.threads} | {times} | **{self.ratio:.2f}** | {tuning} |"


HEADER = (
    "| Model | Threads | Plan, ms | ONNX Runtime, ms | OpenVINO, ms | Speed-up | Generated | Error | Cold tune, s "
    "| Worker memory, GB |\n| --- |" + " ---: |" * 9
)


def high_water_bytes(parent: psutil.Process) -> int:
    """The sum of the peaks of the worker, its child and their compilers: no less than their peak together."""
    total = 0
    with suppress(psutil.Error):
        for process in parent.children(recursive=True):
            with suppress(OSError):
                found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                total += int(found[1]) << 10 if found else 0
    return total


def tune(model: SuiteModel, path: Path, plan: Path, options: list[str]) -> tuple[dict[str, Any], float, int]:
    """The job, its wall time and its peak memory."""
    dims = [f"--dim={name}={size}" for name, size in model.dims.items()]
    command = [Path(sys.executable).with_name("intarsia"), "tune", path, "-o", plan, "--json", *dims, *options]
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        start, peak = time.monotonic(), 0
        process = psutil.Popen(command, stdout=output, env={**os.environ, "INTARSIA_HOME": home})
        while process.poll() is None:
            peak = max(peak, high_water_bytes(process))
            time.sleep(0.5)
        if process.returncode:
            raise SystemExit(f"tuning {model.name} failed")
        output.seek(0)
        return json.load(output), time.monotonic() - start, peak


def measure(model: SuiteModel, threads: int, backends: list[str], folder: Path) -> Row:
    path = model.path(DEFAULT_FOLDER)
    if not path.exists():  # in another process, so that PyTorch's threads are gone before anything is timed
        subprocess.run([sys.executable, "-m", "benchmarks.suite", model.name], check=True, stdout=sys.stderr)
    plan = folder / f"{model.name}-{threads}.plan"
    options = ["--device=cpu", f"--threads={threads}", *(f"--backend={name}" for name in backends)]
    job, seconds, peak = tune(model, path, plan, options)
    plan.with_suffix(".json").write_text(json.dumps(job))
    command = [sys.executable, "-m", "benchmarks.peers", model.name, str(path), str(plan), str(threads)]
    times = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    elsewhere = [part for part in job["partitions"] if part["backend"] != "c"]
    return Row(
        model=model.name,
        threads=threads,
        plan_us=times["plan"],
        onnxruntime_us=times["onnxruntime"],
        openvino_us=times["openvino"],
        error=times["error"],
        generated_share=1 - sum(part["cost_us"] for part in elsewhere) / job["predicted_us"],
        fallback_nodes=sum(len(part["nodes"]) for part in elsewhere),
        tune_seconds=seconds,
        peak_bytes=peak,
        allowed_bytes=4 * sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")) + 10**9,
    )


def misses(rows: list[Row], whole_suite: bool) -> list[str]:
    found = [f"{row.model} is at {row.ratio:.2f} of the better peer's speed" for row in rows if row.ratio < LEAST_RATIO]
    found += [f"{row.model} took too much memory" for row in rows if row.peak_bytes >= row.allowed_bytes]
    wins = {row.model for row in rows if row.ratio >= CLEAR_WIN and row.generated_share > 0.5}
    if whole_suite and len(wins) < CLEAR_WINS_WANTED:
        found.append(f"only {len(wins)} models reach {CLEAR_WIN} on generated kernels")
    return found


def main() -> None:
    suite = [model.name for model in SUITE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=suite, help=f"any of {', '.join(MODELS)}; default: the suite")
    parser.add_argument("--threads", type=int, action="append", help="repeatable; default: the usable cores")
    parser.add_argument("--backend", action="append", default=[], help="as for `intarsia tune`")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="for plans and results")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for threads in arguments.threads or [cpu_device().cores]:
        for name in arguments.models:
            rows.append(measure(MODELS[name], threads, arguments.backend, arguments.folder))
            print(rows[-1], file=sys.stderr)
            (arguments.folder / "results.json").write_text(json.dumps([asdict(row) for row in rows], indent=1))
    print(f"{cpu_device().model} ({cpu_device().isa})\n", HEADER, *rows, sep="\n")
    print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(row.ratio for row in rows):.2f}")
    if missed := misses(rows, set(suite) <= set(arguments.models)):
        raise SystemExit("Targets missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
