"""The cost database."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from intarsia.api.common import Page
from intarsia.api.costs import (
    CostLookup,
    CostLookupResults,
    CostPredictions,
    CostReceipt,
    CostReport,
    CostTarget,
    NodeLookup,
    NodeLookupResults,
    StoredCost,
    Withdrawal,
)
from intarsia.api.tokens import Role
from intarsia.limits import MAX_JSON_BYTES
from intarsia_service.access import Router, needs
from intarsia_service.bodies import json_content, parse_json, request_body, validated
from intarsia_service.node_lookup import look_up_nodes
from intarsia_service.predictions import predictions
from intarsia_service.state import Service, service_of
from intarsia_store.costs import CostQuery

router = Router(prefix="/v1/costs", tags=["costs"])

_IMPORT_SECONDS = 300


@router.post(
    "/lookup",
    max_body_size=MAX_JSON_BYTES,
    response_model=CostLookupResults | NodeLookupResults,
    openapi_extra=request_body(json_content(CostLookup | NodeLookup)),
)
@needs(Role.READ)
async def look_up_costs(request: Request) -> Response:
    """By keys, or by a graph's nodes."""
    # Compilers call this in their inner loops, so it has no dependency, and no thread if memory has the answers.
    service, body = service_of(request), parse_json(await request.body())
    if isinstance(body, dict) and "keys" not in body and ("nodes" in body or "graph_id" in body):
        lookup = validated(NodeLookup, body)
        answer = await service.offload.run(look_up_nodes, service.location, lookup, timeout=_IMPORT_SECONDS)
    else:
        keys = validated(CostLookup, body).keys
        results = service.cost_cache.peek(keys) or await run_in_threadpool(service.cost_cache.look_up, keys)
        answer = b'{"results": [%b]}' % b", ".join(results)
    return Response(answer, media_type="application/json")


@router.get("")
@needs(Role.READ)
def list_costs(query: Annotated[CostQuery, Query()], service: Service) -> Page[StoredCost]:
    """One row for each key and schedule tried, failures included, newest first."""
    return service.store.costs.find(query)


@router.get("/targets")
@needs(Role.READ)
def list_cost_targets(service: Service) -> Page[CostTarget]:
    """The devices and backend versions that costs are stored for."""
    return Page(items=service.store.costs.targets())


@router.get("/predictions", response_model=Page[CostPredictions])
@needs(Role.READ)
async def list_cost_predictions(
    device: Annotated[str, Query(description="A fingerprint")], service: Service
) -> Response:
    """Predicted against stored costs, for each backend and setting that has enough on the device."""
    page = await service.offload.run(predictions, service.location, device, timeout=_IMPORT_SECONDS)
    return Response(page, media_type="application/json")


@router.post("", status_code=201, max_body_size=MAX_JSON_BYTES)
@needs(Role.SUBMIT)
def report_costs(report: CostReport, service: Service) -> CostReceipt:
    """Costs that a compiler measured itself. They are marked as reported, and no job uses them."""
    service.store.costs.report(report)
    service.cost_cache.refresh()
    return CostReceipt(stored=len({cost.key for cost in report.costs}))


@router.delete("")
@needs(Role.ADMIN)
def withdraw_costs(device: Annotated[str, Query(description="A fingerprint")], service: Service) -> Withdrawal:
    """Deletes a device's costs and the verdicts of its races. No import brings them back."""
    return service.store.costs.withdraw(device)
