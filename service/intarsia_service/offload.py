"""Runs heavy work outside the API's process, a few calls at a time, under time and memory limits."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from intarsia.errors import BadInputError
from intarsia.isolation.child import Child, ChildFailedError
from intarsia.isolation.memory import child_memory_limit
from intarsia.jobs import Outcome
from intarsia_store.errors import BusyError, StoreUnavailableError

T = TypeVar("T")

PROCESSES = 4

_WAIT_SECONDS = 0.5  # for a free process
_NICENESS = 10


class _Lane:
    """A child, with the lasting thread that it must be called from."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "offload")
        self.child = Child(child_memory_limit() // 2)


class Offload:
    def __init__(self) -> None:
        self._lanes = [_Lane() for _ in range(PROCESSES)]
        self._closing = threading.Event()
        # Last in, first out, so that a quiet service starts one process only.
        self._idle: asyncio.LifoQueue[_Lane] = asyncio.LifoQueue()
        for lane in self._lanes:
            self._idle.put_nowait(lane)

    async def run(self, function: Callable[..., T], *arguments: Any, timeout: float = 60) -> T:
        """The function must be importable, and its arguments and result must pickle."""
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                lane = await self._idle.get()
        except TimeoutError:
            raise BusyError(f"the service is busy with {PROCESSES} heavy requests; try again shortly") from None

        def call() -> T:
            result: T = lane.child.call(_gently, function, *arguments, timeout=timeout, check=self._check_open)
            return result

        try:
            return await asyncio.wrap_future(lane.thread.submit(call))
        except ChildFailedError as error:
            if error.outcome is Outcome.CRASHED:
                raise
            raise BadInputError(f"the request is too large: its process {error}") from None
        finally:
            self._idle.put_nowait(lane)

    def close(self) -> None:
        self._closing.set()
        for lane in self._lanes:
            lane.thread.shutdown()
            lane.child.close()

    def _check_open(self) -> None:
        if self._closing.is_set():
            raise StoreUnavailableError("the service is stopping; try again")


def _gently(function: Callable[..., T], *arguments: Any) -> T:
    """Look-ups come first when cores are short."""
    os.nice(max(0, _NICENESS - os.nice(0)))
    return function(*arguments)
