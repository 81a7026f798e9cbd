"""The cost database as a file."""

from __future__ import annotations

from itertools import islice
from typing import Annotated

from fastapi import Query
from fastapi.responses import StreamingResponse

from intarsia.api.cost_csv import cost_lines
from intarsia.api.tokens import Role
from intarsia_service.access import Router, needs
from intarsia_service.state import Service
from intarsia_store.all_pages import every_row
from intarsia_store.costs import CostQuery

router = Router(prefix="/v1", tags=["costs"])

_ROWS_AT_A_TIME = 1000
_CSV = {"text/csv": {"schema": {"type": "string"}}}


@router.get("/costs.csv", response_class=StreamingResponse, responses={200: {"content": _CSV}})
@needs(Role.READ)
def download_costs(query: Annotated[CostQuery, Query()], service: Service) -> StreamingResponse:
    """Every row that `GET /v1/costs` would list with these filters, on all its pages."""
    lines = cost_lines(every_row(service.store.costs.find, query.model_copy(update={"limit": _ROWS_AT_A_TIME})))
    chunks = iter(lambda: "".join(islice(lines, _ROWS_AT_A_TIME)), "")
    headers = {"Content-Disposition": 'attachment; filename="costs.csv"'}
    return StreamingResponse(chunks, headers=headers, media_type="text/csv")
