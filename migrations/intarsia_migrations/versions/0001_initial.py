"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    _create_fleet()
    _create_records()


def _create_fleet() -> None:
    op.create_table(
        "graphs",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("weights", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_graphs"),
    )

    op.create_table(
        "devices",
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("isa", sa.Text, nullable=False),
        sa.Column("details", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("fingerprint", name="pk_devices"),
    )

    op.create_table(
        "workers",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("pool", sa.Text, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("pid", sa.Integer, nullable=False),
        sa.Column("device_fingerprint", sa.Text, nullable=False),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("offer", sa.Text, nullable=False),
        sa.Column("fault", sa.Text),
        sa.Column("retired", sa.Boolean, nullable=False),
        sa.Column("started_ms", sa.BigInteger, nullable=False),
        sa.Column("seen_ms", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
        sa.ForeignKeyConstraint(["device_fingerprint"], ["devices.fingerprint"], name="fk_workers_device_fingerprint"),
    )

    op.create_table(
        "jobs",
        sa.Column("number", _SERIAL, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("graph_id", sa.Text, nullable=False),
        sa.Column("options", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("pool", sa.Text, nullable=False),
        sa.Column("needs", sa.Text, nullable=False),
        sa.Column("device_kind", sa.Text),
        sa.Column("device_model", sa.Text),
        sa.Column("device_fingerprint", sa.Text),
        sa.Column("profile", sa.Text),
        sa.Column("checkpoint", sa.Text),
        sa.Column("next_task", sa.Text),
        sa.Column("measuring_ns", sa.BigInteger, nullable=False),
        sa.Column("worked_ns", sa.BigInteger, nullable=False),
        sa.Column("progress", sa.Text),
        sa.Column("result", sa.Text),
        sa.Column("latency_ns", sa.BigInteger),
        sa.Column("speedup", sa.Double),
        sa.Column("measured", sa.Integer),
        sa.Column("cached", sa.Integer),
        sa.Column("setup", sa.Text),
        sa.Column("plan", sa.Text),
        sa.Column("explanation", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("bad_input", sa.Boolean, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.Column("started_ms", sa.BigInteger),
        sa.Column("finished_ms", sa.BigInteger),
        sa.PrimaryKeyConstraint("number", name="pk_jobs"),
        sa.ForeignKeyConstraint(["graph_id"], ["graphs.id"], name="fk_jobs_graph_id"),
        sa.UniqueConstraint("id", name="uq_jobs_id"),
        sa.UniqueConstraint("idempotency_key", name="uq_jobs_idempotency_key"),
    )
    op.create_index("ix_jobs_graph_id_number", "jobs", ["graph_id", "number"])
    op.create_index("ix_jobs_state_number", "jobs", ["state", "number"])

    op.create_table(
        "tasks",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("payload", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("losses", sa.Integer, nullable=False),
        sa.Column("resends", sa.Integer, nullable=False),
        sa.Column("worker_id", sa.Text),
        sa.Column("awaited_key", sa.Text),
        sa.Column("queued_ms", sa.BigInteger, nullable=False),
        sa.Column("due_ms", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_tasks"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_tasks_job_id", ondelete="CASCADE"),
    )
    op.create_index("ix_tasks_job_id_state", "tasks", ["job_id", "state"])
    op.create_index("ix_tasks_state_due_ms", "tasks", ["state", "due_ms"])

    op.create_table(
        "reservations",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("worker_id", sa.Text, nullable=False),
        sa.Column("due_ms", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_reservations"),
    )

    op.create_table(
        "job_events",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("event", sa.Text, nullable=False),
        sa.Column("data", sa.Text, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_job_events"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_job_events_job_id", ondelete="CASCADE"),
    )
    op.create_index("ix_job_events_job_id_id", "job_events", ["job_id", "id"])


def _create_records() -> None:
    op.create_table(
        "specs",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("spec", sa.Text, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_specs"),
        sa.UniqueConstraint("name", "version", name="uq_specs_name_version"),
    )

    op.create_table(
        "costs",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("schedule", sa.Text, nullable=False),
        sa.Column("graph_id", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("cost_ns", sa.BigInteger),
        sa.Column("spread_ns", sa.BigInteger),
        sa.Column("tolerance", sa.Double, nullable=False),
        sa.Column("samples", sa.Integer, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("backend", sa.Text, nullable=False),
        sa.Column("backend_version", sa.Text, nullable=False),
        sa.Column("ops", sa.Text, nullable=False),
        sa.Column("signature", sa.Text, nullable=False),
        sa.Column("family", sa.Text, nullable=False),
        sa.Column("shapes", sa.Text, nullable=False),
        sa.Column("flops", sa.BigInteger, nullable=False),
        sa.Column("traffic_bytes", sa.BigInteger, nullable=False),
        sa.Column("device_fingerprint", sa.Text, nullable=False),
        sa.Column("threads", sa.Integer, nullable=False),
        sa.Column("precision", sa.Text, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("job_id", sa.Text),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.Column("expires_ms", sa.BigInteger),
        sa.Column("kind", sa.BigInteger, nullable=False),
        sa.Column("shape_bits", sa.BigInteger, nullable=False),
        sa.Column("elements", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_costs"),
        sa.UniqueConstraint("key", "schedule", "graph_id", name="uq_costs_key_schedule_graph_id"),
    )
    op.create_index("ix_costs_key_source_cost_ns_outcome", "costs", ["key", "source", "cost_ns", "outcome"])
    op.create_index("ix_costs_id_kind_shape_bits", "costs", ["id", "kind", "shape_bits"])
    op.create_index("ix_costs_kind_elements", "costs", ["kind", "elements"])
    op.create_index("ix_costs_family_device_fingerprint_id", "costs", ["family", "device_fingerprint", "id"])
    op.create_index("ix_costs_job_id", "costs", ["job_id"])

    op.create_table(
        "cost_kinds",
        sa.Column("id", _SERIAL, autoincrement=False, nullable=False),
        sa.Column("ops", sa.Text, nullable=False),
        sa.Column("dtypes", sa.Text, nullable=False),
        sa.Column("backend", sa.Text, nullable=False),
        sa.Column("backend_version", sa.Text, nullable=False),
        sa.Column("device_fingerprint", sa.Text, nullable=False),
        sa.Column("threads", sa.Integer, nullable=False),
        sa.Column("precision", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_cost_kinds"),
    )

    op.create_table(
        "cost_stamps",
        sa.Column("prefix", sa.Text, nullable=False),
        sa.Column("serial", sa.BigInteger, nullable=False),
        sa.Column("stamp", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("prefix", name="pk_cost_stamps"),
    )
    op.create_index("ix_cost_stamps_serial", "cost_stamps", ["serial"])

    op.create_table(
        "withdrawals",
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("until_ms", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("subject", name="pk_withdrawals"),
    )

    op.create_table(
        "tokens",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("requests_per_minute", sa.Integer, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_tokens"),
        sa.UniqueConstraint("digest", name="uq_tokens_digest"),
    )

    op.create_table(
        "verdicts",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.Column("device_fingerprint", sa.Text, nullable=False),
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_verdicts"),
    )

    op.create_table(
        "layouts",
        sa.Column("id", _SERIAL, nullable=False),
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("graph_id", sa.Text, nullable=False),
        sa.Column("device_fingerprint", sa.Text, nullable=False),
        sa.Column("tensor", sa.Text, nullable=False),
        sa.Column("shape", sa.Text, nullable=False),
        sa.Column("axis_order", sa.Text, nullable=False),
        sa.Column("layout", sa.Text, nullable=False),
        sa.Column("mesh", sa.Text),
        sa.Column("placement", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_layouts"),
        sa.ForeignKeyConstraint(["graph_id"], ["graphs.id"], name="fk_layouts_graph_id"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_layouts_job_id", ondelete="CASCADE"),
    )
    op.create_index("ix_layouts_graph_id", "layouts", ["graph_id"])
    op.create_index("ix_layouts_job_id", "layouts", ["job_id"])
