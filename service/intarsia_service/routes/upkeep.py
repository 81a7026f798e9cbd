"""For operators."""

from __future__ import annotations

from dataclasses import asdict
from datetime import timedelta

from intarsia.api.tokens import Role
from intarsia.api.upkeep import PruneRequest, PruneResult
from intarsia.limits import MAX_JSON_BYTES
from intarsia_service.access import Router, needs
from intarsia_service.state import Service
from intarsia_store.pruning import prune

router = Router(prefix="/v1", tags=["upkeep"])


@router.post("/prune", max_body_size=MAX_JSON_BYTES)
@needs(Role.ADMIN)
def prune_old_jobs(request: PruneRequest, service: Service) -> PruneResult:
    """Deletes old jobs, then the graphs and blobs that nothing uses. Costs stay, as do the last day's uploads."""
    return PruneResult(**asdict(prune(service.store, timedelta(days=request.older_than_days), dry_run=request.dry_run)))
