"""The cost database."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query

from intarsia.api import Cost, CostLookup, CostLookupResults, CostReceipt, CostReport, Page
from intarsia_service.state import Service
from intarsia_service.uploads import MAX_JSON_BYTES
from intarsia_store.costs import CostQuery

router = APIRouter(prefix="/v1/costs", tags=["costs"])


@router.post("/lookup", max_body_size=MAX_JSON_BYTES)
def look_up_costs(lookup: CostLookup, service: Service) -> CostLookupResults:
    return CostLookupResults(results=service.store.costs.best(lookup.keys))


@router.get("")
def list_costs(query: Annotated[CostQuery, Query()], service: Service) -> Page[Cost]:
    """One row for each key and schedule tried, failures included, newest first."""
    return service.store.costs.find(query)


@router.post("", status_code=201, max_body_size=MAX_JSON_BYTES)
def report_costs(report: CostReport, service: Service) -> CostReceipt:
    """Costs that a compiler measured itself. They are marked as reported, and no job uses them."""
    service.store.costs.report(report)
    return CostReceipt(stored=len({cost.key for cost in report.costs}))
