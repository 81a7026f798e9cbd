"""A replaceable process that runs functions under time and memory limits.

Celery's solo pool ignores time limits, and a kernel may crash or spin with the GIL held, so the limits are enforced
from outside. The process is reused, with whatever it has cached, until something goes wrong.
"""

from __future__ import annotations

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar, cast

import psutil

from intarsia.errors import IntarsiaError
from intarsia.jobs import Outcome

T = TypeVar("T")

_POLL_SECONDS = 0.1
_LONGEST_GAP_SECONDS = 1
_IMPORT_SECONDS = 300  # apart from the call's own limit, or a cold start would be stored as a hang
_TAIL_BYTES = 2000

_log = logging.getLogger(__name__)


class ChildFailedError(IntarsiaError):
    """The child process died, or was killed for its time or memory. The next call gets a new one."""

    def __init__(self, outcome: Outcome, detail: str) -> None:
        super().__init__(outcome, detail)
        self.outcome = outcome  # CRASHED, HUNG or OUT_OF_MEMORY
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class Child:
    """Call it from a thread that lasts: Linux kills the process when the thread that started it ends."""

    def __init__(self, memory_limit: int, environment: Mapping[str, str] | None = None) -> None:
        self._memory_limit = memory_limit
        self._environment = environment or {}
        self._process: _Process | None = None

    def call(
        self, function: Callable[..., T], *arguments: Any, timeout: float, check: Callable[[], None] = lambda: None
    ) -> T:
        """`check` is called several times a second. Whatever it raises kills the process and is passed on."""
        if self._process is None or not self._process.alive:
            self.close()
            self._process = _Process(self._memory_limit, self._environment)
        try:
            while self._process.unread:
                self._process.unread = self._process.receive(_IMPORT_SECONDS, check)[0] == "started"
            self._process.send((function, arguments))
            kind, value = self._process.receive(_IMPORT_SECONDS, check)
            if kind == "started":
                kind, value = self._process.receive(timeout, check)
            if kind not in ("returned", "raised"):
                summary, trace = value
                _log.warning("the child process failed\n%s", trace)
                raise ChildFailedError(Outcome(kind), summary)
        except BaseException:
            self.close()
            raise
        if kind == "raised":
            raise value
        return cast("T", value)

    def preload(self, module: str) -> None:
        """Has a running child import a module, without waiting for that."""
        if self._process is not None and not self._process.unread:
            self._process.send((_import, (module,)))
            self._process.unread = True

    @property
    def resident_bytes(self) -> int:
        return 0 if self._process is None else self._process.resident_bytes()

    def close(self) -> None:
        """End the process and free its memory. The next call starts another."""
        if self._process is not None:
            self._process.close()
            self._process = None


def _import(module: str) -> None:
    import_module(module)


class _Process:
    def __init__(self, memory_limit: int, environment: Mapping[str, str]) -> None:
        self._memory_limit = memory_limit
        self._tail = b""
        self.unread = False  # whether the answer to a `preload` is still to come
        self._output, their_output = os.pipe()
        os.set_blocking(self._output, False)
        ours, theirs = socket.socketpair()
        with theirs, open(their_output, "wb") as output:
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-m", "intarsia.isolation.child_main", str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONUNBUFFERED": "1", **environment},
                start_new_session=True,  # so that its compilers can be killed with it
            )
        self._usage = psutil.Process(self._popen.pid)
        self._connection = Connection(ours.detach())
        self.send(sys.path)

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    def send(self, message: object) -> None:
        self._read_output()
        self._tail = b""
        with suppress(ConnectionError):  # `receive` will find out how it died
            self._connection.send(message)

    def receive(self, timeout: float, check: Callable[[], None]) -> tuple[str, Any]:
        waited, looked = 0.0, time.monotonic()
        while self._connection not in wait([self._connection, self._output], _POLL_SECONDS):
            self._read_output()
            check()
            # A long gap means that we were paused, perhaps with the child, and that is no hang.
            waited += min(time.monotonic() - looked, _LONGEST_GAP_SECONDS)
            looked = time.monotonic()
            if waited > timeout:
                raise ChildFailedError(Outcome.HUNG, f"did not finish within {timeout:g} s")
            if self.resident_bytes() > self._memory_limit:
                detail = f"used more than {self._memory_limit >> 20} MiB; INTARSIA_CHILD_MEMORY_MIB sets that limit"
                raise ChildFailedError(Outcome.OUT_OF_MEMORY, detail)
        try:
            return cast("tuple[str, Any]", self._connection.recv())
        except (EOFError, OSError):
            raise self._cause_of_death() from None

    def close(self) -> None:
        self._kill()
        self._connection.close()
        os.close(self._output)

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        self._popen.wait()

    def resident_bytes(self) -> int:
        try:
            return self._usage.memory_info().rss
        except psutil.NoSuchProcess:
            return 0

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            self._tail = (self._tail + os.read(self._output, 1 << 20))[-_TAIL_BYTES:]

    def _cause_of_death(self) -> ChildFailedError:
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(5)  # its socket may close a moment before it exits
        self._kill()
        self._read_output()
        status = self._popen.returncode
        if status == -signal.SIGKILL:
            # Not the kernel's own doing, so it must be an outcome that expires.
            return ChildFailedError(Outcome.OUT_OF_MEMORY, "was killed from outside, most likely for lack of memory")
        cause = f"died of signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        tail = self._tail.decode(errors="replace").strip()
        return ChildFailedError(Outcome.CRASHED, f"{cause}; its last output: {tail}" if tail else cause)
