"""Workers, queues and metrics."""

from __future__ import annotations

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from intarsia.api.common import Page
from intarsia.api.tokens import Role
from intarsia.api.workers import Queue, Worker
from intarsia_service.access import Router, needs
from intarsia_service.metrics import exposition
from intarsia_service.state import Service
from intarsia_store.queue import census

router = Router(tags=["fleet"])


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
