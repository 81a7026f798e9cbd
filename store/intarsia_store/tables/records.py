"""What is kept for later: specs, costs, verdicts, layouts and tokens."""

from __future__ import annotations

from sqlalchemy import BigInteger, Column, Double, ForeignKey, Index, Integer, Table, UniqueConstraint

from intarsia_store.tables.base import AnyText, JsonText, Serial, metadata

# PostgreSQL would otherwise compare keys by the rules of a language, which is much slower.
_BYTEWISE = AnyText().with_variant(AnyText(collation="C"), "postgresql")

specs = Table(
    "specs",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("name", AnyText, nullable=False),
    Column("version", Integer, nullable=False),
    Column("spec", JsonText, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    UniqueConstraint("name", "version"),
)

# No foreign keys: costs outlive their jobs and graphs.
costs = Table(
    "costs",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("key", _BYTEWISE, nullable=False),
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
    Column("family", AnyText, nullable=False),
    Column("shapes", JsonText, nullable=False),
    Column("flops", BigInteger, nullable=False),
    Column("traffic_bytes", BigInteger, nullable=False),
    Column("device_fingerprint", AnyText, nullable=False),
    Column("threads", Integer, nullable=False),
    Column("precision", AnyText, nullable=False),
    Column("source", AnyText, nullable=False),
    Column("job_id", AnyText),
    Column("created_ms", BigInteger, nullable=False),
    Column("expires_ms", BigInteger),
    Column("kind", BigInteger, nullable=False),  # this and the next two are derived, to find rows by
    Column("shape_bits", BigInteger, nullable=False),
    Column("elements", BigInteger, nullable=False),
    Column("generator_digest", AnyText, nullable=False, server_default=""),
    Column("code_digest", AnyText, nullable=False, server_default=""),
    Column("features", JsonText, nullable=False, server_default="{}"),
    UniqueConstraint("key", "schedule", "graph_id"),
    Index(None, "key", "source", "cost_ns", "outcome"),  # look-ups read nothing else
    Index(None, "id", "kind", "shape_bits"),
    Index(None, "kind", "elements"),
    Index(None, "job_id"),
)

cost_kinds = Table(
    "cost_kinds",
    metadata,
    Column("id", Serial, primary_key=True, autoincrement=False),  # a hash of the rest
    Column("ops", AnyText, nullable=False),
    Column("dtypes", AnyText, nullable=False),
    Column("backend", AnyText, nullable=False),
    Column("backend_version", AnyText, nullable=False),
    Column("device_fingerprint", AnyText, nullable=False),
    Column("threads", Integer, nullable=False),
    Column("precision", AnyText, nullable=False),
    Column("outcome", AnyText, nullable=False),
    Column("source", AnyText, nullable=False),
)

cost_stamps = Table(
    "cost_stamps",
    metadata,
    Column("prefix", AnyText, primary_key=True),
    Column("serial", BigInteger, nullable=False),
    Column("stamp", AnyText, nullable=False),
    Index(None, "serial"),
)

withdrawals = Table(
    "withdrawals",
    metadata,
    Column("subject", AnyText, primary_key=True),  # a device fingerprint, a cost key or a verdict's key
    Column("until_ms", BigInteger, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("digest", AnyText, nullable=False, unique=True),
    Column("role", AnyText, nullable=False),
    Column("name", AnyText, nullable=False),
    Column("requests_per_minute", Integer, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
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
    Column("id", Serial, primary_key=True),
    Column("job_id", AnyText, ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("graph_id", AnyText, ForeignKey("graphs.id"), nullable=False),
    Column("device_fingerprint", AnyText, nullable=False),
    Column("tensor", AnyText, nullable=False),
    Column("shape", JsonText, nullable=False),
    Column("axis_order", JsonText, nullable=False),
    Column("layout", AnyText, nullable=False),
    Column("mesh", AnyText),
    Column("placement", AnyText),
    Index(None, "job_id"),
    Index(None, "graph_id"),
)
