"""Partition specs by name and version. A stored version never changes."""

from __future__ import annotations

from typing import Any

from sqlalchemy import Row, select

from intarsia.api.common import Page
from intarsia.api.specs import StoredSpec
from intarsia.rules import Spec
from intarsia_store.database import Database, Now, as_datetime, upsert
from intarsia_store.errors import NotFoundError
from intarsia_store.paging import PageQuery, equal_where_given, newest_first
from intarsia_store.tables.records import specs


class SpecQuery(PageQuery):
    name: str | None = None


class Specs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, spec: Spec) -> StoredSpec:
        """The name's next version, unless its latest is this very spec."""
        data = spec.to_data()
        while True:
            latest = self._find(spec.name, None)
            if latest is not None and latest.spec == data:
                return latest
            row = {"name": spec.name, "version": latest.version + 1 if latest else 1, "spec": data, "created_ms": Now()}
            with self._database.write() as connection:
                # If another request took the number, the next turn sees it.
                added = connection.execute(
                    upsert(connection, specs).values(row).on_conflict_do_nothing().returning(specs)
                )
                if stored := added.first():
                    return _stored(stored)

    def get(self, reference: str) -> StoredSpec:
        """`NAME` is the latest version, and `NAME@3` the third."""
        name, _, version = reference.rpartition("@")
        numbered = version.isdecimal() and len(version) < 10
        if found := (self._find(name, int(version)) if numbered else None) or self._find(reference, None):
            return found
        raise NotFoundError(f"there is no spec {reference!r}; send it to POST /v1/specs, or give it in full")

    def find(self, query: SpecQuery) -> Page[StoredSpec]:
        rows = select(specs).where(*equal_where_given((specs.c.name, query.name)))
        with self._database.read() as connection:
            return newest_first(connection, rows, specs.c.id, query, _stored)

    def _find(self, name: str, version: int | None) -> StoredSpec | None:
        rows = select(specs).where(*equal_where_given((specs.c.name, name), (specs.c.version, version)))
        with self._database.read() as connection:
            row = connection.execute(rows.order_by(specs.c.version.desc()).limit(1)).first()
        return None if row is None else _stored(row)


def _stored(row: Row[*tuple[Any, ...]]) -> StoredSpec:
    return StoredSpec(name=row.name, version=row.version, spec=row.spec, created_at=as_datetime(row.created_ms))
