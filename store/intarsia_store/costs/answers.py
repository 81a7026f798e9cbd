"""Each key's best cost, as the JSON of a `FoundCost`.

The database writes the JSON and returns one value. Rows built in Python would cost several times as much as finding
them does.
"""

from __future__ import annotations

from collections.abc import Sequence

from pydantic_core import to_json
from sqlalchemy import text

from intarsia_store.database import Database

MISS = b"null"

# "measured" sorts before "reported". A report has one row for a key, with no cost if the candidate is unsupported.
_ANSWER = """coalesce((
    SELECT '{"cost_us": '
        || coalesce((cost_ns / 1000) || '.' || substr(CAST(1000 + cost_ns % 1000 AS TEXT), 2), 'null')
        || ', "source": "' || source || '"}'
    FROM costs WHERE costs.key = wanted.value AND (outcome = 'ok' OR source = 'reported')
    ORDER BY source, cost_ns LIMIT 1
), 'null')"""
_SQLITE = text(f"SELECT group_concat({_ANSWER}, '|') FROM json_each(:keys) AS wanted")
_POSTGRESQL = text(
    f"SELECT array_to_string(ARRAY(SELECT {_ANSWER} FROM json_array_elements_text(CAST(:keys AS JSON)) AS wanted), '|')"
)


def read_answers(database: Database, keys: Sequence[str]) -> list[bytes]:
    if not keys:
        return []
    # No stored key has a NUL, which PostgreSQL refuses and SQLite takes for the end.
    listed = to_json(keys).decode().replace("\\u0000", "\\ufffd")
    with database.read() as connection:
        joined: str = connection.scalar(_SQLITE if database.is_sqlite else _POSTGRESQL, {"keys": listed})
    return joined.encode().split(b"|")
