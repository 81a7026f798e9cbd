"""Tuned memory layouts."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query

from intarsia.api.common import Page
from intarsia.api.layouts import TunedLayout
from intarsia.api.tokens import Role
from intarsia_service.access import Router, needs
from intarsia_service.state import Service
from intarsia_store.layouts import LayoutQuery

router = Router(prefix="/v1/layouts", tags=["layouts"])


@router.get("")
@needs(Role.READ)
def list_layouts(query: Annotated[LayoutQuery, Query()], service: Service) -> Page[TunedLayout]:
    """The layout that each job's plan gave each tensor, newest first."""
    return service.store.layouts.find(query)
