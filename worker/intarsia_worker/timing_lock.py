"""Keeps the workers of one host from timing on the same device at once."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from urllib.parse import quote

from filelock import lock_descriptor

from intarsia.errors import IntarsiaError
from intarsia_store.periodic import periodically
from intarsia_store.queue.lease import lease_ms

_PULSE_SECONDS = 0.25


class TimingLockError(IntarsiaError):
    """The folder for the locks cannot be used."""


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
        self._last_pulses: dict[int, tuple[int, float]] = {}  # a file's time stamp, and when we first saw it

    @contextmanager
    def held(self, check: Callable[[], None]) -> Iterator[None]:
        for number in count():
            with _shared_file(f"{self._stem}.{number}.lock") as descriptor:
                if descriptor is not None and self._acquire(descriptor, number, check):
                    os.utime(descriptor)
                    with periodically(partial(os.utime, descriptor), _PULSE_SECONDS):
                        yield
                    return

    def _acquire(self, descriptor: int, number: int, check: Callable[[], None]) -> bool:
        """False if its holder is paused."""
        while True:
            check()
            if lock_descriptor(descriptor, blocking=False):
                self._last_pulses.pop(number, None)
                return True
            if self._silent_seconds(descriptor, number) > lease_ms() / 1000:
                return False
            time.sleep(0.05)

    def _silent_seconds(self, descriptor: int, number: int) -> float:
        stamp, now = os.fstat(descriptor).st_mtime_ns, time.monotonic()
        if number not in self._last_pulses or self._last_pulses[number][0] != stamp:
            self._last_pulses[number] = stamp, now
        return now - self._last_pulses[number][1]


@contextmanager
def _shared_file(path: str) -> Iterator[int | None]:
    """Opens a file that every account may lock, or gives None if the name is taken by something that we cannot use.

    `FileLock` refuses another account's file in a sticky folder such as /tmp, and so may the kernel, given O_CREAT.
    """
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with suppress(FileExistsError), open(path, "xb") as created:
            os.fchmod(created.fileno(), 0o666)  # whatever our umask
    except OSError as error:
        raise TimingLockError(
            f"it cannot create the lock file {path}: {error.strerror}; set INTARSIA_LOCK_DIR to a writable folder"
        ) from error
    with ExitStack() as stack:
        descriptor = None
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)  # which releases the lock
        yield descriptor
