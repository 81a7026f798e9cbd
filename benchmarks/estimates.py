"""Judges the cost model, with each model left out in turn.

Each model is first tuned alone, from an empty database. It is then estimated from the other models' costs. With
`--tune` it is also tuned again with those costs present, and that plan is raced against the first.

A shared host's speed wanders, so one job's race is no truth to judge by. All the plans take turns after each estimate,
and a model's true latency is its median over the whole benchmark. The error against the job's race is given too.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import intarsia
from benchmarks.peers import Runner, interleave
from benchmarks.suite import DEFAULT_FOLDER, MODELS, SUITE
from benchmarks.tables import table
from intarsia.frontend.importer import import_model
from intarsia.measure.features import features_of
from intarsia.measure.samples import first_sample

_DUELS = 11
_ROUNDS_AFTER_EACH = 3


@dataclass(frozen=True)
class ColdTune:
    """Its files are kept, so that a change to the cost model can be judged without tuning again."""

    model: Path
    dims: dict[str, int]
    flags: list[str]
    folder: Path

    def ensure(self) -> None:
        if not self.export.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory() as home:
                (self.folder / "job.json").write_text(self.run(home, "tune", "-o", self.folder / "plan"))
                command(home, "db", "export", self.export)

    def run(self, home: str, verb: str, *more: object) -> str:
        dims = (f"--dim={name}={size}" for name, size in self.dims.items())
        return command(home, verb, self.model, *dims, *self.flags, *more, "--json")

    def runner(self, plan: Path | None = None) -> Runner:
        return partial(intarsia.load_plan(plan or self.folder / "plan").run, self._feeds)

    @cached_property
    def _feeds(self) -> dict[str, Any]:
        return first_sample(import_model(self.model, self.dims), {})

    @property
    def export(self) -> Path:
        return self.folder / "costs.jsonl"

    @property
    def latency_us(self) -> float:
        return float(json.loads((self.folder / "job.json").read_text())["latency_us"])

    @property
    def timings(self) -> list[dict[str, Any]]:
        costs = (json.loads(line).get("cost", {}) for line in self.export.read_text().splitlines())
        return [cost for cost in costs if cost.get("cost_us")]


def command(home: str, *arguments: object) -> str:
    words = [sys.executable, "-m", "intarsia_cli", *map(str, arguments)]
    done = subprocess.run(words, env={**os.environ, "INTARSIA_HOME": home}, capture_output=True, text=True)
    if done.returncode and "too little data" not in done.stderr:
        sys.exit(done.stderr)
    return done.stdout


def roofline_us(tune: ColdTune, others: list[ColdTune]) -> float:
    """Each node takes the longer of its arithmetic and its traffic, at the best rates that the others reached."""

    def moved(features: dict[str, float]) -> float:
        return sum(features.get(f"{role}_bytes", 0) for role in ("input", "weight", "output"))

    rows = [row for other in others for row in other.timings]
    rates = [
        sorted(amount(row["features"]) / row["cost_us"] for row in rows)
        for amount in (lambda f: f.get("flops", 0), moved)
    ]
    flops_per_us, bytes_per_us = (each[int(0.95 * len(each))] for each in rates)
    graph = import_model(tune.model, tune.dims)
    nodes = (features_of(graph.extract([index]), {}) for index in range(len(graph.nodes)))
    return sum(max(node.get("flops", 0) / flops_per_us, moved(node) / bytes_per_us) for node in nodes)


def warm_tune(tune: ColdTune, home: str) -> dict[str, str]:
    job = json.loads(tune.run(home, "tune", "-o", plan := Path(home, "plan")))
    rows = json.loads(command(home, "costs", "--job", job["id"], "--outcome", "ok", "--limit", 0, "--json"))
    rivals = {"cold": tune.runner(), "warm": tune.runner(plan)}
    duels = (interleave(rivals, rounds=2) for _ in range(_DUELS))
    return {
        "Schedules, alone": str(len(tune.timings)),
        "With the others' costs": f"{len(rows)} ({len(rows) / len(tune.timings):.0%})",
        "Latency over the first plan's": f"{statistics.median(each['warm'] / each['cold'] for each in duels):.3f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[each.name for each in SUITE], help="the suite's names, or files")
    parser.add_argument("--tune", action="store_true", help="also count the schedules that a second tune measures")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--folder", type=Path, default=Path("build/estimates"), help="delete it to tune afresh")
    arguments = parser.parse_args()
    flags, tunes = [f"--threads={arguments.threads}"] * bool(arguments.threads), {}
    for name in arguments.models:
        file, dims = (MODELS[name].ensure(DEFAULT_FOLDER), MODELS[name].dims) if name in MODELS else (Path(name), {})
        tunes[file.stem] = ColdTune(file, dims, flags, arguments.folder / f"{file.stem}-{arguments.threads or 'all'}")
        tunes[file.stem].ensure()
    runners = {name: tune.runner() for name, tune in tunes.items()}
    others = {name: [each for each in tunes.values() if each is not tune] for name, tune in tunes.items()}
    answers, warm, rounds = {}, [], []
    for name, tune in tunes.items():
        with tempfile.TemporaryDirectory() as home:
            for other in others[name]:
                command(home, "db", "import", other.export)
            start = time.perf_counter()
            answers[name] = json.loads(tune.run(home, "estimate")), time.perf_counter() - start
            warm += [{"Model": name, **warm_tune(tune, home)}] if arguments.tune else []
        rounds += [interleave(runners, rounds=1) for _ in range(_ROUNDS_AFTER_EACH)]
    estimates, errors, held = [], [], 0
    for name, (found, seconds) in answers.items():
        tune, known = tunes[name], found["latency_us"] is not None
        truth = statistics.median(each[name] for each in rounds)
        errors.append(found["latency_us"] / truth - 1 if known else float("inf"))
        held += known and found["low_us"] <= truth <= found["high_us"]
        estimates.append(
            {
                "Model": name,
                "Tuned, ms": f"{truth / 1000:.2f}",
                "Estimate, ms": f"{found['latency_us'] / 1000:.2f}" if known else found["reason"],
                "Interval, ms": f"{found['low_us'] / 1000:.2f} to {found['high_us'] / 1000:.2f}" if known else "",
                "Error": f"{errors[-1]:+.0%}",
                "Roofline's error": f"{roofline_us(tune, others[name]) / truth - 1:+.0%}",
                "Error against its job's race": f"{found['latency_us'] / tune.latency_us - 1:+.0%}" if known else "",
                "Exact share": f"{found['exact_share']:.0%}",
                "Seconds": f"{seconds:.1f}",
            }
        )
    sizes = list(map(abs, errors))
    print(table(estimates))
    print(f"\nThe median error is {statistics.median(sizes):.1%}, and the largest {max(sizes):.1%}.")
    print(f"The interval held {held} of {len(sizes)}.")
    if warm:
        print(f"\n{table(warm)}")


if __name__ == "__main__":
    main()
