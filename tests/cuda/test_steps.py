"""The GPU check's steps are isolated and saved at once, and the benchmark claims only what it measured."""

import json
import sys

import psutil
import pytest

from benchmarks.gpu import check
from benchmarks.gpu.compare import SuiteCase, verdicts
from benchmarks.gpu.steps import CommandStep, StepLog, StepResult, as_json
from benchmarks.suite import SUITE

# It starts a process that outlives it, and then hangs.
HANGS = "import subprocess, time; print(subprocess.Popen(['sleep', '60']).pid); time.sleep(60)"


def step(name, code, seconds=60, **more):
    return CommandStep(name, [sys.executable, "-c", code], seconds, **more)


def test_no_failure_hides_another_step(tmp_path):
    log = StepLog(tmp_path, 5, lambda results: " ".join(results))
    steps = [
        step("crash", "raise ValueError('the cause')"),
        step("hang", HANGS, seconds=2),
        CommandStep("absent", [str(tmp_path / "absent")], 60),
        step("garbled", "print('no JSON')", judge=as_json),
        step("slow", """print('{"share": 0.5, "problem": "too slow"}')""", judge=as_json),
        step("fine", """print('noise'); print('{"share": 0.9}')""", judge=as_json),
    ]
    for count, item in enumerate(steps, 1):
        log.run(item)
        assert len(json.loads((tmp_path / "results.json").read_text())["steps"]) == count

    results = StepLog(tmp_path, 5, str).results
    assert [name for name, result in results.items() if not result.problem] == ["fine"]
    assert (results["slow"].data, results["fine"].data) == ({"share": 0.5}, {"share": 0.9})
    assert "ValueError: the cause" in (tmp_path / "report.md").read_text()
    orphan = int((tmp_path / "logs" / "hang.out").read_text())
    assert not psutil.pid_exists(orphan) or psutil.Process(orphan).status() == psutil.STATUS_ZOMBIE


def test_a_step_past_the_deadline_is_not_started(tmp_path):
    result = StepLog(tmp_path, 0, str).run(step("late", f"open({str(tmp_path / 'ran')!r}, 'w')"))
    assert "time was up" in result.problem and not (tmp_path / "ran").exists()


def test_the_check_resumes_and_tunes_before_its_slowest_steps(tmp_path, monkeypatch):
    ran = []

    def execute(log, step, seconds):
        ran.append(step.name)
        log._deadline -= 600 * step.name.startswith("tune-squeezenet")
        return StepResult("")

    monkeypatch.setattr(StepLog, "_execute", execute)
    monkeypatch.setattr(sys, "argv", ["check", "--folder", str(tmp_path)])
    (tmp_path / "minilm.fp16.plan").touch()
    with pytest.raises(SystemExit, match="True"):
        check.main()
    assert ran[-1] == "tune-squeezenet.fp16" and not any("check" in name or "jobs" in name for name in ran)
    assert (tmp_path / "minilm.fp16.plan").exists()
    with pytest.raises(SystemExit, match="False"):
        check.main()
    assert sorted(ran) == sorted(name for phase in check.phases_of("cuda", tmp_path) for name in phase)


def test_the_fastest_peer_counts_and_only_the_whole_suite_is_judged():
    cases = [SuiteCase(model.name, 1, "fp16") for model in SUITE]
    times = {"plan": 100, "compile": 150, "eager": 140, "eager channels last": 120}
    results = {case.step("race"): StepResult("", data={"times_us": times}) for case in cases}
    assert verdicts(cases, results) == [("Batch 1, 8 of 8 models: the geometric mean is 1.20; the target is 1.3", True)]
    results[cases[0].step("race")] = StepResult("compile failed", data={"times_us": {"plan": 1, "eager": 140}})
    assert verdicts(cases, results) == [("Batch 1, 7 of 8 models: the geometric mean is 1.20", False)]
