"""Measurements, one row for each cost key and schedule.

The first row stays, so a repeated job sees the same costs and makes the same plan. A wrong result may depend on the
weights, so it binds one graph only. A hang or a lack of memory may depend on the moment, so it expires.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, select, update

from intarsia.api.common import Page
from intarsia.api.costs import CostReport, CostTarget, FoundCost, ReportedCost, StoredCost, Withdrawal
from intarsia.devices.device import Device
from intarsia.jobs import Measurement, Outcome
from intarsia.measure.features import family_of
from intarsia.tuning.records import CostSample
from intarsia_store.costs import browsing
from intarsia_store.costs.answers import MISS, read_answers
from intarsia_store.costs.rows import (
    CURRENT,
    EVERY_GRAPH,
    IDENTITY,
    cost_of,
    measurement_of,
    row_of,
    store_kinds,
)
from intarsia_store.costs.stamps import STALE_SECONDS, restamp
from intarsia_store.costs.withdrawal import withdraw_device, withdraw_older
from intarsia_store.database import Database, Now, upsert
from intarsia_store.devices import device_of, store_device
from intarsia_store.paging import AnyRow
from intarsia_store.tables.fleet import devices
from intarsia_store.tables.records import costs

_REPORTED_SCHEDULE = "null"  # no backend's schedule is written so
_EXPIRING = (Outcome.CRASHED, Outcome.HUNG, Outcome.OUT_OF_MEMORY)
_LIFETIME_MS = 24 * 3600 * 1000
_KEYS_PER_STATEMENT = 5000  # both databases limit a statement's parameters
_MEASURED = costs.c.source == "measured"


class Costs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, measurements: Sequence[Measurement], job_id: str, graph_id: str, since_ms: int = 0) -> None:
        """What was measured for these keys before `since_ms` is withdrawn."""
        if not measurements:
            return
        rows = [
            row_of(each, "measured", graph_id if each.outcome is Outcome.WRONG else EVERY_GRAPH, job_id)
            for each in measurements
        ]
        keys = sorted({each.key for each in measurements})
        with self._database.write() as connection:
            store_kinds(connection, rows)
            if since_ms:
                withdraw_older(connection, keys, since_ms)
            new = upsert(connection, costs).excluded
            looser = (costs.c.outcome == Outcome.WRONG) & (costs.c.tolerance < new.tolerance)
            _insert(connection, rows, replace_if=(costs.c.expires_ms <= Now()) | looser)
            restamp(connection, keys)

    def revalidate(self, kept: Sequence[Measurement], dropped: Sequence[Measurement], generator_digest: str) -> None:
        """Mark rows as the generator's, or delete them. One that another job has replaced meanwhile is left alone."""
        names = ("key", "schedule", "generator_digest", "code_digest")
        same = [costs.c[name] == bindparam(f"old_{name}") for name in names]
        marking = update(costs).where(*same).values(generator_digest=generator_digest)
        changes = sorted(
            ([getattr(row, name) for name in names], keep) for keep, rows in ((1, kept), (0, dropped)) for row in rows
        )
        with self._database.write() as connection:
            for values, keep in changes:  # in the order in which `_insert` locks them
                old = {f"old_{name}": value for name, value in zip(names, values, strict=True)}
                connection.execute(marking if keep else delete(costs).where(*same), old)
            restamp(connection, [row.key for row in dropped])

    def report(self, report: CostReport) -> None:
        """A client's own costs. Each replaces its earlier report, and never a row that a worker measured."""
        declared = report.model_dump(include={"backend", "backend_version", "threads", "precision"})
        declared |= {"device_fingerprint": report.device.fingerprint, "signature": "", "schedule": _REPORTED_SCHEDULE}
        latest = {cost.key: Measurement(**declared, **_reported(cost)) for cost in report.costs}
        if not latest:
            return
        rows = [row_of(each, "reported", EVERY_GRAPH, None) for each in latest.values()]
        with self._database.write() as connection:
            store_device(connection, report.device)
            store_kinds(connection, rows)
            _insert(connection, rows, replace_if=None)
            restamp(connection, latest)

    def withdraw(self, device_fingerprint: str) -> Withdrawal:
        """Delete a device's costs and verdicts. Once this returns, no process answers with them."""
        with self._database.write() as connection:
            gone = withdraw_device(connection, device_fingerprint)
        time.sleep(STALE_SECONDS)
        return gone

    def for_graph(self, keys: Sequence[str], graph_id: str, since_ms: int = 0) -> dict[str, list[Measurement]]:
        found: dict[str, list[Measurement]] = {}
        for row in self._rows(keys, graph_id, _MEASURED, costs.c.created_ms >= since_ms):
            found.setdefault(row.key, []).append(measurement_of(row))
        return found

    def under(self, keys: Sequence[str], graph_id: str) -> list[StoredCost]:
        """Every row of these keys that holds for the graph, measured or reported."""
        return list(map(cost_of, self._rows(keys, graph_id)))

    def best(self, keys: Sequence[str]) -> list[FoundCost | None]:
        """Each key's fastest correct schedule, in the order of the keys. A measured cost goes before a reported one."""
        answers = read_answers(self._database, keys)
        return [None if answer == MISS else FoundCost.model_validate_json(answer) for answer in answers]

    def samples(self, target: CostTarget) -> list[CostSample]:
        """The newest timings, newest first, for a cost model."""
        with self._database.read() as connection:
            return browsing.samples(connection, target)

    def keys_recorded_by(self, job_id: str) -> set[str]:
        with self._database.read() as connection:
            return set(connection.scalars(select(costs.c.key).where(costs.c.job_id == job_id)))

    def find(self, query: browsing.CostQuery) -> Page[StoredCost]:
        with self._database.read() as connection:
            return browsing.find(connection, query)

    def targets(self, newest_first: bool = False) -> list[CostTarget]:
        """Everything that has costs."""
        with self._database.read() as connection:
            return browsing.targets(connection, newest_first)

    def devices(self) -> dict[str, Device]:
        """By fingerprint."""
        with self._database.read() as connection:
            rows = connection.execute(select(devices).order_by(devices.c.model, devices.c.fingerprint))
            return {row.fingerprint: device_of(row) for row in rows}

    def _rows(self, keys: Sequence[str], graph_id: str, *conditions: ColumnElement[bool]) -> Iterator[AnyRow]:
        distinct = list(dict.fromkeys(keys))
        rows = select(costs).where(costs.c.graph_id.in_((EVERY_GRAPH, graph_id)), CURRENT, *conditions)
        with self._database.read() as connection:
            for start in range(0, len(distinct), _KEYS_PER_STATEMENT):
                wanted = costs.c.key.in_(distinct[start : start + _KEYS_PER_STATEMENT])
                yield from connection.execute(rows.where(wanted).order_by(costs.c.id))


def _reported(cost: ReportedCost) -> dict[str, Any]:
    outcome = Outcome.UNSUPPORTED if cost.unsupported else Outcome.OK
    return {**dict(cost), "outcome": outcome, "detail": cost.unsupported or "", "family": family_of(cost.features)}


def _insert(connection: Connection, rows: Sequence[dict[str, Any]], replace_if: ColumnElement[bool] | None) -> None:
    now = connection.execute(select(Now())).scalar_one()
    # In one order everywhere, so that two workers with the same keys cannot deadlock.
    dated = [
        row | {"created_ms": now, "expires_ms": now + _LIFETIME_MS if row["outcome"] in _EXPIRING else None}
        for row in sorted(rows, key=lambda row: [row[name] for name in IDENTITY])
    ]
    statement = upsert(connection, costs)
    replacement = {name: statement.excluded[name] for name in dated[0]}
    connection.execute(
        statement.on_conflict_do_update(index_elements=IDENTITY, set_=replacement, where=replace_if), dated
    )
