"""Workers, queues, health and metrics."""

from __future__ import annotations

import logging

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from intarsia.api.common import Page
from intarsia.api.tokens import Role
from intarsia.api.workers import Health, Queue, Worker
from intarsia_service.access import Router, needs, public
from intarsia_service.metrics import exposition
from intarsia_service.state import Service
from intarsia_store import census
from intarsia_store.errors import StoreUnavailableError

router = Router(tags=["fleet"])

_log = logging.getLogger(__name__)


@router.get("/v1/workers")
@needs(Role.READ)
def list_workers(service: Service) -> Page[Worker]:
    """The live workers that take this service's jobs."""
    return Page(items=service.store.workers.live(service.pool))


@router.get("/v1/queues")
@needs(Role.READ)
def list_queues(service: Service) -> Page[Queue]:
    """The unfinished work, by device."""
    return Page(items=census.queues(service.store.database, service.pool))


@router.get("/metrics", response_class=PlainTextResponse)
@needs(Role.READ)
def read_metrics(service: Service) -> Response:
    """In Prometheus's text format."""
    return Response(exposition(service.store, service.pool), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/healthz")
@public
async def check_alive() -> Health:
    return Health()


@router.get("/readyz")
@public
def check_ready(service: Service) -> Health:
    """Answers 503 unless the database and the broker both answer."""
    for part, ping in (("database", service.store.database.ping), ("broker", service.store.broker.ping)):
        try:
            ping()
        except StoreUnavailableError as error:
            _log.warning("%s", error)  # it names hosts and users, and this route needs no token
            raise StoreUnavailableError(f"the {part} does not answer; the service's log has the cause") from error
    return Health()
