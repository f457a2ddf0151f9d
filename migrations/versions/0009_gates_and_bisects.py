"""A job can be a gate or a bisect, and then has a decision."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    for name in ("gate", "bisect", "bisection", "decision"):
        op.add_column("jobs", sa.Column(name, sa.JSON(none_as_null=True), nullable=True))
