"""Projects have destinations for alerts, and the messages that wait for them."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "alert_destinations",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("project_id", sa.Integer(), sa.ForeignKey("projects.id"), nullable=False, index=True),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("address", sa.JSON()),
        sa.Column("dashboard_url", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("last_status", sa.String()),
        sa.Column("last_title", sa.String()),
        sa.Column("last_reason", sa.String()),
        sa.Column("last_at", sa.DateTime(timezone=True)),
    )
    op.create_table(
        "raised_alerts",
        sa.Column("project_id", sa.Integer(), sa.ForeignKey("projects.id"), primary_key=True),
        sa.Column("digest", sa.String(), primary_key=True),
    )
    destination = sa.ForeignKey("alert_destinations.id", ondelete="CASCADE")
    op.create_table(
        "alert_deliveries",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("destination_id", sa.String(), destination, nullable=False, index=True),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("title", sa.String(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.Column("path", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("token", sa.String()),
        sa.Column("is_handed_over", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "alert_checked_runs",
        sa.Column("run_id", sa.String(), sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    )
    op.create_table(
        "known_regressions",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("project_id", sa.Integer(), sa.ForeignKey("projects.id"), nullable=False, index=True),
        sa.Column("name", sa.String()),
        sa.Column("hardware", sa.String()),
        sa.Column("first_slow_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("good_us", sa.Double(), nullable=False),
        sa.Column("slow_us", sa.Double(), nullable=False),
    )
