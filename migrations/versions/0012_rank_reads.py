"""Ranks are read one by one, and ingest services register themselves."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("runs", sa.Column("has_report", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.execute("UPDATE runs SET has_report = true WHERE status = 'ready' OR step_us IS NOT NULL")
    op.add_column("runs", sa.Column("edition", sa.Integer(), server_default="0", nullable=False))
    op.add_column("ranks", sa.Column("events", sa.String(), nullable=True))
    # Until now a rank's events were named by its index among the run's ranks.
    op.execute(
        "UPDATE ranks SET events = 'events' || (SELECT coalesce('-' || CAST(nullif(count(*), 0) AS VARCHAR), '') "
        "FROM ranks AS earlier WHERE earlier.run_id = ranks.run_id AND earlier.rank < ranks.rank)"
    )
    op.create_table(
        "rank_reads",
        sa.Column("run_id", sa.String(), sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("rank", sa.Integer(), primary_key=True),
        sa.Column("size_bytes", sa.BigInteger(), nullable=False),
        sa.Column("files", sa.JSON(), nullable=False),
        sa.Column("is_waiting", sa.Boolean(), nullable=False),
        sa.Column("ingest_after", sa.DateTime(timezone=True), nullable=True),
        sa.Column("ingest_token", sa.String(), nullable=True),
        sa.Column("ingest_attempts", sa.Integer(), nullable=False),
        sa.Column("error", sa.String(), nullable=True),
        sa.Column("version", sa.String(), nullable=True),
        sa.Column("is_masked", sa.Boolean(), nullable=False),
        sa.Column("digests", sa.JSON(), nullable=False),
    )
    op.create_index("ix_rank_reads_is_waiting_run_id", "rank_reads", ["is_waiting", "run_id"])
    op.create_table(
        "ingest_services",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("host", sa.String(), nullable=False),
        sa.Column("version", sa.String(), nullable=False),
        sa.Column("problem", sa.String(), nullable=True),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("online_until", sa.DateTime(timezone=True), nullable=False),
    )
