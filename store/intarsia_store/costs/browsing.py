"""Finds costs by what they describe: filtered pages, and what a cost model learns from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from pydantic import ConfigDict, Field
from sqlalchemy import ColumnElement, Connection, Select, func, select

from intarsia.api.common import Page
from intarsia.api.costs import CostSource, CostTarget, StoredCost
from intarsia.jobs import Outcome
from intarsia.tuning.records import CostSample
from intarsia_store.costs.rows import CURRENT, cost_of, shape_bits
from intarsia_store.devices import on_device
from intarsia_store.paging import AnyRow, PageQuery, equal_where_given
from intarsia_store.tables.fleet import devices
from intarsia_store.tables.records import cost_kinds, costs

_JOB_ID_LENGTH = 32
_MOST_OPS = 64  # each is a term of the query, and SQLite limits those
_MOST_SAMPLES = 10_000
_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}


class CostQuery(PageQuery):
    model_config = ConfigDict(str_strip_whitespace=True)

    key: str | None = None
    backend: str | None = None
    op: str | None = Field(default=None, description="Op types that the partition contains, as in `Conv + Relu`")
    shape: str | None = Field(
        default=None,
        pattern=r"^ *[\[(]?[0-9]{1,18}( ?[,xX\u00d7] ?[0-9]{1,18}){0,63}[\])]? *$",
        description="Of an input, weight or output, as `1,64,56,56` or `1x64x56x56`",
    )
    dtype: str | None = Field(default=None, description="Of an input or output, as `float32` or `fp32`")
    outcome: Outcome | None = None
    source: CostSource | None = None
    device: str | None = Field(default=None, description="A device fingerprint, `cpu` or `cuda`")
    job_id: str | None = Field(default=None, description="The job that recorded the row, or the start of its id")


def find(connection: Connection, query: CostQuery) -> Page[StoredCost]:
    rows = list(islice(_matches(connection, query), query.limit + 1))
    shown = rows[: query.limit]
    return Page(items=list(map(cost_of, shown)), next_cursor=str(shown[-1].id) if len(rows) > len(shown) else None)


def targets(connection: Connection, newest_first: bool) -> list[CostTarget]:
    names = [name for name in CostTarget.model_fields if name in cost_kinds.c]
    columns = [*(cost_kinds.c[name] for name in names), devices.c.model.label("device_model")]
    joined = cost_kinds.outerjoin(devices, devices.c.fingerprint == cost_kinds.c.device_fingerprint)
    # Any one row dates a kind well enough. A kind stays when its costs are withdrawn, and then has none.
    some_row = select(costs.c.id).where(costs.c.kind == cost_kinds.c.id).limit(1).scalar_subquery()
    kinds = select(*columns, some_row.label("some_row")).select_from(joined).subquery()
    *fields, row_id = kinds.c
    in_use = select(*fields).where(row_id.is_not(None)).group_by(*fields)
    rows = connection.execute(in_use.order_by(func.max(row_id).desc()) if newest_first else in_use.order_by(*fields))
    return [CostTarget(**row._asdict()) for row in rows]


def samples(connection: Connection, target: CostTarget) -> list[CostSample]:
    same = [cost_kinds.c[name] == value for name, value in target if name in cost_kinds.c]
    kinds = select(cost_kinds.c.id).where(*same, cost_kinds.c.outcome == Outcome.OK)
    newest = select(costs.c.id).where(costs.c.kind.in_(kinds)).order_by(costs.c.id.desc()).limit(_MOST_SAMPLES)
    columns = (costs.c[name] for name in ("key", "schedule", "job_id", "ops", "shapes", "features", "cost_ns"))
    rows = connection.execute(select(*columns).where(costs.c.id.in_(newest)).order_by(costs.c.id.desc()))
    return [CostSample._make([*described, cost_ns / 1000]) for *described, cost_ns in rows]


def _matches(connection: Connection, query: CostQuery) -> Iterator[AnyRow]:
    """A narrow index names the likely rows, so a filter that matches little does not read the whole table."""
    likely = select(costs.c.id).where(*equal_where_given((costs.c.key, query.key)))
    if query.job_id is not None:
        start = query.job_id.lower()
        likely = likely.where(costs.c.job_id.between(start, start.ljust(_JOB_ID_LENGTH, "f")))  # LIKE uses no index
    if (kinds := _kinds(query)) is not None:
        if connection.scalar(kinds.limit(1)) is None:
            return
        # "+ 0" keeps both databases from fetching every row of these kinds, to sort them.
        likely = likely.where((costs.c.kind + 0).in_(kinds))
    shape = [int(size) for size in re.findall("[0-9]+", query.shape or "")]
    if shape:
        bits = shape_bits([shape])
        likely = likely.where(costs.c.shape_bits.bitwise_and(bits) == bits)
    before = None if query.cursor is None else int(query.cursor)
    while True:
        older = likely if before is None else likely.where(costs.c.id < before)
        numbers = connection.scalars(older.order_by(costs.c.id.desc()).limit(2 * query.limit)).all()
        rows = connection.execute(select(costs).where(costs.c.id.in_(numbers), CURRENT).order_by(costs.c.id.desc()))
        yield from (row for row in rows.all() if not shape or shape in row.shapes)
        if len(numbers) < 2 * query.limit:
            return
        before = numbers[-1]


def _kinds(query: CostQuery) -> Select[int] | None:
    kind = cost_kinds.c
    filters = equal_where_given(
        (kind.backend, query.backend), (kind.outcome, query.outcome), (kind.source, query.source)
    )
    if query.device is not None:
        filters.append(on_device(kind.device_fingerprint, query.device.lower()))
    if query.op is not None:
        filters += [_lists(kind.ops, op.strip()) for op in set(query.op.split("+", _MOST_OPS))]
    if query.dtype is not None:
        dtype = query.dtype.lower()
        filters.append(_lists(kind.dtypes, _DTYPES.get(dtype, dtype)) | (kind.precision == dtype))
    return select(kind.id).where(*filters) if filters else None


def _lists(listed: ColumnElement[str], member: str) -> ColumnElement[bool]:
    return ("+" + listed + "+").icontains(f"+{member}+", autoescape=True)
