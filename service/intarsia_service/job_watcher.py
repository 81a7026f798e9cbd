"""Wakes event streams when their jobs have news. One query serves them all, so an idle stream costs almost nothing."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable

from fastapi.concurrency import run_in_threadpool

from intarsia_store.errors import StoreUnavailableError
from intarsia_store.jobs import Jobs

_POLL_SECONDS = 0.25
_OUTAGE_SECONDS = 2

_log = logging.getLogger(__name__)


class JobWatcher:
    """It runs on the event loop alone, so it needs no lock."""

    def __init__(self, jobs: Jobs, stopping: Callable[[], bool]) -> None:
        self._jobs = jobs
        self._stopping = stopping
        self._waiting: dict[asyncio.Event, tuple[str, int]] = {}
        self._polling: asyncio.Task[None] | None = None

    async def wait(self, job_id: str, last_event_id: int) -> None:
        """Returns once the job has a later event, or the service is stopping. It waits out an outage of the store."""
        woken = asyncio.Event()
        self._waiting[woken] = job_id, last_event_id
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            await woken.wait()
        finally:
            del self._waiting[woken]

    async def _poll(self) -> None:
        try:
            while self._waiting and not self._stopping():
                await asyncio.sleep(_POLL_SECONDS)
                await self._wake_those_with_news()
        finally:
            for woken in self._waiting:
                woken.set()

    async def _wake_those_with_news(self) -> None:
        waiting = dict(self._waiting)  # a stream that comes during the query may follow a job that it does not see
        try:
            latest = await run_in_threadpool(self._jobs.latest_event_ids)
        except StoreUnavailableError as error:
            _log.warning("%s; event streams wait until it is back", error)
            await asyncio.sleep(_OUTAGE_SECONDS)
            return
        for woken, (job_id, seen) in waiting.items():
            if job_id not in latest or latest[job_id] > seen:
                woken.set()
