"""Loads a plan, or a model in ONNX Runtime, in this fresh process, and prints the time and the peak memory as JSON."""

from __future__ import annotations

import argparse
import json
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_RUNS = 3

Loader = Callable[[Path], Callable[[dict[str, Any]], Any]]


def plan_loader() -> Loader:
    from intarsia import load_plan

    return lambda path: load_plan(path).run


def onnxruntime_loader(threads: int) -> Loader:
    import onnxruntime

    def load(path: Path) -> Callable[[dict[str, Any]], Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda feeds: session.run(None, feeds)

    return load


def peak_bytes(pid: int) -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) << 10 if found else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("threads", type=int)
    arguments = parser.parse_args()
    feeds = dict(np.load(arguments.inputs))
    load = plan_loader() if arguments.file.suffix == ".plan" else onnxruntime_loader(arguments.threads)
    start = time.perf_counter()
    run = load(arguments.file)
    run(feeds)  # so that work put off until the first call counts
    seconds = time.perf_counter() - start
    for _ in range(_RUNS):
        run(feeds)
    print(json.dumps({"seconds": seconds, "bytes": peak_bytes(os.getpid())}))


if __name__ == "__main__":
    main()
