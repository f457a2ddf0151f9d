"""A job has its progress, and `--compiled-lines` is one of its capture options in place of four variables."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_COMPILED_LINES = {
    "INDUCTOR_PROVENANCE": "2",
    "TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE": "1",
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
}


def upgrade() -> None:
    op.add_column("jobs", sa.Column("progress", sa.JSON(none_as_null=True), nullable=True))
    jobs = sa.table("jobs", sa.column("id", sa.String), sa.column("capture", sa.JSON), sa.column("env", sa.JSON))
    connection = op.get_bind()
    for job_id, capture, env in connection.execute(sa.select(jobs)).all():
        # The values of an ended job's variables have been erased.
        if all(env.get(name) in (value, "") for name, value in _COMPILED_LINES.items()):
            others = {name: value for name, value in env.items() if name not in _COMPILED_LINES}
            values = {"capture": capture | {"compiled_lines": True}, "env": others}
            connection.execute(jobs.update().where(jobs.c.id == job_id).values(values))
