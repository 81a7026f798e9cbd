"""Merges databases through export files.

An import only adds. It leaves alone what is here, except an older report or the cost of an older kernel, and skips
whatever was withdrawn here.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from intarsia_store.costs.export_file import ExportedCost, ExportedVerdict, Line, read_export, write_export
from intarsia_store.costs.rows import EVERY_GRAPH, IDENTITY, cost_of, row_of, store_kinds
from intarsia_store.costs.stamps import restamp
from intarsia_store.database import Database, Now, as_datetime, upsert
from intarsia_store.devices import device_of, store_device
from intarsia_store.tables.fleet import devices
from intarsia_store.tables.records import costs, verdicts, withdrawals

_BATCH = 2000  # lines in a transaction, so that workers never wait long


@dataclass
class Tally:
    costs: int = 0
    verdicts: int = 0
    present: int = 0
    withdrawn: int = 0


def export_costs(database: Database, file: Path, fingerprints: Sequence[str] | None = None) -> Tally:
    """Outcomes that expire say little about another machine, and are left out."""
    tally = Tally()

    def counted(line: Line) -> Line:
        tally.costs += line.cost is not None
        tally.verdicts += line.verdict is not None
        return line

    with database.read() as connection:
        write_export(file, map(counted, _stored_lines(connection, fingerprints)))
    return tally


def import_costs(database: Database, file: Path) -> Tally:
    """The whole file is checked first, so a damaged one changes nothing. An interrupted import can be run again."""
    for _ in read_export(file):
        pass
    tally, lines = Tally(), read_export(file)
    while batch := list(islice(lines, _BATCH)):
        with database.write() as connection:
            _merge(connection, batch, tally)
    return tally


def _stored_lines(connection: Connection, fingerprints: Sequence[str] | None) -> Iterator[Line]:
    def rows(table: Any, device: Any, order: Any, *filters: Any) -> Any:
        chosen = select(table).where(*filters, *([] if fingerprints is None else [device.in_(fingerprints)]))
        return connection.execute(chosen.order_by(order).execution_options(yield_per=_BATCH))

    for row in rows(devices, devices.c.fingerprint, devices.c.fingerprint):
        yield Line(device=device_of(row))
    for row in rows(costs, costs.c.device_fingerprint, costs.c.id, costs.c.expires_ms.is_(None)):
        yield Line(cost=ExportedCost(**dict(cost_of(row))))
    for row in rows(verdicts, verdicts.c.device_fingerprint, verdicts.c.key):
        yield Line(verdict=ExportedVerdict(**row._asdict(), created_at=as_datetime(row.created_ms)))


def _merge(connection: Connection, lines: Sequence[Line], tally: Tally) -> None:
    records = [record for line in lines for record in (line.cost, line.verdict) if record]
    subjects = {subject for record in records for subject in (record.key, record.device_fingerprint)}
    found = connection.execute(select(withdrawals).where(withdrawals.c.subject.in_(subjects)))
    until = {row.subject: row.until_ms for row in found}
    rows, races = {}, {}
    for record in records:
        made_ms = round(record.created_at.timestamp() * 1000)
        if any(made_ms <= until[subject] for subject in (record.key, record.device_fingerprint) if subject in until):
            tally.withdrawn += 1
            continue
        tally.present += 1  # until it is added
        if isinstance(record, ExportedVerdict):
            races[record.key] = record.model_dump(exclude={"created_at"}) | {"created_ms": made_ms}
        else:
            row = row_of(record, record.source, record.graph_id or EVERY_GRAPH, record.job_id)
            rows[tuple(row[name] for name in IDENTITY)] = row | {"created_ms": made_ms, "expires_ms": None}
    for line in lines:
        if line.device:
            store_device(connection, line.device)
    raced = sum(
        connection.scalar(upsert(connection, verdicts).values(race).on_conflict_do_nothing().returning(verdicts.c.key))
        is not None
        for race in races.values()
    )
    added = _add_costs(connection, [rows[identity] for identity in sorted(rows)]) if rows else 0
    tally.costs += added
    tally.verdicts += raced
    tally.present -= added + raced


def _add_costs(connection: Connection, rows: Sequence[dict[str, Any]]) -> int:
    store_kinds(connection, rows)
    statement = upsert(connection, costs)
    new = statement.excluded
    replaceable = (costs.c.source == "reported") | (costs.c.code_digest != new.code_digest)
    merging = statement.on_conflict_do_update(
        index_elements=IDENTITY,
        set_={name: new[name] for name in rows[0]},
        where=replaceable & (costs.c.created_ms < new.created_ms) | (costs.c.expires_ms <= Now()),
    )
    keys = connection.scalars(merging.returning(costs.c.key), rows).all()
    restamp(connection, keys)
    return len(keys)
