"""Runs form series, with a branch and a pinned baseline. A job can run a base variant too."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("runs", sa.Column("git_branch", sa.String(), nullable=True))
    op.add_column("runs", sa.Column("is_baseline", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("runs", sa.Column("processes", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("runs", sa.Column("peak_bytes", sa.BigInteger(), nullable=True))
    op.execute("UPDATE runs SET name = COALESCE(filename, 'unnamed') WHERE name IS NULL AND status = 'ready'")
    op.create_index("ix_runs_series", "runs", ["project_id", "name", "hardware", "created_at"])
    op.create_index("ix_runs_baseline", "runs", ["is_baseline", "project_id", "name", "hardware"])
    op.add_column("jobs", sa.Column("git_branch", sa.String(), nullable=True))
    op.add_column("jobs", sa.Column("base_run_id", sa.String(), nullable=True))
    op.create_index("ix_jobs_base_run_id", "jobs", ["base_run_id"])
