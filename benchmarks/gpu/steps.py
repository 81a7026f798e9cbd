"""Runs commands as *steps*: each in a process group of its own, under a time limit, with its result saved at once."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

GRACE_SECONDS = 5  # for an interrupted command to say what it found
OUT_OF_TIME = "not run: time was up"
_FORMAT = 1
_TAIL_CHARACTERS = 6000

Finding = tuple[dict[str, Any], str]
"""A step's figures, and what is wrong with them, if anything."""


def python(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", module, *map(str, arguments)]


@dataclass(frozen=True)
class CommandStep:
    name: str
    command: Sequence[str]
    seconds: float
    judge: Callable[[str], Finding] = lambda _: ({}, "")  # of its standard output, if it exits with 0
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class StepResult:
    problem: str  # empty if it passed
    seconds: float = 0
    data: dict[str, Any] = field(default_factory=dict)
    output: str = ""  # the end of it, if there was a problem


def as_json(output: str) -> Finding:
    """For our own scripts, which print their figures last, with `problem` among them if there is one."""
    data = json.loads(output.splitlines()[-1])
    return data, data.pop("problem", "")


class StepLog:
    """The results in a folder. `results.json` and `report.md` are written again after every step."""

    def __init__(self, folder: Path, minutes: float, report: Callable[[Mapping[str, StepResult]], str]) -> None:
        self.folder, self._report = folder, report
        self._deadline = time.monotonic() + 60 * minutes
        self._lock = threading.Lock()
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        saved = folder / "results.json"
        steps = json.loads(saved.read_text())["steps"] if saved.exists() else {}
        self.results = {name: StepResult(**fields) for name, fields in steps.items()}

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic() - GRACE_SECONDS

    def passed(self, name: str) -> bool:
        return name in self.results and not self.results[name].problem

    def run(self, step: CommandStep) -> StepResult:
        seconds = min(step.seconds, self.seconds_left)
        return self.record(step.name, self._execute(step, seconds) if seconds > 0 else StepResult(OUT_OF_TIME))

    def record(self, name: str, result: StepResult) -> StepResult:
        with self._lock:
            self.results[name] = result
            steps = {name: asdict(result) for name, result in self.results.items()}
            self._write("results.json", json.dumps({"format": _FORMAT, "steps": steps}, indent=1))
            self._write("report.md", self._report(self.results) + _failures(self.results))
            print(f"{name}: {result.problem or 'passed'} ({result.seconds:.0f} s)", file=sys.stderr, flush=True)
        return result

    def _write(self, name: str, text: str) -> None:
        partial = self.folder / f"{name}.partial"
        partial.write_text(text)
        partial.replace(self.folder / name)

    def _execute(self, step: CommandStep, seconds: float) -> StepResult:
        logs = [self.folder / "logs" / f"{step.name}.{stream}" for stream in ("out", "err")]
        start = time.monotonic()
        with logs[0].open("wb") as stdout, logs[1].open("wb") as stderr:
            environment = {**os.environ, "PYTHONUNBUFFERED": "1", **step.environment}
            try:
                process = subprocess.Popen(step.command, stdout=stdout, stderr=stderr, env=environment, process_group=0)
            except OSError as error:
                return StepResult(f"cannot start {step.command[0]}: {error.strerror}")
            problem = _wait(process, seconds)
        taken, data = time.monotonic() - start, {}
        output, errors = (log.read_text(errors="replace") for log in logs)
        if not problem:
            try:
                data, problem = step.judge(output)
            except (LookupError, ValueError) as error:
                problem = f"its output cannot be read: {error!r}"
        tail = errors[-_TAIL_CHARACTERS:] + output[-_TAIL_CHARACTERS:]
        return StepResult(problem, taken, data, tail if problem else "")


def _wait(process: subprocess.Popen[bytes], seconds: float) -> str:
    try:
        return f"exited with {process.returncode}" if process.wait(seconds) else ""
    except subprocess.TimeoutExpired:
        return f"stopped after {seconds:.0f} s"
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGINT)
            process.wait(GRACE_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _failures(results: Mapping[str, StepResult]) -> str:
    return "".join(
        f"\n## {name}: {result.problem}\n\n````\n{result.output.strip()}\n````\n"
        for name, result in results.items()
        if result.output
    )


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
