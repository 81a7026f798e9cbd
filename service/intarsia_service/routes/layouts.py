"""Layouts: the ones that jobs chose, and the conversion of their text."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query
from fastapi.concurrency import run_in_threadpool

from intarsia.api.common import Page
from intarsia.api.layout_answers import answer_layout, in_notation
from intarsia.api.layouts import LayoutAnswer, LayoutRequest, TensorNotation, TunedLayout
from intarsia.api.tokens import Role
from intarsia.layout.convert import LAYOUT_MODE
from intarsia.layout.syntax import MAX_TEXT
from intarsia_service.access import Router, needs
from intarsia_service.state import Service
from intarsia_store.layouts import LayoutQuery

router = Router(prefix="/v1/layouts", tags=["layouts"])

_SECONDS = 30


class SpelledQuery(LayoutQuery):
    notation: TensorNotation = "xla-layout-mode"


@router.get("")
@needs(Role.READ)
async def list_layouts(query: Annotated[SpelledQuery, Query()], service: Service) -> Page[TunedLayout]:
    """The layout that each job's plan gave each tensor, newest first, with its text in `notation`."""
    page = await run_in_threadpool(service.store.layouts.find, query)
    if query.notation == LAYOUT_MODE:
        items = in_notation(page.items, query.notation)
    else:  # the work grows with the mesh
        items = await service.offload.run(in_notation, page.items, query.notation, timeout=_SECONDS)
    return Page(items=items, next_cursor=page.next_cursor)


@router.post("/convert", max_body_size=4 * MAX_TEXT)
@needs(Role.READ)
async def convert_layout(request: LayoutRequest, service: Service) -> LayoutAnswer:
    """As `intarsia layout`: checks a layout, and gives its canonical text or converts it. Nothing is stored."""
    return await service.offload.run(answer_layout, request, timeout=_SECONDS)
