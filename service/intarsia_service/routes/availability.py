"""Probes. Modules are matched in alphabetical order, so `/healthz` is the quickest route and a fair yardstick."""

from __future__ import annotations

import logging

from intarsia.api.workers import Health
from intarsia_service.access import Router, public
from intarsia_service.state import Service
from intarsia_store.errors import StoreUnavailableError

router = Router(tags=["fleet"])

_log = logging.getLogger(__name__)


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
