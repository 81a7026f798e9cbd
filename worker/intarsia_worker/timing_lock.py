"""Keeps the workers of one host from timing on the same device at once."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout


class TimingLock:
    def __init__(self, device_name: str) -> None:
        # Neither INTARSIA_HOME nor TMPDIR, which differ between the users of one device.
        folder = Path(os.environ.get("INTARSIA_LOCK_DIR") or "/tmp")
        stem = f"intarsia-{quote(device_name, safe='')}"
        self._device = FileLock(folder / f"{stem}.lock", mode=0o666)
        self._next_in_line = FileLock(folder / f"{stem}.next.lock", mode=0o666)

    @contextmanager
    def held(self, check: Callable[[], None]) -> Iterator[None]:
        """`check` is called while waiting, and may raise to give up."""
        with ExitStack() as stack:
            # A busy worker retakes the device the instant it lets go. Queueing first gives the other its turn.
            with _acquired(self._next_in_line, check):
                stack.enter_context(_acquired(self._device, check))
            yield


@contextmanager
def _acquired(lock: FileLock, check: Callable[[], None]) -> Iterator[None]:
    while not lock.is_locked:
        check()
        with suppress(Timeout):
            lock.acquire(timeout=0.2)
    try:
        yield
    finally:
        lock.release()
