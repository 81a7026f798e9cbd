"""How a change reaches every cache.

Keys fall into groups by their first characters. The transaction that changes a cost gives its group a new random
stamp, and a cached answer counts only under the stamp that it was read with. So there is no message to lose.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterable

from sqlalchemy import Connection, func, select, update

from intarsia_store.database import upsert
from intarsia_store.tables.records import cost_stamps

PREFIX_LENGTH = 3  # 4,096 groups of hexadecimal keys
STALE_SECONDS = 0.25  # how long a cache may go without reading the stamps

_SERIAL_LOCK = int.from_bytes(b"stamps")


def restamp(connection: Connection, keys: Iterable[str]) -> None:
    """Call it last in a transaction, since it holds up other writers until the commit."""
    if prefixes := {key[:PREFIX_LENGTH] for key in keys}:
        change = _next_change(connection)
        statement = upsert(connection, cost_stamps).on_conflict_do_update(index_elements=["prefix"], set_=change)
        connection.execute(statement, [{"prefix": prefix, **change} for prefix in prefixes])


def restamp_all(connection: Connection) -> None:
    connection.execute(update(cost_stamps).values(_next_change(connection)))


def _next_change(connection: Connection) -> dict[str, object]:
    # Readers ask for serials above the last that they saw, so serials must be committed in order.
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_SERIAL_LOCK)))
    latest = connection.scalar(select(func.max(cost_stamps.c.serial))) or 0
    return {"serial": latest + 1, "stamp": secrets.token_hex(8)}
