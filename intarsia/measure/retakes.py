"""Takes timings again when other work disturbed the device meanwhile."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol, runtime_checkable
from weakref import WeakKeyDictionary

from intarsia.measure.timing import Timing

_PAUSES_SECONDS = (0.2, 1, 3)
_MOST_FAILURES = 3  # in a row; a device that is always shared is then not waited for, until it is found quiet again

_failures: WeakKeyDictionary[object, int] = WeakKeyDictionary()


@runtime_checkable
class Watcher(Protocol):
    def disturbed(self, since: float) -> bool:
        """Whether other work is known to have used the device since that `time.time()`."""


def _most_retakes() -> int:
    return int(os.environ.get("INTARSIA_RETAKES", 2))


def waits_for_quiet() -> bool:
    """False if the operator has said that timings are to be taken as they come."""
    return _most_retakes() > 0


def undisturbed(watcher: object, take: Callable[[], Sequence[Timing]]) -> list[Timing]:
    """If every take was disturbed, each rival keeps its fastest, since a neighbour can only slow it down."""
    failures, takes = _failures.get(watcher, 0), []
    retakes = _most_retakes() if failures < _MOST_FAILURES else 0
    for pause in (0, *_PAUSES_SECONDS[:retakes]):
        time.sleep(pause)
        start = time.time()
        takes.append(take())
        if not (isinstance(watcher, Watcher) and watcher.disturbed(start)):
            _failures[watcher] = 0
            return list(takes[-1])
    _failures[watcher] = failures + 1
    best = (min(timings, key=lambda timing: timing.median_us) for timings in zip(*takes, strict=True))
    return [replace(timing, disturbed=True) for timing in best]
