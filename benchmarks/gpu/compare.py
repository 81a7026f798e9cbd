"""`make bench DEVICE=cuda`: tunes each model from nothing, then times its plan against PyTorch. It resumes."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.gpu.steps import CommandStep, StepLog, StepResult, as_json, python, table
from benchmarks.gpu.tuning import cold_tune_step, inputs_of, model_step, plan_of
from benchmarks.suite import SUITE
from intarsia.devices.cpu import usable_cores

LEAST_SPEED_UPS = {1: 1.3, 32: 1.1}  # geometric means over the suite, in float16
MOST_TUNE_SECONDS = {"bert-base": 180, "resnet50": 180}  # at batch 1
_NAMES = [model.name for model in SUITE]
_STEP_SECONDS = 1800
_HEADER = (
    *("Model", "Batch", "Plan, ms", "torch.compile, ms", "Eager graph, ms", "Speed-up"),
    *("Error", "torch.compile's error", "Cold tune, s"),
)


@dataclass(frozen=True)
class SuiteCase:
    name: str
    batch: int
    precision: str

    def model(self, folder: Path) -> Path:
        return folder / f"{self.name}-{self.batch}.onnx"

    def step(self, kind: str) -> str:
        return f"{kind}-{self.name}-{self.batch}.{self.precision}"

    def times(self, results: Mapping[str, StepResult]) -> dict[str, float]:
        """The faster of eager PyTorch's layouts counts."""
        found = dict(results.get(self.step("race"), StepResult("")).data.get("times_us", {}))
        if eager := [time for label, time in found.items() if label.startswith("eager")]:
            found["eager"] = min(eager)
        return found

    def speed_up(self, results: Mapping[str, StepResult]) -> float | None:
        """None unless the plan was right and every peer ran."""
        if results.get(self.step("race"), StepResult("not run")).problem:
            return None
        times = self.times(results)
        return min(times["compile"], times["eager"]) / times["plan"]

    def tune_seconds(self, results: Mapping[str, StepResult]) -> float | None:
        tuned = results.get(self.step("tune"))
        return tuned.seconds if tuned and tuned.data else None


def verdicts(cases: Sequence[SuiteCase], results: Mapping[str, StepResult]) -> list[tuple[str, bool]]:
    """A sentence for each figure that has a target, and whether it misses it. A part of the suite misses none."""
    found = []
    for batch in sorted({case.batch for case in cases}):
        ratios = [ratio for case in cases if case.batch == batch and (ratio := case.speed_up(results))]
        if ratios:
            mean, target = statistics.geometric_mean(ratios), LEAST_SPEED_UPS.get(batch)
            text = f"Batch {batch}, {len(ratios)} of {len(_NAMES)} models: the geometric mean is {mean:.2f}"
            judged = target is not None and len(ratios) == len(_NAMES) and cases[0].precision == "fp16"
            found.append((f"{text}; the target is {target}" if judged else text, judged and mean < (target or 0)))
    for case in cases:
        if case.batch == 1 and (limit := MOST_TUNE_SECONDS.get(case.name)) and (taken := case.tune_seconds(results)):
            found.append((f"A cold tune of {case.name} took {taken:.0f} s; the target is {limit} s", taken >= limit))
    return found


def _report(cases: Sequence[SuiteCase], results: Mapping[str, StepResult]) -> str:
    def shown(value: float | None, form: str, scale: float = 1) -> str:
        return "" if value is None else format(value * scale, form)

    rows = []
    for case in (case for case in cases if case.step("tune") in results):
        errors = results.get(case.step("race"), StepResult("")).data.get("errors", {})
        times = [shown(case.times(results).get(label), ".3f", 1e-3) for label in ("plan", "compile", "eager")]
        quality = [shown(errors.get(label), ".0e") for label in ("plan", "compile")]
        ratio, tuning = shown(case.speed_up(results), ".2f"), shown(case.tune_seconds(results), ".0f")
        rows.append([case.name, case.batch, *times, ratio, *quality, tuning])
    facts = {result.data["device"] for result in results.values() if "device" in result.data}
    facts |= {f"PyTorch {result.data['torch']}" for result in results.values() if "torch" in result.data}
    lines = [f"{text}{' (missed)' * missed}." for text, missed in verdicts(cases, results)]
    lines += [f"{name}: {result.problem}." for name, result in results.items() if result.problem]
    title = f"# {', '.join([*sorted(facts), cases[0].precision])}"
    return "\n".join([title, "", table(_HEADER, rows), *(f"- {line}" for line in lines), ""])


def _run(case: SuiteCase, log: StepLog, device: str, tune_options: Sequence[str]) -> None:
    model = case.model(log.folder)
    plan = plan_of(model, case.precision)
    if inputs_of(model).exists() and not (plan.exists() and log.passed(case.step("tune"))):
        log.run(cold_tune_step(model, device, case.precision, _STEP_SECONDS, *tune_options))
    if plan.exists():
        command = python("benchmarks.gpu.race", case.name, model, device, case.precision)
        log.run(CommandStep(case.step("race"), command, _STEP_SECONDS, as_json))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=_NAMES, help=f"any of {', '.join(_NAMES)}; default: all")
    parser.add_argument("--batch", type=int, action="append", help="repeatable; default: 1 and 32")
    parser.add_argument("--precision", choices=("fp32", "tf32", "fp16", "bf16"), default="fp16")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--budget", type=float, help="as for `intarsia tune`")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--again", action="store_true", help="drop these models' results, and do not resume")
    parser.add_argument("--folder", type=Path, help="default: build/bench-DEVICE")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(_NAMES):
        parser.error(f"there is no model {', '.join(sorted(unknown))}; choose from {', '.join(_NAMES)}")
    batches, precision = arguments.batch or list(LEAST_SPEED_UPS), arguments.precision
    everything = [
        SuiteCase(name, batch, precision) for batch in sorted({*LEAST_SPEED_UPS, *batches}) for name in _NAMES
    ]
    cases = [SuiteCase(name, batch, precision) for batch in batches for name in arguments.models]
    folder = arguments.folder or Path(f"build/bench-{arguments.device}")
    log = StepLog(folder.resolve(), arguments.minutes, partial(_report, everything))
    for name in [case.step(kind) for case in cases for kind in ("tune", "race")] * arguments.again:
        log.results.pop(name, None)

    waiting = [case for case in cases if not log.passed(case.step("race"))]
    exports = [
        model_step(case.name, model, _STEP_SECONDS, f"--batch={case.batch}")
        for case in waiting
        if not inputs_of(model := case.model(log.folder)).exists()
    ]
    with ThreadPoolExecutor(max(usable_cores() // 2, 1)) as pool:
        list(pool.map(log.run, exports))
    for case in waiting:
        _run(case, log, arguments.device, [f"--budget={arguments.budget}"] if arguments.budget else [])
    print(_report(everything, log.results))
    finished = all(log.passed(case.step(kind)) for case in cases for kind in ("tune", "race"))
    raise SystemExit(not finished or any(missed for _, missed in verdicts(everything, log.results)))


if __name__ == "__main__":
    main()
