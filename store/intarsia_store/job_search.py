"""Filters, sorts and pages the list of jobs."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from typing import Any, Literal

from pydantic import ConfigDict, Field
from sqlalchemy import ColumnElement, Connection, Row, Select, func

from intarsia.api.common import MAX_NAME_LENGTH, Page
from intarsia.api.history import JobSort
from intarsia.api.jobs import Job, JobState
from intarsia_store.paging import PageQuery, equal_where_given, newest_first
from intarsia_store.tables.fleet import jobs

_SORTED_BY = {
    "created": jobs.c.number,
    "model": func.lower(jobs.c.graph_name),
    "latency": jobs.c.latency_ns,
    "speedup": jobs.c.speedup,
}


class JobQuery(PageQuery):
    model_config = ConfigDict(str_strip_whitespace=True)

    state: JobState | None = None
    graph_id: str | None = Field(default=None, description="Only the jobs of this graph")
    model: str | None = Field(
        default=None,
        max_length=MAX_NAME_LENGTH,
        description="Part of the model's name, in either case, or the start of the job's or the graph's id",
    )
    device: str | None = Field(
        default=None,
        max_length=MAX_NAME_LENGTH,
        description="`cpu`, `cuda`, a fingerprint, or part of the device's name",
    )
    sort: JobSort = "created"
    order: Literal["asc", "desc"] = Field(default="desc", description="Jobs with no such figure come last either way")


def search_jobs(
    connection: Connection,
    summaries: Select[*tuple[Any, ...]],
    query: JobQuery,
    convert: Callable[[Row[*tuple[Any, ...]]], Job],
) -> Page[Job]:
    filters = equal_where_given((jobs.c.state, query.state), (jobs.c.graph_id, query.graph_id))
    if query.model is not None:
        filters.append(_of_model(query.model))
    if query.device is not None:
        filters.append(ran_on(query.device))
    rows = summaries.where(*filters)
    if (query.sort, query.order) == ("created", "desc"):
        return newest_first(connection, rows, jobs.c.number, query, convert)
    # A job's figures arrive when it ends, so no cursor could hold these orders still. Theirs is an offset.
    column, skipped = _SORTED_BY[query.sort], int(query.cursor or 0)
    ordering = (column.desc() if query.order == "desc" else column.asc()).nulls_last()
    found = connection.execute(
        rows.order_by(ordering, jobs.c.number.desc()).offset(skipped).limit(query.limit + 1)
    ).all()
    next_cursor = str(skipped + query.limit) if len(found) > query.limit else None
    return Page(items=[convert(row) for row in found[: query.limit]], next_cursor=next_cursor)


def ran_on(device: str) -> ColumnElement[bool]:
    if device.lower() in ("cpu", "cuda"):
        return jobs.c.device_kind == device.lower()
    return (jobs.c.device_fingerprint == device) | _contains(jobs.c.device_model, device)


def _of_model(text: str) -> ColumnElement[bool]:
    named = _contains(jobs.c.graph_name, text)
    if not re.fullmatch("[0-9a-f]{6,}", start := text.lower()):  # a shorter one would match ids by chance
        return named
    return named | jobs.c.id.startswith(start) | jobs.c.graph_id.startswith(start)


def _contains(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """The databases know the cases of ASCII letters only, and macOS writes an accent apart from its letter."""

    def spellings(letter: str) -> str:
        cases = (letter, letter.lower(), letter.upper())
        forms = {unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD")}
        return f"(?:{'|'.join(map(re.escape, sorted(forms)))})"

    return column.regexp_match("".join(map(spellings, unicodedata.normalize("NFC", text))))
