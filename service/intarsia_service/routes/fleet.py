"""Workers and health."""

from __future__ import annotations

from fastapi import APIRouter

from intarsia.api import Health, Page, Worker
from intarsia_service.state import Service

router = APIRouter(tags=["fleet"])


@router.get("/v1/workers")
def list_workers(service: Service) -> Page[Worker]:
    """The live workers that take this service's jobs."""
    return Page(items=service.store.workers.live(service.pool))


@router.get("/healthz")
async def check_alive() -> Health:
    return Health()


@router.get("/readyz")
def check_ready(service: Service) -> Health:
    """Answers 503 unless the database and the broker both answer."""
    service.store.database.ping()
    service.store.broker.ping()
    return Health()
