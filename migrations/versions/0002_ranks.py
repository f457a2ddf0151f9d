"""A run has ranks, shows its progress, and knows which version analysed it."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("progress", sa.Double(), nullable=True))
    op.add_column("runs", sa.Column("analysis_version", sa.Integer(), nullable=False, server_default="1"))
    op.create_table(
        "ranks",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("summary", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_ranks_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "rank", name="pk_ranks"),
    )
    op.execute("INSERT INTO ranks (run_id, rank, summary) SELECT id, 0, summary FROM runs WHERE status = 'ready'")
    op.execute("UPDATE runs SET summary = '{}' WHERE status = 'ready'")
    for table, key in (("steps", "profiled"), ("timings", "grouping")):
        with op.batch_alter_table(table) as batch:
            batch.add_column(sa.Column("rank", sa.Integer(), nullable=False, server_default="0"))
            batch.drop_constraint(f"pk_{table}", type_="primary")
            batch.create_primary_key(f"pk_{table}", ["run_id", "rank", key, "position"])
