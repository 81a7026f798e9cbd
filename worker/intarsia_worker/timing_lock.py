"""Keeps the workers of one host from timing on the same device at once."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from intarsia_store.periodic import periodically
from intarsia_store.queue.lease import lease_ms

_PULSE_SECONDS = 0.25


class TimingLock:
    def __init__(self, device_name: str) -> None:
        # Neither INTARSIA_HOME nor TMPDIR, which differ between the users of one device.
        folder = Path(os.environ.get("INTARSIA_LOCK_DIR") or "/tmp")
        stem = f"{folder}/intarsia-{quote(device_name, safe='')}"
        self._device = _LeasedLock(stem)
        self._next_in_line = _LeasedLock(f"{stem}.next")

    @contextmanager
    def held(self, check: Callable[[], None]) -> Iterator[None]:
        """`check` is called while waiting, and may raise to give up."""
        with ExitStack() as stack:
            # A busy worker retakes the device the instant it lets go. Queueing first gives the other its turn.
            with self._next_in_line.held(check):
                stack.enter_context(self._device.held(check))
            yield


class _LeasedLock:
    """A paused process keeps its file locks. So a holder keeps touching the file, and if it stops for a whole lease,
    the others move on to the next file of the series."""

    def __init__(self, stem: str) -> None:
        self._stem = stem
        self._last_pulses: dict[str, tuple[int, float]] = {}  # a file's time stamp, and when we first saw it

    @contextmanager
    def held(self, check: Callable[[], None]) -> Iterator[None]:
        locks = (FileLock(f"{self._stem}.{number}.lock", mode=0o666) for number in count())
        lock = next(each for each in locks if self._acquire(each, check))
        try:
            os.utime(lock.lock_file)
            with periodically(lambda: os.utime(lock.lock_file), _PULSE_SECONDS):
                yield
        finally:
            lock.release()

    def _acquire(self, lock: FileLock, check: Callable[[], None]) -> bool:
        """False if its holder is paused."""
        while True:
            check()
            with suppress(Timeout):
                lock.acquire(blocking=False)
                self._last_pulses.pop(lock.lock_file, None)
                return True
            if self._silent_seconds(lock.lock_file) > lease_ms() / 1000:
                return False
            time.sleep(0.05)

    def _silent_seconds(self, file: str) -> float:
        stamp, now = os.stat(file).st_mtime_ns, time.monotonic()
        if file not in self._last_pulses or self._last_pulses[file][0] != stamp:
            self._last_pulses[file] = stamp, now
        return now - self._last_pulses[file][1]
