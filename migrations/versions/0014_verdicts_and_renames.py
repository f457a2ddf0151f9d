"""A run has its verdict in columns, a project has its former names, and a worker has the token that it used.

Projects whose names differ only in case stay apart, since joining them would give each one's members the other's runs.
"""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

_RUNS = sa.table("runs", *map(sa.column, ("id", "verdict", "finding_count", "top_finding")))
_RANKS = sa.table("ranks", sa.column("run_id"), sa.column("rank"), sa.column("summary", sa.JSON))


def upgrade() -> None:
    op.add_column("projects", sa.Column("key", sa.String(), nullable=True))
    op.add_column("projects", sa.Column("former_names", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("workers", sa.Column("token_id", sa.String(), nullable=True))
    op.add_column("workers", sa.Column("has_signed_off", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("runs", sa.Column("verdict", sa.String(), nullable=True))
    op.add_column("runs", sa.Column("finding_count", sa.Integer(), nullable=True))
    op.add_column("runs", sa.Column("top_finding", sa.String(), nullable=True))
    _copy_verdicts(op.get_bind())


def _copy_verdicts(connection: sa.Connection) -> None:
    """Runs whose files retention has dropped are never analysed again, so their verdicts must come from their rows."""
    lowest = sa.select(_RANKS.c.run_id, sa.func.min(_RANKS.c.rank)).group_by(_RANKS.c.run_id)
    for run_id, rank in connection.execute(lowest).all():
        summary = connection.scalar(sa.select(_RANKS.c.summary).where(_RANKS.c.run_id == run_id, _RANKS.c.rank == rank))
        if summary and summary.get("diagnosis"):
            titles = [one["title"] for one in summary["findings"] if one["severity"] != "info"]
            found = {"finding_count": len(titles), "top_finding": titles[0] if titles else None}
            change = sa.update(_RUNS).where(_RUNS.c.id == run_id)
            connection.execute(change.values(verdict=summary["diagnosis"]["verdict"], **found))
