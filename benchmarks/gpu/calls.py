"""Times each way to call a saved float16 plan, and prints JSON: the host's time to queue a run, and its latency."""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import intarsia
from benchmarks.gpu.tuning import inputs_of, plan_of
from intarsia.devices.cuda import import_cupy
from intarsia.frontend.files import read_arrays


def _times(run: Callable[[], object], wait: Callable[[], None], runs: int) -> dict[str, float]:
    queued, ended = [], []
    for _ in range(runs):
        start = time.perf_counter()
        run()
        queued.append(time.perf_counter() - start)
        wait()
        ended.append(time.perf_counter() - start)
    return {"call_us": statistics.median(queued) * 1e6, "latency_us": statistics.median(ended) * 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("device", choices=("cpu", "cuda"))
    arguments = parser.parse_args()
    plan, arrays = intarsia.load_plan(plan_of(arguments.model, "fp16")), read_arrays(inputs_of(arguments.model))
    ways: dict[str, tuple[Callable[[], object], Callable[[], None]]] = {
        "host arrays": (partial(plan.run, arrays), plan.synchronize)
    }
    if arguments.device == "cuda":
        on_device = {name: import_cupy().asarray(value) for name, value in arrays.items()}
        bound = plan.bind(on_device)
        ways["device arrays"] = partial(plan.run, on_device), plan.synchronize
        ways["bound"] = bound.run, bound.synchronize
    runs = 200 if arguments.device == "cuda" else 5
    print(json.dumps({name: _times(*way, runs) for name, way in ways.items()}))


if __name__ == "__main__":
    main()
