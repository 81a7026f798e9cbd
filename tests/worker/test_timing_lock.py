import signal
import subprocess
import sys
import time

import pytest

from intarsia_worker.timing_lock import TimingLock, TimingLockError


class GaveUpError(Exception):
    pass


def is_free(lock):
    """Whether the lock can be had without being asked again and again whether to go on waiting."""
    asked = []

    def check():
        asked.append(None)
        if len(asked) > 4:
            raise GaveUpError

    try:
        with lock.held(check):
            return True
    except GaveUpError:
        return False


@pytest.fixture(autouse=True)
def _own_locks(tmp_path, monkeypatch):
    monkeypatch.setenv("INTARSIA_LOCK_DIR", str(tmp_path))


def test_workers_with_different_homes_share_a_devices_lock(monkeypatch, tmp_path):
    ours = TimingLock("cpu")
    monkeypatch.setenv("INTARSIA_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "elsewhere"))
    theirs = TimingLock("cpu")
    with ours.held(lambda: None):
        assert not is_free(theirs)
        assert is_free(TimingLock("cuda-MIG/1"))
    assert is_free(theirs)
    assert is_free(ours)


HOLDER = """
from intarsia_worker.timing_lock import TimingLock
with TimingLock("cpu").held(lambda: None):
    print(flush=True)
    input()
"""


def test_a_slow_holder_is_waited_for_and_a_paused_one_is_passed(monkeypatch):
    monkeypatch.setenv("INTARSIA_LEASE_SECONDS", "2")
    ours, theirs = TimingLock("cpu"), TimingLock("cpu")

    def until(seconds):
        deadline = time.monotonic() + seconds

        def check():
            if time.monotonic() > deadline:
                raise GaveUpError

        return check

    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            with pytest.raises(GaveUpError), ours.held(until(2.5)):
                pass
            holder.send_signal(signal.SIGSTOP)
            with ours.held(until(60)), pytest.raises(GaveUpError), theirs.held(until(2.5)):
                pass  # those who have passed it still take turns
            assert is_free(ours) and is_free(theirs)
        finally:
            holder.kill()


def test_a_name_that_something_else_has_taken_is_passed_over_untouched(tmp_path):
    (tmp_path / "intarsia-cpu.0.lock").symlink_to(tmp_path / "target")
    (tmp_path / "intarsia-cpu.1.lock").mkdir()
    with TimingLock("cpu").held(lambda: None):
        assert not is_free(TimingLock("cpu"))
    assert not (tmp_path / "target").exists()


def test_a_folder_that_cannot_be_used_names_the_setting(monkeypatch):
    monkeypatch.setenv("INTARSIA_LOCK_DIR", f"{__file__}/locks")
    with pytest.raises(TimingLockError, match="set INTARSIA_LOCK_DIR"):
        is_free(TimingLock("cpu"))
