"""Functions for the child process to run."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from intarsia.errors import BadInputError


def segfault():
    print("x" * 200_000)
    print("last words", file=sys.stderr)
    ctypes.string_at(1)


def spin_with_a_compiler(pid_file):
    compiler = subprocess.Popen(["sleep", "600"])
    Path(pid_file).write_text(str(compiler.pid))
    ctypes.PyDLL(None).sleep(600)  # holds the GIL


def hoard():
    held = b"x" * (400 << 20)
    time.sleep(600)
    return held


def allocate_too_much():
    raise MemoryError("no room")


def be_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def refuse():
    raise BadInputError("axis 0 has no size")


def divide_by_zero():
    return 1 / 0


def chatter():
    print("noise" * 100_000)
    os.write(2, b"native noise")
    return "answer"


def wait_for(gate):
    """Tells the test that it is running, then runs until the test lets it go."""
    Path(f"{gate}.pid.new").write_text(str(os.getpid()))
    os.replace(f"{gate}.pid.new", f"{gate}.pid")
    while not os.path.exists(gate):
        time.sleep(0.02)


def has_imported(module):
    return module in sys.modules
