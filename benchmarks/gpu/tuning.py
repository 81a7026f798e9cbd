"""The steps that the check and the benchmark share. Run as a script, it writes a model and inputs for it."""

from __future__ import annotations

import argparse
import json
import shutil
from functools import partial
from pathlib import Path

import onnx

from benchmarks.gpu.steps import CommandStep, Finding, python
from benchmarks.skeleton import seeded
from benchmarks.suite import write_seeded
from intarsia.frontend.files import write_arrays
from intarsia.frontend.importer import import_model
from intarsia.measure.samples import first_sample, second_sample

_REPORTED = ("latency_us", "copies_us", "predicted_us", "max_error", "tolerance", "measured", "outcomes", "notes")


def inputs_of(model: Path) -> Path:
    return model.with_suffix(".npz")


def plan_of(model: Path, precision: str) -> Path:
    return model.with_suffix(f".{precision}.plan")


def model_step(name: str, model: Path, seconds: float, *options: str) -> CommandStep:
    return CommandStep(f"write-{model.stem}", python("benchmarks.gpu.tuning", name, model, *options), seconds)


def cold_tune_step(model: Path, device: str, precision: str, seconds: float, *options: str) -> CommandStep:
    """With no stored cost and no cached binary."""
    plan = plan_of(model, precision)
    home = plan.with_suffix(".home")
    shutil.rmtree(home, ignore_errors=True)
    plan.unlink(missing_ok=True)
    choices = [f"--device={device}", f"--precision={precision}", f"--inputs={inputs_of(model)}", *options]
    command = python("intarsia_cli", "tune", model, "-o", plan, "--json", *choices)
    return CommandStep(f"tune-{plan.stem}", command, seconds, partial(_judge_job, device), {"INTARSIA_HOME": str(home)})


def _judge_job(device: str, output: str) -> Finding:
    job = json.loads(output)
    costs: dict[str, float] = {}
    for part in job["partitions"]:
        costs[part["backend"]] = costs.get(part["backend"], 0) + part["cost_us"]
    data = {"device": job["device"]["model"], "backends_us": costs, **{key: job[key] for key in _REPORTED}}
    problems = [
        f"{count} {outcome}" for outcome in ("wrong", "crashed", "hung") if (count := job["outcomes"].get(outcome))
    ]
    if device == "cuda" and "onnxruntime" in costs:
        problems.append("part of the plan is left to ONNX Runtime")
    return data, ", ".join(problems)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a model of the suite with seeded weights, and its inputs.")
    parser.add_argument("name")
    parser.add_argument("model", type=Path)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--batch", type=int, default=1)
    size.add_argument("--skeleton", action="store_true", help="from its skeleton, which needs no PyTorch")
    arguments = parser.parse_args()
    if arguments.skeleton:
        onnx.save(seeded(arguments.name), arguments.model)
    else:
        write_seeded(arguments.name, arguments.model, arguments.batch)
    graph = import_model(arguments.model, {})
    write_arrays(inputs_of(arguments.model), second_sample(graph, first_sample(graph, {}), {}))


if __name__ == "__main__":
    main()
