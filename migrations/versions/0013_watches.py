"""Watched jobs, their ranks' reports, and the runs of their captures."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "watches",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("command", sa.JSON(), nullable=False),
        sa.Column("world_size", sa.Integer(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("request", sa.JSON(), nullable=True),
        sa.Column("check_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("alerted_step", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_watches_project_id"),
        sa.PrimaryKeyConstraint("id", name="pk_watches"),
    )
    for column in ("project_id", "created_at", "check_at"):
        op.create_index(f"ix_watches_{column}", "watches", [column])

    op.create_table(
        "watch_ranks",
        sa.Column("watch_id", sa.String(), nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("steps", sa.BigInteger(), nullable=False),
        sa.Column("recent_us", sa.Double(), nullable=True),
        sa.Column("answered", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("history", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["watch_id"], ["watches.id"], name="fk_watch_ranks_watch_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("watch_id", "rank", name="pk_watch_ranks"),
    )

    op.create_table(
        "watch_runs",
        sa.Column("watch_id", sa.String(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_watch_runs_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("watch_id", "step", name="pk_watch_runs"),
    )
    op.create_index("ix_watch_runs_run_id", "watch_runs", ["run_id"])
