import pytest

from intarsia_worker.timing_lock import TimingLock


class GaveUpError(Exception):
    pass


def is_free(lock):
    """Whether the lock can be had without being asked again and again whether to go on waiting."""
    asked = []

    def check():
        asked.append(None)
        if len(asked) > 3:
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
