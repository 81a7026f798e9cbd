"""The one way in which tests find outside programs.

A test that lacks its program is skipped, with the package to install. While the tests run, these programs cannot be
started by name alone, so a test that forgets to ask here fails even on a machine that has them all.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

# What the README asks for, and what every Linux system has.
ALWAYS_PRESENT = {"cc", "make", "sh", "cat", "cp", "sleep", "true"}
# The Debian packages that each program needs. `.ci/run` installs them.
PACKAGES = {
    "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
    "chromium": "chromium",
    "curl": "curl",
    "g++": "g++",
    "gcc": "gcc",
    "git": "git",
    "helm": "helm",
    "initdb": "postgresql",
    "openssl": "openssl",
    "pg_dump": "postgresql",
    "pg_restore": "postgresql",
    "pgbouncer": "pgbouncer",
    "postgres": "postgresql",
    "qemu-aarch64": "qemu-user",
    "redis-server": "redis-server",
    "setarch": "util-linux",
    "setpriv": "util-linux",
    "systemd-analyze": "systemd",
    "unshare": "util-linux",
}
_HIDING_FOLDER = "hidden-programs"
_TESTS = str(Path(__file__).parents[1])


def program(name):
    """The program's path. Without it, the test is skipped."""
    folders = [folder for folder in os.get_exec_path() if _HIDING_FOLDER not in folder]
    off_path = ["/usr/sbin", *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)]
    packages = PACKAGES[name]
    return shutil.which(name, path=os.pathsep.join(folders + off_path)) or pytest.skip(
        f"needs {name}: install {packages}"
    )


def path_with(*names):
    """A PATH for a script or a tool that starts these programs by name."""
    return os.pathsep.join([*(os.path.dirname(program(name)) for name in names), os.environ["PATH"]])


def hide_programs(parent):
    """A PATH on which each program in `PACKAGES` fails, unless the user chose it as the compiler."""
    (folder := parent / _HIDING_FOLDER).mkdir()
    for name in PACKAGES.keys() - set(os.environ.get("CC", "").split()):
        (folder / name).write_text(f'#!/bin/sh\necho "{_advice(name)}" >&2\nexit 127\n')
        (folder / name).chmod(0o755)
    return os.pathsep.join([str(folder), os.environ["PATH"]])


def refuse_undeclared_programs(event, arguments):
    """An audit hook, which also catches the programs that `PACKAGES` does not list."""
    if event == "subprocess.Popen" and "/" not in (name := os.fsdecode(arguments[0])) and name not in ALWAYS_PRESENT:
        caller = sys._getframe(1)
        while caller.f_globals["__name__"] == "subprocess":
            caller = caller.f_back
        assert not caller.f_code.co_filename.startswith(_TESTS), _advice(name)


def _advice(name):
    return f"a test must find {name} through tests/support/programs.py"
