"""Prometheus metrics. Requests are counted by each process; the fleet's figures are read from SQL at each scrape."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from intarsia_store.errors import StoreUnavailableError
from intarsia_store.queue import census
from intarsia_store.store import Store

_PROCESS = CollectorRegistry()
ProcessCollector(registry=_PROCESS)
_REQUESTS = Histogram(
    "intarsia_request_seconds",
    "The time until a request's answer starts",
    ["route", "status"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
    registry=_PROCESS,
)


class RequestMetrics:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        answered = False

        def observe(status: int) -> None:
            # The route's name and never the path, of which a client could make up any number.
            route = getattr(scope.get("route"), "name", "none")
            _REQUESTS.labels(route, status).observe(time.perf_counter() - started)

        async def observe_and_send(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                observe(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, observe_and_send)
        except Exception:
            if not answered:
                observe(500)
            raise


def exposition(store: Store, pool: str) -> bytes:
    return generate_latest(_PROCESS) + generate_latest(_FleetCollector(store, pool))


class _FleetCollector(Collector):
    def __init__(self, store: Store, pool: str) -> None:
        self._store = store
        self._pool = pool

    def collect(self) -> Iterator[Metric]:
        try:
            figures = [*self._jobs(), *self._queues(), *self._workers()]
        except StoreUnavailableError:
            figures = []
        yield GaugeMetricFamily("intarsia_database_up", "Whether the database answered this scrape", bool(figures))
        yield from figures

    def _jobs(self) -> Iterator[Metric]:
        jobs = GaugeMetricFamily("intarsia_jobs", "Stored jobs", labels=["state"])
        for state, count in census.jobs_by_state(self._store.database).items():
            jobs.add_metric([state.value], count)
        yield jobs

    def _queues(self) -> Iterator[Metric]:
        tasks = GaugeMetricFamily("intarsia_tasks", "Unfinished tasks", labels=["device", "state"])
        wait = GaugeMetricFamily("intarsia_oldest_wait_seconds", "The age of the oldest queued task", labels=["device"])
        for queue in census.queues(self._store.database, self._pool):
            tasks.add_metric([queue.device, "queued"], queue.queued)
            tasks.add_metric([queue.device, "running"], queue.running)
            wait.add_metric([queue.device], queue.oldest_wait_seconds or 0)
        yield from (tasks, wait)

    def _workers(self) -> Iterator[Metric]:
        workers = GaugeMetricFamily("intarsia_workers", "Live workers", labels=["device", "state"])
        labels = Counter(
            (worker.device.model, "out_of_service" if worker.fault else "busy" if worker.job_id else "idle")
            for worker in self._store.workers.live(self._pool)
        )
        for each, count in labels.items():
            workers.add_metric(each, count)
        yield workers
