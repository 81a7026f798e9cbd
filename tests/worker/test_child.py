import os
import signal
from contextlib import closing

import pytest

from intarsia.errors import BadInputError
from intarsia.isolation.child import Child, ChildFailedError
from intarsia.isolation.memory import child_memory_limit
from intarsia.jobs import Outcome
from tests.store.waiting import PATIENCE_SECONDS, has_ended, wait_until
from tests.worker import misbehaviour


@pytest.fixture
def child():
    with closing(Child(memory_limit=200 << 20)) as opened:
        yield opened


def call(child, function, *arguments, **options):
    return child.call(function, *arguments, **({"timeout": PATIENCE_SECONDS} | options))


def test_the_process_outlives_its_calls_and_our_own_errors(child):
    pid = call(child, os.getpid)
    with pytest.raises(BadInputError, match="axis 0 has no size"):
        call(child, misbehaviour.refuse)
    assert call(child, os.getpid) == pid != os.getpid()
    child.close()
    assert has_ended(pid)


def test_a_call_after_a_preload_gets_its_own_answer(child):
    pid = call(child, os.getpid)
    assert not call(child, misbehaviour.has_imported, "colorsys")
    child.preload("colorsys")
    assert call(child, misbehaviour.has_imported, "colorsys") is True
    assert call(child, os.getpid) == pid


@pytest.mark.parametrize(
    ("function", "outcome", "detail"),
    [
        (misbehaviour.segfault, Outcome.CRASHED, r"(?s)Segmentation fault.*last words$"),
        (misbehaviour.divide_by_zero, Outcome.CRASHED, "^ZeroDivisionError: division by zero$"),
        (misbehaviour.hoard, Outcome.OUT_OF_MEMORY, "more than 200 MiB"),
        (misbehaviour.allocate_too_much, Outcome.OUT_OF_MEMORY, "no room"),
        (misbehaviour.be_killed, Outcome.OUT_OF_MEMORY, "killed from outside"),
    ],
)
def test_a_failure_has_its_outcome_and_the_next_call_gets_a_new_process(child, function, outcome, detail):
    pid = call(child, os.getpid)
    with pytest.raises(ChildFailedError, match=detail) as failure:
        call(child, function)
    assert failure.value.outcome is outcome
    assert len(failure.value.detail) < 3000
    assert has_ended(pid)
    assert call(child, os.getpid) != pid


def test_a_hang_is_killed_with_the_processes_that_it_started(child, tmp_path):
    pid_file = tmp_path / "pid"
    with pytest.raises(ChildFailedError, match="did not finish") as failure:
        call(child, misbehaviour.spin_with_a_compiler, pid_file, timeout=2)
    assert failure.value.outcome is Outcome.HUNG
    wait_until(lambda: has_ended(int(pid_file.read_text())), "the compiler to be killed")


def test_a_death_between_calls_is_not_blamed_on_the_next(child):
    pid = call(child, os.getpid)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: has_ended(pid), "the child to die")
    assert call(child, os.getpid) != pid


def test_its_output_does_not_reach_the_terminal(child, capfd):
    assert call(child, misbehaviour.chatter) == "answer"
    assert capfd.readouterr() == ("", "")


def test_the_memory_limit_can_be_set(monkeypatch):
    monkeypatch.setenv("INTARSIA_CHILD_MEMORY_MIB", "512")
    assert child_memory_limit() == 512 << 20
    monkeypatch.setenv("INTARSIA_CHILD_MEMORY_MIB", "2G")
    with pytest.raises(BadInputError, match="INTARSIA_CHILD_MEMORY_MIB"):
        child_memory_limit()
