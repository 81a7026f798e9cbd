"""Named, versioned partition specs."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Query

from intarsia.api import Page, StoredSpec
from intarsia.rules import parse_spec, spec_schema
from intarsia_service.state import Service
from intarsia_service.uploads import MAX_JSON_BYTES
from intarsia_store.specs import SpecQuery

router = APIRouter(prefix="/v1/specs", tags=["specs"])


@router.post("", status_code=201, max_body_size=MAX_JSON_BYTES)
def add_spec(spec: dict[str, Any], service: Service) -> StoredSpec:
    """A changed spec becomes its name's next version."""
    return service.store.specs.add(parse_spec(spec))


@router.get("")
def list_specs(query: Annotated[SpecQuery, Query()], service: Service) -> Page[StoredSpec]:
    return service.store.specs.find(query)


@router.get("/schema")
def get_spec_schema() -> dict[str, Any]:
    """The JSON Schema of a spec."""
    return spec_schema()
