"""Sharded plans: predicted beside measured time on two MPI ranks, and the placement search on an 8 by 8 mesh."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx

from benchmarks.compare import Tuned, tune
from benchmarks.suite import DEFAULT_FOLDER, MODELS, SuiteModel
from benchmarks.tables import table
from intarsia.devices.cpu import cpu_device
from tests.sharding.models import transformer_block

MOST_MISPREDICTION = 0.2
MOST_SEARCH_SECONDS = 60
BLOCK = SuiteModel("block", lambda path: onnx.save(transformer_block(tokens=128, width=768, heads=12), path))

Run = Callable[..., Tuned]
Row = dict[str, object]


def memory_limit(model: SuiteModel, share: float) -> str:
    files = DEFAULT_FOLDER.glob(f"{model.path(DEFAULT_FOLDER).name}*")
    return f"--memory-limit={int(share * sum(file.stat().st_size for file in files))}"


def on_two_ranks(run: Run, model: SuiteModel) -> Iterator[Row]:
    job = run(model, "--mesh=x=2", memory_limit(model, 2 / 3)).job
    if job["latency_us"] is None:
        raise SystemExit("two ranks need two cores and the extra `mpi`")
    report, ratio = job["sharding"], job["predicted_us"] / job["latency_us"]
    kinds = Counter(item["kind"].replace("_", "-") for item in report["collectives"])
    times = {
        "Compute": report["compute_us"],
        "Sending": report["communication_us"],
        "Predicted": job["predicted_us"],
        "Measured": job["latency_us"],
        "One device": min(filter(None, job["baselines"].values()), default=float("nan")),
    }
    yield {
        "Model": model.name,
        "Collectives": ", ".join(f"{count} {kind}" for kind, count in kinds.items()),
        **{f"{name}, ms": f"{us / 1000:.2f}" for name, us in times.items()},
        "Predicted / measured": f"{ratio:.2f}",
        "Error": f"{job['max_error']:.0e}",
        "Target": "met" if abs(ratio - 1) <= MOST_MISPREDICTION else "missed",
    }


def on_a_large_mesh(run: Run, model: SuiteModel) -> Iterator[Row]:
    """The first job fills the cache. The others have links of their own, so that they cannot reuse its placements."""
    run(model, "--mesh=x=8,y=8", "--link=x=5,10", "--link=y=5,10")
    for label, limits in {"None": [], "A tenth of the weights": [memory_limit(model, 0.1)]}.items():
        tuned = run(model, "--mesh=x=8,y=8", "--link=x=2,25", "--link=y=2,25", *limits, "--budget=0")
        report = tuned.job["sharding"]
        yield {
            "Model": model.name,
            "Memory limit": label,
            "Search, s": f"{report['search_seconds']:.1f}",
            "Gap": f"{report['search_gap']:.1%}",
            "Whole job, s": f"{tuned.seconds:.0f}",
            "Target": "met" if report["search_seconds"] < MOST_SEARCH_SECONDS else "missed",
        }


PARTS = {"ranks": (on_two_ranks, ["block", "bert-base"]), "search": (on_a_large_mesh, ["bert-base"])}


def main() -> None:
    models = {BLOCK.name: BLOCK, **MODELS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--model", action="append", choices=models, help="repeatable")
    parser.add_argument("--backend", action="append", default=[], help="as for `intarsia tune`")
    parser.add_argument("--budget", type=float, help="as for `intarsia tune`")
    arguments = parser.parse_args()
    measure, default_names = PARTS[arguments.part]
    names = arguments.model or default_names
    common = ["--device=cpu", "--threads=1", *(f"--backend={name}" for name in arguments.backend)]
    common += [] if arguments.budget is None else [f"--budget={arguments.budget}"]
    BLOCK.ensure(DEFAULT_FOLDER)
    if exported := [name for name in names if name in MODELS]:  # elsewhere, so that PyTorch's threads end
        subprocess.run([sys.executable, "-m", "benchmarks.suite", *exported], check=True, stdout=sys.stderr)
    with tempfile.TemporaryDirectory() as home:

        def run(model: SuiteModel, *options: str) -> Tuned:
            tuned = tune(model, Path(home, "sharded.plan"), [*common, *options], home)
            print(*tuned.job["notes"], sep="\n", file=sys.stderr)
            return tuned

        rows = [row for name in names for row in measure(run, models[name])]
    print(f"{cpu_device().model} ({cpu_device().isa})\n", table(rows), sep="\n")
    raise SystemExit(any(row["Target"] == "missed" for row in rows))


if __name__ == "__main__":
    main()
