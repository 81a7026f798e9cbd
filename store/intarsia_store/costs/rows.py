"""Rows of `costs`, and what is derived from each to find it again.

A row's *kind* is all that describes it but its sizes and its schedule. A million rows have a few thousand kinds, so
filters are matched against those.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection

from intarsia.api.costs import StoredCost
from intarsia.jobs import Measurement
from intarsia_store.database import Now, as_datetime, upsert
from intarsia_store.paging import AnyRow
from intarsia_store.tables.records import cost_kinds, costs

EVERY_GRAPH = ""
IDENTITY = ("key", "schedule", "graph_id")
CURRENT = costs.c.expires_ms.is_(None) | (costs.c.expires_ms > Now())

_KIND_FIELDS = ("ops", "backend", "backend_version", "device_fingerprint", "threads", "precision", "outcome", "source")
_LARGEST = 2**63 - 1
_BITS_PER_SHAPE = 5


def row_of(measurement: Measurement, source: str, graph_id: str, job_id: str | None) -> dict[str, Any]:
    """Every column but the instants."""
    row = measurement.model_dump(mode="json", include=set(Measurement.model_fields) - {"cost_us", "spread_us"})
    row |= {
        "cost_ns": None if measurement.cost_us is None else round(measurement.cost_us * 1000),
        "spread_ns": None if measurement.spread_us is None else round(measurement.spread_us * 1000),
        "graph_id": graph_id,
        "source": source,
        "job_id": job_id,
        "shape_bits": shape_bits(measurement.shapes),
        "elements": elements_of(measurement.shapes),
    }
    return row | {"kind": _hash(json.dumps(_kind(row)))}


def store_kinds(connection: Connection, rows: Iterable[Mapping[str, Any]]) -> None:
    one_of_each = sorted({row["kind"]: row for row in rows}.items())
    kinds = [{"id": number, **_kind(row)} for number, row in one_of_each]
    connection.execute(upsert(connection, cost_kinds).on_conflict_do_nothing(), kinds)


def shape_bits(shapes: Iterable[Sequence[int]]) -> int:
    """A Bloom filter: a row that has a shape has all of that shape's bits."""
    bits = 0
    for shape in shapes:
        number = _hash(",".join(map(str, shape)))
        for _ in range(_BITS_PER_SHAPE):
            number, place = divmod(number, 63)
            bits |= 1 << place
    return bits


def elements_of(shapes: Iterable[Sequence[int]]) -> int:
    return min(sum(map(math.prod, shapes)), _LARGEST)


def dtypes_of(signature: str) -> str:
    return "+".join(sorted(set(re.findall(r"\b([a-z]\w*)\[", signature))))


def measurement_of(row: AnyRow) -> Measurement:
    return Measurement(**_fields(row))


def cost_of(row: AnyRow) -> StoredCost:
    expires_at = row.expires_ms and as_datetime(row.expires_ms)
    return StoredCost(**_fields(row), created_at=as_datetime(row.created_ms), expires_at=expires_at)


def _kind(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in _KIND_FIELDS} | {"dtypes": dtypes_of(row["signature"])}


@lru_cache(maxsize=4096)
def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) & _LARGEST


def _fields(row: AnyRow) -> dict[str, Any]:
    return row._asdict() | {
        "cost_us": None if row.cost_ns is None else row.cost_ns / 1000,
        "spread_us": None if row.spread_ns is None else row.spread_ns / 1000,
        "graph_id": row.graph_id or None,
    }
