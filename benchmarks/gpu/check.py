"""`make gpu-check`: the GPU tests, two tunes, bandwidth and the sanitizer. It stops after nine minutes, and resumes."""

from __future__ import annotations

import argparse
import fnmatch
import json
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.gpu.steps import OUT_OF_TIME, CommandStep, Finding, StepLog, StepResult, as_json, python, table
from benchmarks.gpu.tuning import cold_tune_step, inputs_of, model_step, plan_of
from intarsia.devices.cpu import usable_cores

MODELS = ("squeezenet", "minilm")
_TESTS = Path("tests/cuda")
_JOBS = _TESTS / "test_jobs_on_a_card.py"
_SANITIZERS = ("memcheck", "racecheck")


def _judge_doctor(device: str, output: str) -> Finding:
    found = json.loads(output)
    offer = next((offer for offer in found["devices"] if offer["device"]["kind"] == device), None)
    if offer is None:
        return {}, found["cuda_unavailable"]
    backends = {backend["name"]: backend["version"] or backend["unavailable"] for backend in offer["backends"]}
    return {"device": offer["device"], "backends": backends}, ""


def _judge_tests(device: str, output: str) -> Finding:
    counts = {outcome: int(count) for count, outcome in re.findall(r"(\d+) (passed|skipped)", output)}
    return counts, "no test ran" if device == "cuda" and not counts.get("passed") else ""


def _tests(name: str, device: str, seconds: float, *arguments: object, tool: str = "") -> CommandStep:
    command = python("pytest", "-m", "gpu", "-q", "--tb=short", "-p", "no:cacheprovider", *arguments)
    return CommandStep(name, [*_sanitizer(tool, device), *command], seconds, partial(_judge_tests, device))


def _sanitizer(tool: str, device: str) -> list[str]:
    """Libraries probe the driver with calls that fail, so only what kernels do is reported."""
    if not tool or device != "cuda":
        return []
    return ["compute-sanitizer", *f"--tool {tool} --error-exitcode 9 --report-api-errors no --launch-timeout 0".split()]


def phases_of(device: str, folder: Path) -> list[dict[str, Callable[[], CommandStep]]]:
    """The steps by name, those that teach the most first. A phase's steps run side by side, so what is timed is alone.

    A step is made only when it is about to run, since making a tune deletes its last plan.
    """
    files = [path for path in sorted(_TESTS.glob("test_*.py")) if "mark.gpu" in path.read_text() and path != _JOBS]
    workers = f"--numprocesses={usable_cores() // 4}"
    models = {name: folder / f"{name}.onnx" for name in MODELS}
    doctor = python("intarsia_cli", "doctor", "--json")
    bandwidth = python("benchmarks.gpu.bandwidth", f"--device={device}", *["--megabytes=4"] * (device == "cpu"))
    budget = f"--budget={60 if device == 'cuda' else 3}"

    def phase(*steps: CommandStep) -> dict[str, Callable[[], CommandStep]]:
        return {step.name: partial(replace, step) for step in steps}

    return [
        phase(
            CommandStep("devices", doctor, 60, partial(_judge_doctor, device), {"INTARSIA_HOME": str(folder / "home")}),
            *(_tests(path.stem, device, 150, path, workers) for path in files),
            *(model_step(name, model, 60, "--skeleton") for name, model in models.items()),
        ),
        *(
            {f"tune-{name}.fp16": partial(cold_tune_step, model, device, "fp16", 120, budget)}
            for name, model in models.items()
        ),
        phase(CommandStep("bandwidth", bandwidth, 45, as_json)),
        *(
            phase(CommandStep(f"calls-{name}", python("benchmarks.gpu.calls", model, device), 30, as_json))
            for name, model in models.items()
        ),
        phase(
            *(_tests(f"{tool}-kernels", device, 150, *files, "-k", "generated", tool=tool) for tool in _SANITIZERS),
            *(CommandStep(f"memcheck-{name}", _run_plan(model, device), 60) for name, model in models.items()),
        ),
        phase(_tests("jobs-ranges", device, 240, _JOBS, workers, "-k", "ranges")),
        phase(_tests("jobs-small", device, 240, _JOBS, workers, "-k", "not hazard and not ranges")),
        phase(_tests("jobs-hazards", device, 300, _JOBS, workers, "-k", "hazard")),
    ]


def run_phases(
    log: StepLog, phases: Sequence[Mapping[str, Callable[[], CommandStep]]], wanted: Callable[[str], bool]
) -> list[StepResult]:
    results: list[StepResult] = []
    for phase in phases:
        names = list(filter(wanted, phase))
        if log.seconds_left <= 0:
            results += [log.record(name, StepResult(OUT_OF_TIME)) for name in names]
            continue
        with ThreadPoolExecutor(usable_cores()) as pool:
            results += pool.map(log.run, [phase[name]() for name in names])
    return results


def _run_plan(model: Path, device: str) -> list[str]:
    files = [plan_of(model, "fp16"), "--inputs", inputs_of(model), "-o", model.with_suffix(".out.npz")]
    return [*_sanitizer("memcheck", device), *python("intarsia_cli", "run", *files)]


def _summary(data: Mapping[str, object]) -> str:
    def text(value: object) -> str:
        if isinstance(value, dict):
            return f"({_summary(value)})"
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{key} {text(value)}" for key, value in data.items() if value and key != "notes")


def _report(results: Mapping[str, StepResult]) -> str:
    rows = [
        (name, result.problem or "passed", f"{result.seconds:.0f}", _summary(result.data))
        for name, result in results.items()
    ]
    return "# GPU check\n\n" + table(("Step", "Result", "Seconds", "Figures"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help="names or globs. Default: all that have not yet passed")
    parser.add_argument("--again", action="store_true", help="drop the earlier results, and do not resume")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--folder", type=Path, default=Path("build/gpu-check"))
    parser.add_argument("--minutes", type=float, default=9, help="for all the steps together")
    arguments = parser.parse_args()
    log = StepLog(arguments.folder.resolve(), arguments.minutes, _report)
    phases = phases_of(arguments.device, log.folder)
    names = [name for phase in phases for name in phase]
    named = {name for pattern in arguments.steps for name in fnmatch.filter(names, pattern)}
    if arguments.steps and not named:
        parser.error(f"no step matches {' '.join(arguments.steps)}; choose from {', '.join(names)}")
    if arguments.again:
        log.results.clear()
    results = run_phases(log, phases, named.__contains__ if named else lambda name: not log.passed(name))
    print(_report(log.results), f"Written to {log.folder / 'report.md'}", sep="\n")
    if log.seconds_left <= 0:
        print("The time was up. Run it again to continue.")
    raise SystemExit(any(result.problem for result in results))


if __name__ == "__main__":
    main()
