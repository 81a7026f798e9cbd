"""The memory layout that each job's plan chose for each tensor."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import Field
from sqlalchemy import Connection, insert, select

from intarsia.api.common import Page
from intarsia.api.layouts import TunedLayout
from intarsia.jobs import TensorLayout
from intarsia_store.database import Database
from intarsia_store.devices import on_device
from intarsia_store.paging import PageQuery, equal_where_given, newest_first
from intarsia_store.tables.records import layouts


class LayoutQuery(PageQuery):
    graph_id: str | None = None
    job_id: str | None = None
    tensor: str | None = None
    device: str | None = Field(default=None, description="A device fingerprint, `cpu` or `cuda`")


def store_layouts(
    connection: Connection, job_id: str, graph_id: str, device_fingerprint: str, chosen: Sequence[TensorLayout]
) -> None:
    rows = [{**each.model_dump(exclude={"order"}), "axis_order": each.order} for each in chosen]
    if rows:
        statement = insert(layouts).values(job_id=job_id, graph_id=graph_id, device_fingerprint=device_fingerprint)
        connection.execute(statement, rows)


class Layouts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, query: LayoutQuery) -> Page[TunedLayout]:
        filters = equal_where_given(
            (layouts.c.graph_id, query.graph_id), (layouts.c.job_id, query.job_id), (layouts.c.tensor, query.tensor)
        )
        if query.device is not None:
            filters.append(on_device(layouts.c.device_fingerprint, query.device))
        rows = select(layouts, layouts.c.axis_order.label("order")).where(*filters)
        with self._database.read() as connection:
            return newest_first(connection, rows, layouts.c.id, query, lambda row: TunedLayout(**row._asdict()))
