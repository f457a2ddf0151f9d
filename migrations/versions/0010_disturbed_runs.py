"""A run has a column that says how other load disturbed it. Earlier releases did not measure that."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("runs", sa.Column("disturbance", sa.String(), nullable=True))
