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
from intarsia.paths import home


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


def build_library(source: str, flags: Sequence[str]) -> bytes:
    name = hashlib.sha256(repr((source, flags, compiler_version())).encode()).hexdigest()
    cached = home() / "cache" / "c" / f"{name}.so"
    with suppress(FileNotFoundError):
        os.utime(cached)  # workers trim the cache by age
        return cached.read_bytes()
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
        command = [*_compiler(), *flags, "-shared", "-fPIC", "-pipe", "-s", "-xc", "-", "-o", "kernel.so", "-lm"]
        result = subprocess.run(command, input=source, capture_output=True, text=True, cwd=folder, check=False)
        if result.returncode:
            raise CompileError(f"the C compiler failed: {result.stderr[-600:]}")
        binary = Path(folder, "kernel.so").read_bytes()
        Path(folder, "kernel.so").replace(cached)
    return binary


def build_team_library() -> bytes:
    return build_library(files("intarsia.runtime.cpu").joinpath("team.c").read_text(), ("-O2", "-pthread"))
