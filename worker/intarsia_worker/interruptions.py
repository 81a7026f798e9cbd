"""What ends a task early. Like KeyboardInterrupt, these pass through whatever a task catches."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from intarsia_store.errors import StoreUnavailableError

P = ParamSpec("P")
T = TypeVar("T")

_PAUSE_SECONDS = 0.5

_log = logging.getLogger(__name__)


class HandBack(BaseException):
    """The task goes back to the queue, to be carried on later or elsewhere."""

    def __init__(self, reason: str, awaited_key: str | None = None) -> None:
        super().__init__(reason)
        self.awaited_key = awaited_key


class WorkerFault(BaseException):
    """The worker is unfit, so what went wrong says nothing about the job."""


class OutageRetrier:
    """Waits out an outage of the store, since giving up would waste the work in hand."""

    def __init__(self, stopping: Callable[[], bool]) -> None:
        self._stopping = stopping

    def __call__(self, action: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        warned = False
        while True:
            try:
                return action(*arguments, **options)
            except StoreUnavailableError as error:
                if not warned:
                    _log.warning("%s; waiting until it is back", error)
                    warned = True
            self.check()
            time.sleep(_PAUSE_SECONDS)

    def check(self) -> None:
        if self._stopping():
            raise HandBack("the worker is stopping")

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.check()
            time.sleep(_PAUSE_SECONDS)
