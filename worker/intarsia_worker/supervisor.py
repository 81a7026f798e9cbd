"""Keeps a worker process running beside an embedded service."""

from __future__ import annotations

import json
import logging
import os
import subprocess
import sys
import threading
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path

from intarsia.errors import BadInputError, IntarsiaError
from intarsia.paths import create_home
from intarsia_store.settings import Settings
from intarsia_worker.spec import WorkerSpec

_STOP_SECONDS = 15

_log = logging.getLogger(__name__)


class LocalWorker:
    """Starts at once. Its log goes to the file, or with None to standard error."""

    def __init__(self, settings: Settings, spec: WorkerSpec, log: Path | None) -> None:
        self._settings = settings
        self._spec = spec
        self._log = log
        self._id: str | None = None
        self._stopping = False
        self._starting = threading.Lock()
        self._process = self._start()

    def wait_until_ready(self) -> None:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            where = f"{self._log} has the details" if self._log else "its log is above"
            raise IntarsiaError(f"the worker exited with {self._process.wait()} while starting; {where}")
        answer = json.loads(line)
        if "error" in answer:
            raise (BadInputError if answer["bad_input"] else IntarsiaError)(answer["error"])
        self._id = answer["id"]

    def replace_if_dead(self) -> str | None:
        """Returns the id of the worker that died, if one did."""
        with self._starting:
            if self._stopping or self._process.poll() is None:
                return None
            _log.warning("the worker exited with %d, so another is starting", self._process.returncode)
            dead = self._id
            self._end()
            self._process = self._start()
        try:
            self.wait_until_ready()
        except IntarsiaError as error:
            _log.warning("%s", error)
        return dead

    def close(self) -> None:
        with self._starting:
            self._stopping = True
        self._end()

    def _start(self) -> subprocess.Popen[bytes]:
        create_home(self._settings.home)
        with self._log.open("ab") if self._log else nullcontext() as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "intarsia_worker", json.dumps(asdict(self._spec))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | self._settings.as_environment(),
                start_new_session=True,  # Ctrl-C is for the command, which then stops things in order
            )

    def _end(self) -> None:
        assert self._process.stdin is not None
        with self._process:
            self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)
            self._process.kill()
