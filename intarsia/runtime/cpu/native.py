"""Builds C into shared libraries with the system's compiler, and loads them from bytes."""

from __future__ import annotations

import _ctypes
import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from intarsia.errors import IntarsiaError, UnavailableError
from intarsia.paths import home

_loaded: weakref.WeakValueDictionary[bytes, Library] = weakref.WeakValueDictionary()
_loading = threading.Lock()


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


class Library:
    """Unloaded when collected, since a job tries thousands."""

    def __init__(self, binary: bytes) -> None:
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(binary)
            file.flush()
            try:
                self.functions = ctypes.CDLL(file.name)
            except OSError as error:
                raise UnavailableError(f"its native code does not load here: {error}") from error
        weakref.finalize(self, _ctypes.dlclose, self.functions._handle).atexit = False

    def address(self, name: str) -> int:
        return ctypes.cast(self.functions[name], ctypes.c_void_p).value or 0


def load_library(binary: bytes) -> Library:
    with _loading:
        library = _loaded.get(binary)
        if library is None:
            library = _loaded[binary] = Library(binary)
        return library
