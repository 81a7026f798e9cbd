"""Loads shared libraries from bytes."""

from __future__ import annotations

import _ctypes
import ctypes
import tempfile
import threading
import weakref

from intarsia.errors import UnavailableError

_loaded: weakref.WeakValueDictionary[bytes, Library] = weakref.WeakValueDictionary()
_loading = threading.Lock()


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
