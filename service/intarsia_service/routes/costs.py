"""The cost database."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query

from intarsia.api.common import Page
from intarsia.api.costs import Cost, CostLookup, CostLookupResults, CostReceipt, CostReport
from intarsia.api.tokens import Role
from intarsia_service.access import Router, needs
from intarsia_service.state import Service
from intarsia_service.uploads import MAX_JSON_BYTES
from intarsia_store.costs import CostQuery

router = Router(prefix="/v1/costs", tags=["costs"])


@router.post("/lookup", max_body_size=MAX_JSON_BYTES)
@needs(Role.READ)
def look_up_costs(lookup: CostLookup, service: Service) -> CostLookupResults:
    return CostLookupResults(results=service.store.costs.best(lookup.keys))


@router.get("")
@needs(Role.READ)
def list_costs(query: Annotated[CostQuery, Query()], service: Service) -> Page[Cost]:
    """One row for each key and schedule tried, failures included, newest first."""
    return service.store.costs.find(query)


@router.post("", status_code=201, max_body_size=MAX_JSON_BYTES)
@needs(Role.SUBMIT)
def report_costs(report: CostReport, service: Service) -> CostReceipt:
    """Costs that a compiler measured itself. They are marked as reported, and no job uses them."""
    service.store.costs.report(report)
    return CostReceipt(stored=len({cost.key for cost in report.costs}))
