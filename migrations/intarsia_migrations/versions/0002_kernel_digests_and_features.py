"""Costs get their kernel's digests and the cost model's features. Jobs keep their model's name."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # With constant defaults, neither database rewrites the table.
    op.add_column("costs", sa.Column("generator_digest", sa.Text, nullable=False, server_default=""))
    op.add_column("costs", sa.Column("code_digest", sa.Text, nullable=False, server_default=""))
    op.add_column("costs", sa.Column("features", sa.Text, nullable=False, server_default="{}"))
    op.drop_index("ix_costs_family_device_fingerprint_id", "costs")

    op.add_column("jobs", sa.Column("graph_name", sa.Text, nullable=False, server_default=""))
    op.execute("UPDATE jobs SET graph_name = (SELECT name FROM graphs WHERE graphs.id = jobs.graph_id)")
    op.create_index("ix_jobs_graph_name", "jobs", ["graph_name"])
