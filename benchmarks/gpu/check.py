"""`make gpu-check`: the GPU tests, the sanitizer, the kernels' bandwidth and two tunes, in under ten minutes."""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from benchmarks.gpu.steps import CommandStep, Finding, StepLog, StepResult, as_json, python, table
from benchmarks.gpu.tuning import cold_tune_step, inputs_of, model_step, plan_of
from intarsia.devices.cpu import usable_cores

MODELS = ("squeezenet", "minilm")
_TESTS = Path("tests/cuda")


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


def _phases(device: str, folder: Path, wanted: list[str]) -> list[list[CommandStep]]:
    """The steps of a phase run side by side. Whatever is timed has the device to itself."""

    def is_wanted(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in wanted)

    files = [path for path in sorted(_TESTS.glob("test_*.py")) if "mark.gpu" in path.read_text()]
    workers = f"--numprocesses={usable_cores() // 4}"
    models = {name: folder / f"{name}.onnx" for name in MODELS}
    doctor = python("intarsia_cli", "doctor", "--json")
    bandwidth = python("benchmarks.gpu.bandwidth", f"--device={device}", *["--megabytes=4"] * (device == "cpu"))
    phases = [
        [
            CommandStep("devices", doctor, 60, partial(_judge_doctor, device), {"INTARSIA_HOME": str(folder / "home")}),
            *(_tests(path.stem, device, 150, path, workers) for path in files if "jobs" not in path.name),
            *(
                _tests(f"{tool}-kernels", device, 150, *files, "-k", "generated and not jobs", tool=tool)
                for tool in ("memcheck", "racecheck")
            ),
            *(model_step(name, model, 60, "--skeleton") for name, model in models.items()),
        ],
        [CommandStep("bandwidth", bandwidth, 45, as_json)],
        *(
            [cold_tune_step(model, device, "fp16", 120, f"--budget={60 if device == 'cuda' else 3}")]
            for name, model in models.items()
            if is_wanted(f"tune-{name}.fp16")  # making the step deletes the last plan
        ),
        [CommandStep(f"memcheck-{name}", _run_plan(model, device), 30) for name, model in models.items()],
        *([_tests(path.stem, device, 600, path)] for path in files if "jobs" in path.name),
    ]
    return [chosen for phase in phases if (chosen := [step for step in phase if is_wanted(step.name)])]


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
    parser.add_argument("steps", nargs="*", help="names or globs; the other steps keep their results. Default: all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--folder", type=Path, default=Path("build/gpu-check"))
    parser.add_argument("--minutes", type=float, default=9, help="for all the steps together")
    arguments = parser.parse_args()
    log = StepLog(arguments.folder.resolve(), arguments.minutes, _report)
    phases = _phases(arguments.device, log.folder, arguments.steps or ["*"])
    if not phases:
        parser.error(f"no step matches {' '.join(arguments.steps)}; the report lists their names")
    if not arguments.steps:
        log.results.clear()
    results: list[StepResult] = []
    for phase in phases:
        with ThreadPoolExecutor(usable_cores()) as pool:
            results += pool.map(log.run, phase)
    print(_report(log.results), f"Written to {log.folder / 'report.md'}", sep="\n")
    raise SystemExit(any(result.problem for result in results))


if __name__ == "__main__":
    main()
