"""Measurements, one row for each cost key and schedule.

The first row stays, so a repeated job sees the same costs and makes the same plan. A wrong result may depend on the
weights, so it binds one graph only. A hang or a lack of memory may depend on the moment, so it expires.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import Field
from sqlalchemy import ColumnElement, Row, select

from intarsia.api.common import Page
from intarsia.api.costs import Cost, CostReport
from intarsia.jobs import Measurement, Outcome
from intarsia_store.database import Database, Now, as_datetime, upsert
from intarsia_store.devices import on_device
from intarsia_store.paging import PageQuery, equal_where_given, newest_first
from intarsia_store.tables.records import costs

_EVERY_GRAPH = ""
_IDENTITY = ("key", "schedule", "graph_id")
_REPORTED_SCHEDULE = "null"  # no backend's schedule is written so
_EXPIRING = (Outcome.CRASHED, Outcome.HUNG, Outcome.OUT_OF_MEMORY)
_LIFETIME_MS = 24 * 3600 * 1000
_KEYS_PER_STATEMENT = 5000  # both databases limit a statement's parameters
_CURRENT = costs.c.expires_ms.is_(None) | (costs.c.expires_ms > Now())


class CostQuery(PageQuery):
    key: str | None = None
    backend: str | None = None
    op: str | None = Field(default=None, description="An op type that the partition contains")
    outcome: Outcome | None = None
    device: str | None = Field(default=None, description="A device fingerprint, `cpu` or `cuda`")
    job_id: str | None = Field(default=None, description="The job that recorded the row")


class Costs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, measurements: Sequence[Measurement], job_id: str, graph_id: str) -> None:
        # In one order everywhere, so that two workers with the same keys cannot deadlock.
        ordered = sorted(measurements, key=lambda each: (each.key, each.schedule, each.outcome is Outcome.WRONG))
        with self._database.write() as connection:
            for measurement in ordered:
                row = _row(measurement, job_id, graph_id)
                statement = upsert(connection, costs).values(row)
                connection.execute(
                    statement.on_conflict_do_update(
                        index_elements=_IDENTITY,
                        set_={name: statement.excluded[name] for name in row},
                        where=(costs.c.expires_ms <= Now())
                        | ((costs.c.outcome == Outcome.WRONG) & (costs.c.tolerance < statement.excluded.tolerance)),
                    )
                )

    def report(self, report: CostReport) -> None:
        """A client's own costs. Each replaces its earlier report, and never a row that a worker measured."""
        declared = report.model_dump(include={"backend", "backend_version", "threads", "precision"})
        declared |= {"device_fingerprint": report.device.fingerprint, "signature": "", "schedule": _REPORTED_SCHEDULE}
        with self._database.write() as connection:
            for cost in sorted(report.costs, key=lambda each: each.key):
                measurement = Measurement(outcome=Outcome.OK, **declared, **dict(cost))
                row = _row(measurement, None, _EVERY_GRAPH) | {"source": "reported"}
                statement = upsert(connection, costs).values(row)
                connection.execute(statement.on_conflict_do_update(index_elements=_IDENTITY, set_=row))

    def for_graph(self, keys: Sequence[str], graph_id: str) -> dict[str, list[Measurement]]:
        found: dict[str, list[Measurement]] = {}
        for row in self._rows(
            keys, costs.c.graph_id.in_((_EVERY_GRAPH, graph_id)) & _CURRENT & (costs.c.source == "measured")
        ):
            found.setdefault(row.key, []).append(Measurement(**_fields(row)))
        return found

    def best(self, keys: Sequence[str]) -> list[Cost | None]:
        """Each key's fastest correct schedule, in the order of the keys. A measured cost goes before a reported one."""
        fastest: dict[str, Row[*tuple[Any, ...]]] = {}
        for row in self._rows(keys, costs.c.outcome == Outcome.OK):
            if row.key not in fastest or _rank(row) < _rank(fastest[row.key]):
                fastest[row.key] = row
        return [_cost(fastest[key]) if key in fastest else None for key in keys]

    def keys_recorded_by(self, job_id: str) -> set[str]:
        with self._database.read() as connection:
            return set(connection.scalars(select(costs.c.key).where(costs.c.job_id == job_id)))

    def find(self, query: CostQuery) -> Page[Cost]:
        filters = equal_where_given(
            (costs.c.key, query.key),
            (costs.c.backend, query.backend),
            (costs.c.outcome, query.outcome),
            (costs.c.job_id, query.job_id),
        )
        if query.device is not None:
            filters.append(on_device(costs.c.device_fingerprint, query.device))
        if query.op is not None:
            filters.append(("+" + costs.c.ops + "+").icontains(f"+{query.op}+", autoescape=True))
        with self._database.read() as connection:
            return newest_first(connection, select(costs).where(_CURRENT, *filters), costs.c.id, query, _cost)

    def _rows(self, keys: Sequence[str], condition: ColumnElement[bool]) -> Iterator[Row[*tuple[Any, ...]]]:
        distinct = list(dict.fromkeys(keys))
        with self._database.read() as connection:
            for start in range(0, len(distinct), _KEYS_PER_STATEMENT):
                wanted = costs.c.key.in_(distinct[start : start + _KEYS_PER_STATEMENT])
                yield from connection.execute(select(costs).where(wanted, condition).order_by(costs.c.id))


def _row(measurement: Measurement, job_id: str | None, graph_id: str) -> dict[str, Any]:
    return {
        **measurement.model_dump(mode="json", exclude={"cost_us", "spread_us"}),
        "cost_ns": None if measurement.cost_us is None else round(measurement.cost_us * 1000),
        "spread_ns": None if measurement.spread_us is None else round(measurement.spread_us * 1000),
        "graph_id": graph_id if measurement.outcome is Outcome.WRONG else _EVERY_GRAPH,
        "source": "measured",
        "job_id": job_id,
        "created_ms": Now(),
        "expires_ms": Now() + _LIFETIME_MS if measurement.outcome in _EXPIRING else None,
    }


def _rank(row: Row[*tuple[Any, ...]]) -> tuple[bool, int]:
    return row.source != "measured", row.cost_ns


def _fields(row: Row[*tuple[Any, ...]]) -> dict[str, Any]:
    return row._asdict() | {
        "cost_us": None if row.cost_ns is None else row.cost_ns / 1000,
        "spread_us": None if row.spread_ns is None else row.spread_ns / 1000,
        "graph_id": row.graph_id or None,
    }


def _cost(row: Row[*tuple[Any, ...]]) -> Cost:
    expires_at = row.expires_ms and as_datetime(row.expires_ms)
    return Cost(**_fields(row), created_at=as_datetime(row.created_ms), expires_at=expires_at)
