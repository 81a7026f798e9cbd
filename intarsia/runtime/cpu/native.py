"""Loads shared libraries from bytes."""

from __future__ import annotations

import _ctypes
import ctypes
import itertools
import os
import weakref

from intarsia.errors import UnavailableError

_loaded: weakref.WeakValueDictionary[bytes, Library] = weakref.WeakValueDictionary()
_serial_numbers = itertools.count()


class Library:
    """Unloaded when collected, since a job tries thousands."""

    def __init__(self, binary: bytes) -> None:
        # A file in memory needs no folder that is writable, or that allows programs.
        with open(os.memfd_create("intarsia-kernel"), "wb") as file:
            file.write(binary)
            file.flush()
            try:
                self.functions = ctypes.CDLL(_unused_path(file.fileno()))
            except OSError as error:
                raise UnavailableError(f"its native code does not load here: {error}") from error
        weakref.finalize(self, _ctypes.dlclose, self.functions._handle).atexit = False

    def address(self, name: str) -> int:
        return ctypes.cast(self.functions[name], ctypes.c_void_p).value or 0


def _unused_path(descriptor: int) -> str:
    """`dlopen` answers a path that it has seen with the library that it loaded then, and descriptors are reused.

    Holding one open for each library could exhaust them, so a serial number is spelt in steps that lead nowhere.
    """
    steps = "".join(".//" if bit == "1" else "./" for bit in f"{next(_serial_numbers):b}")
    return f"/proc/self/fd/{steps}{descriptor}"


def load_library(binary: bytes) -> Library:
    return _loaded.get(binary) or _loaded.setdefault(binary, Library(binary))
