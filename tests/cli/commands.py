"""Runs the `intarsia` command as a user would."""

import re
import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests.store.waiting import PATIENCE_SECONDS, has_ended, wait_until

_COMMAND = [sys.executable, "-m", "intarsia_cli"]


def intarsia(*arguments, **options):
    command = [*_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, **options)


@contextmanager
def started(*arguments, **options):
    """In a process group of its own, as a shell would start it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*_COMMAND, *map(str, arguments)], process_group=0, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, pattern):
    seen = []
    for line in process.stderr:
        seen.append(line)
        if match := re.search(pattern, line):
            return match
    raise AssertionError(f"the command ended without printing {pattern!r}:\n{''.join(seen)}")


def descendants(process):
    return [each.pid for each in psutil.Process(process.pid).children(recursive=True)]


def wait_until_all_ended(pids):
    assert pids
    wait_until(lambda: all(map(has_ended, pids)), "the command's processes to end")


def error_of(result, status):
    assert (result.returncode, "Traceback" in result.stderr) == (status, False), result.stderr
    return result.stderr
