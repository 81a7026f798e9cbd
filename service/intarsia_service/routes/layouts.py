"""Tuned memory layouts."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query

from intarsia.api import Page, TunedLayout
from intarsia_service.state import Service
from intarsia_store.layouts import LayoutQuery

router = APIRouter(prefix="/v1/layouts", tags=["layouts"])


@router.get("")
def list_layouts(query: Annotated[LayoutQuery, Query()], service: Service) -> Page[TunedLayout]:
    """The layout that each job's plan gave each tensor, newest first."""
    return service.store.layouts.find(query)
