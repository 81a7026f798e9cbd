"""Work and those who do it: graphs, jobs, tasks and workers."""

from __future__ import annotations

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, Integer, Table

from intarsia_store.tables.base import AnyText, JsonText, Serial, metadata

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
    Column("profile", AnyText, nullable=False),
    Column("offer", JsonText, nullable=False),
    Column("fault", AnyText),  # why it is out of service
    Column("retired", Boolean, nullable=False),
    Column("started_ms", BigInteger, nullable=False),
    Column("seen_ms", BigInteger, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", AnyText, nullable=False, unique=True),
    Column("idempotency_key", AnyText, unique=True),
    Column("graph_id", AnyText, ForeignKey("graphs.id"), nullable=False),
    Column("graph_name", AnyText, nullable=False, server_default="", index=True),  # when the job was submitted
    Column("options", JsonText, nullable=False),
    Column("state", AnyText, nullable=False),
    Column("pool", AnyText, nullable=False),
    Column("needs", JsonText, nullable=False),  # those of the options that bear on the choice of a worker
    Column("device_kind", AnyText),
    Column("device_model", AnyText),
    Column("device_fingerprint", AnyText),
    Column("profile", AnyText),  # of the workers that take part
    Column("checkpoint", JsonText),  # what the last stage left for the next
    Column("next_task", AnyText),  # the kind to queue when the measure tasks have all ended
    Column("measuring_ns", BigInteger, nullable=False),
    Column("worked_ns", BigInteger, nullable=False),  # the duration of all its tasks
    Column("progress", JsonText),
    Column("result", JsonText),
    Column("latency_ns", BigInteger),  # this and the next four repeat the result, so that lists need not read it
    Column("speedup", Double),
    Column("measured", Integer),
    Column("cached", Integer),
    Column("setup", JsonText),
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
    Column("id", Serial, primary_key=True),
    Column("job_id", AnyText, ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("kind", AnyText, nullable=False),
    Column("payload", JsonText),  # dropped when the task ends
    Column("state", AnyText, nullable=False),  # queued, running, done or dropped
    Column("attempt", Integer, nullable=False),  # claims so far; only the latest may write
    Column("losses", Integer, nullable=False),  # claims whose lease ran out, since it last measured a key
    Column("resends", Integer, nullable=False),
    Column("worker_id", AnyText),
    Column("awaited_key", AnyText),  # it is not ready while this is reserved
    Column("queued_ms", BigInteger, nullable=False),
    Column("due_ms", BigInteger, nullable=False),  # running: the end of the lease; queued: when to publish again
    Index(None, "job_id", "state"),
    Index(None, "state", "due_ms"),
)

reservations = Table(
    "reservations",
    metadata,
    Column("key", AnyText, primary_key=True),
    Column("worker_id", AnyText, nullable=False),
    Column("due_ms", BigInteger, nullable=False),
)

job_events = Table(
    "job_events",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("job_id", AnyText, ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("event", AnyText, nullable=False),
    Column("data", JsonText, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    Index(None, "job_id", "id"),
)
