"""Named, versioned partition specs."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import Query

from intarsia.api.common import Page
from intarsia.api.specs import StoredSpec
from intarsia.api.tokens import Role
from intarsia.limits import MAX_JSON_BYTES
from intarsia.rules import parse_spec, spec_schema
from intarsia_service.access import Router, needs
from intarsia_service.state import Service
from intarsia_store.specs import SpecQuery

router = Router(prefix="/v1/specs", tags=["specs"])


@router.post("", status_code=201, max_body_size=MAX_JSON_BYTES)
@needs(Role.SUBMIT)
def add_spec(spec: dict[str, Any], service: Service) -> StoredSpec:
    """A changed spec becomes its name's next version."""
    return service.store.specs.add(parse_spec(spec))


@router.get("")
@needs(Role.READ)
def list_specs(query: Annotated[SpecQuery, Query()], service: Service) -> Page[StoredSpec]:
    return service.store.specs.find(query)


@router.get("/schema")
@needs(Role.READ)
def get_spec_schema() -> dict[str, Any]:
    """The JSON Schema of a spec."""
    return spec_schema()
