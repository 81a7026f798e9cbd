"""Workers and health."""

from __future__ import annotations

from intarsia.api.common import Page
from intarsia.api.tokens import Role
from intarsia.api.workers import Health, Worker
from intarsia_service.access import Router, needs, public
from intarsia_service.state import Service

router = Router(tags=["fleet"])


@router.get("/v1/workers")
@needs(Role.READ)
def list_workers(service: Service) -> Page[Worker]:
    """The live workers that take this service's jobs."""
    return Page(items=service.store.workers.live(service.pool))


@router.get("/healthz")
@public
async def check_alive() -> Health:
    return Health()


@router.get("/readyz")
@public
def check_ready(service: Service) -> Health:
    """Answers 503 unless the database and the broker both answer."""
    service.store.database.ping()
    service.store.broker.ping()
    return Health()
