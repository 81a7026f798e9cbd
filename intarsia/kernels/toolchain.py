"""Builds C into shared libraries with the system's compiler."""

from __future__ import annotations

import hashlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from intarsia.errors import IntarsiaError, UnavailableError
from intarsia.kernels.version import code_digest
from intarsia.paths import create_home, home

_LINK_FLAGS = ("-shared", "-fPIC", "-pipe", "-s")
_TEAM_FLAGS = ("-O2", "-pthread")


class CompileError(IntarsiaError):
    """The compiler rejected generated source."""


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


@cache
def compiler_version() -> str:
    try:
        result = subprocess.run([*_compiler(), "--version"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UnavailableError(f"no C compiler ({error}); install gcc or clang, or set CC") from error
    return result.stdout.partition("\n")[0]


def _command(flags: Sequence[str]) -> list[str]:
    return [*_compiler(), *flags, *_LINK_FLAGS]


@cache
def toolchain_version(flags: tuple[str, ...]) -> str:
    """Changes with the compiler, any flag (those in `CC` too), and the code of the threads that run a kernel."""
    options = [word for word in _command(flags) if word.startswith("-")]
    return code_digest(_team_source(), compiler_version(), options, _TEAM_FLAGS)


def build_library(source: str, flags: Sequence[str]) -> bytes:
    name = hashlib.sha256(repr((source, _command(flags)[1:], compiler_version())).encode()).hexdigest()
    cached = home() / "cache" / "c" / f"{name}.so"
    with suppress(FileNotFoundError):
        os.utime(cached)  # workers trim the cache by age
        return cached.read_bytes()
    create_home(home())
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
        command = [*_command(flags), "-xc", "-", "-o", "kernel.so", "-lm"]
        result = subprocess.run(command, input=source, capture_output=True, text=True, cwd=folder, check=False)
        if result.returncode:
            raise CompileError(f"the C compiler failed: {result.stderr[-600:]}")
        binary = Path(folder, "kernel.so").read_bytes()
        Path(folder, "kernel.so").replace(cached)
    return binary


def build_team_library() -> bytes:
    return build_library(_team_source(), _TEAM_FLAGS)


def _team_source() -> str:
    return files("intarsia.runtime.cpu").joinpath("team.c").read_text()
