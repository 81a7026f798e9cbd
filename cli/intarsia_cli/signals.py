"""Lets a command tidy up when it is told to stop."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    """Stands in for KeyboardInterrupt, which typer would turn into an exit code of its own."""


@contextmanager
def interruptible() -> Iterator[None]:
    """The first Ctrl-C or SIGTERM raises `Interrupted`. A second ends the process at once."""

    def interrupt(*_: object) -> None:
        _restore_defaults()
        raise Interrupted

    for number in _SIGNALS:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        _restore_defaults()


def _restore_defaults() -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)
