"""The schema. Durations are whole nanoseconds, and instants are milliseconds since 1970 by the database's clock."""

from __future__ import annotations

import json
import re
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class AnyText(TypeDecorator[str]):
    """Text from anywhere. PostgreSQL refuses NUL and UTF-8 has no lone surrogates, so both are replaced."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else _UNSTORABLE.sub("\ufffd", value)


class JsonText(TypeDecorator[Any]):
    """JSON kept as text, because PostgreSQL's own types refuse infinities, which a job's state may hold."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value, separators=(",", ":"))

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


# SQLite numbers rows by itself only in a column declared as INTEGER, which has 64 bits there.
_Serial = BigInteger().with_variant(Integer, "sqlite")

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

graphs = Table(
    "graphs",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("name", AnyText, nullable=False),
    Column("model", AnyText, nullable=False),
    Column("weights", JsonText, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
)

specs = Table(
    "specs",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("name", AnyText, nullable=False),
    Column("version", Integer, nullable=False),
    Column("spec", JsonText, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    UniqueConstraint("name", "version"),
)

devices = Table(
    "devices",
    metadata,
    Column("fingerprint", AnyText, primary_key=True),
    Column("kind", AnyText, nullable=False),
    Column("model", AnyText, nullable=False),
    Column("isa", AnyText, nullable=False),
    Column("details", JsonText, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("pool", AnyText, nullable=False),
    Column("host", AnyText, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("device_fingerprint", AnyText, ForeignKey("devices.fingerprint"), nullable=False),
    Column("offer", JsonText, nullable=False),
    Column("retired", Boolean, nullable=False),
    Column("started_ms", BigInteger, nullable=False),
    Column("seen_ms", BigInteger, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("id", AnyText, nullable=False, unique=True),
    Column("idempotency_key", AnyText, unique=True),
    Column("graph_id", AnyText, ForeignKey("graphs.id"), nullable=False),
    Column("options", JsonText, nullable=False),
    Column("state", AnyText, nullable=False),
    Column("pool", AnyText, nullable=False),
    Column("device_kind", AnyText),
    Column("device_fingerprint", AnyText),
    Column("checkpoint", JsonText),  # what the last stage left for the next
    Column("next_task", AnyText),  # the kind to queue when the measure tasks have all ended
    Column("measuring_ns", BigInteger, nullable=False),
    Column("progress", JsonText),
    Column("result", JsonText),
    Column("latency_ns", BigInteger),  # this and the next repeat the result, so that lists need not read it
    Column("speedup", Double),
    Column("plan", AnyText),
    Column("explanation", AnyText),
    Column("error", AnyText),
    Column("bad_input", Boolean, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    Column("started_ms", BigInteger),
    Column("finished_ms", BigInteger),
    Index(None, "graph_id", "number"),
    Index(None, "state", "number"),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("job_id", AnyText, ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("kind", AnyText, nullable=False),
    Column("payload", JsonText),  # dropped when the task ends
    Column("state", AnyText, nullable=False),  # queued, running, done or dropped
    Column("attempt", Integer, nullable=False),  # claims so far; only the latest may write
    Column("losses", Integer, nullable=False),  # claims whose lease ran out
    Column("resends", Integer, nullable=False),
    Column("worker_id", AnyText),
    Column("due_ms", BigInteger, nullable=False),  # running: the end of the lease; queued: when to publish again
    Index(None, "job_id", "state"),
    Index(None, "state", "due_ms"),
)

job_events = Table(
    "job_events",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("job_id", AnyText, ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("event", AnyText, nullable=False),
    Column("data", JsonText, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    Index(None, "job_id", "id"),
)

# No foreign keys: costs outlive their jobs and graphs.
costs = Table(
    "costs",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("key", AnyText, nullable=False),
    Column("schedule", AnyText, nullable=False),
    Column("graph_id", AnyText, nullable=False),  # empty for every graph; a NULL would escape the unique constraint
    Column("outcome", AnyText, nullable=False),
    Column("cost_ns", BigInteger),
    Column("spread_ns", BigInteger),
    Column("tolerance", Double, nullable=False),
    Column("samples", Integer, nullable=False),
    Column("detail", AnyText, nullable=False),
    Column("backend", AnyText, nullable=False),
    Column("backend_version", AnyText, nullable=False),
    Column("ops", AnyText, nullable=False),
    Column("signature", AnyText, nullable=False),
    Column("device_fingerprint", AnyText, nullable=False),
    Column("threads", Integer, nullable=False),
    Column("precision", AnyText, nullable=False),
    Column("source", AnyText, nullable=False),
    Column("job_id", AnyText),
    Column("created_ms", BigInteger, nullable=False),
    Column("expires_ms", BigInteger),
    UniqueConstraint("key", "schedule", "graph_id"),
    Index(None, "job_id"),
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("key", AnyText, primary_key=True),
    Column("verdict", JsonText, nullable=False),
    Column("device_fingerprint", AnyText, nullable=False),
    Column("job_id", AnyText, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
)

layouts = Table(
    "layouts",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("job_id", AnyText, ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("graph_id", AnyText, ForeignKey("graphs.id"), nullable=False),
    Column("device_fingerprint", AnyText, nullable=False),
    Column("tensor", AnyText, nullable=False),
    Column("shape", JsonText, nullable=False),
    Column("axis_order", JsonText, nullable=False),
    Column("layout", AnyText, nullable=False),
    Index(None, "job_id"),
    Index(None, "graph_id"),
)
