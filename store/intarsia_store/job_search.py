"""Filters, sorts and pages the list of jobs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection, Row, Select, func, select

from intarsia.api.common import Page
from intarsia.api.history import JobSort
from intarsia.api.jobs import Job, JobState
from intarsia_store.paging import PageQuery, equal_where_given, newest_first
from intarsia_store.tables.fleet import devices, graphs, jobs

_SORTED_BY = {
    "created": jobs.c.number,
    "model": func.lower(graphs.c.name),
    "latency": jobs.c.latency_ns,
    "speedup": jobs.c.speedup,
}


class JobQuery(PageQuery):
    state: JobState | None = None
    graph_id: str | None = Field(default=None, description="Only the jobs of this graph")
    model: str | None = Field(default=None, description="Part of the model's name, in either case")
    device: str | None = Field(default=None, description="`cpu`, `cuda`, a fingerprint, or part of the device's name")
    sort: JobSort = "created"
    order: Literal["asc", "desc"] = Field(default="desc", description="Jobs with no such figure come last either way")


def search_jobs(
    connection: Connection,
    summaries: Select[*tuple[Any, ...]],
    query: JobQuery,
    convert: Callable[[Row[*tuple[Any, ...]]], Job],
) -> Page[Job]:
    """`summaries` selects from the jobs joined to their graphs."""
    filters = equal_where_given((jobs.c.state, query.state), (jobs.c.graph_id, query.graph_id))
    if query.model is not None:
        filters.append(graphs.c.name.icontains(query.model, autoescape=True))
    if query.device in ("cpu", "cuda"):
        filters.append(jobs.c.device_kind == query.device)
    elif query.device is not None:
        named = (devices.c.fingerprint == query.device) | devices.c.model.icontains(query.device, autoescape=True)
        filters.append(jobs.c.device_fingerprint.in_(select(devices.c.fingerprint).where(named).correlate(None)))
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
