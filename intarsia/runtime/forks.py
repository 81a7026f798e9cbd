"""Keeps loaded plans working across `fork`, after which the child has none of its parent's other threads."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar
from weakref import WeakSet

T = TypeVar("T")


class ProcessLocal(Generic[T]):
    """A value that each process makes for itself on first use: a lock, or something that owns threads."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._value: T | None = None
        self._lock = threading.Lock()
        _process_locals.add(self)

    def get(self) -> T:
        if self._value is None:
            with self._lock:
                if self._value is None:
                    self._value = self._make()
        return self._value

    def abandon(self) -> None:
        """The value is leaked, even at exit, since its destructor would wait for threads that are not there."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._value))
        self._value, self._lock = None, threading.Lock()


_process_locals: WeakSet[ProcessLocal[Any]] = WeakSet()


def _abandon_inherited() -> None:
    for local in list(_process_locals):
        local.abandon()


os.register_at_fork(after_in_child=_abandon_inherited)


class ForkBarrier:
    """A context for the calls into a library whose threads belong to the whole process.

    A fork waits until no thread is inside, and then calls `shut_down`, which must end those threads.
    """

    def __init__(self, shut_down: Callable[[], None]) -> None:
        self._shut_down = shut_down
        self._entrance = threading.Lock()
        self._left = threading.Condition()
        self._inside = 0
        reopen = self._entrance.release
        os.register_at_fork(before=self._close, after_in_parent=reopen, after_in_child=reopen)

    def __enter__(self) -> None:
        with self._entrance, self._left:
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._left:
            self._inside -= 1
            self._left.notify()

    def _close(self) -> None:
        self._entrance.acquire()
        with self._left:
            self._left.wait_for(lambda: not self._inside)
        self._shut_down()
