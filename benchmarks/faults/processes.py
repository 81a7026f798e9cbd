"""Runs the `intarsia` command, and ends whatever it has started."""

import os
import re
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.store.waiting import wait_until

_BUSY_MACHINE = {"INTARSIA_RETAKES": "0"}  # the run itself disturbs every timing


class Processes:
    def __init__(self, folder):
        self._folder = folder
        self._logs = {}

    def start(self, *arguments, **environment):
        log = self._folder / f"{len(self._logs):02}-{arguments[0]}.log"
        with log.open("wb") as output:
            command = [sys.executable, "-m", "intarsia_cli", *map(str, arguments)]
            process = subprocess.Popen(
                command, stdout=output, stderr=output, env=os.environ | _BUSY_MACHINE | environment
            )
        self._logs[process] = log
        return process

    def output(self, process):
        return self._logs[process].read_text()

    def wait_for_line(self, process, pattern):
        wait_until(lambda: process.poll() is not None or re.search(pattern, self.output(process)), repr(pattern))
        match = re.search(pattern, self.output(process))
        assert match, self.output(process)
        return match

    def close(self):
        for process in self._logs:
            kill_with_descendants(process)


def kill_with_descendants(process):
    if process.poll() is None:
        for each in [process, *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()
