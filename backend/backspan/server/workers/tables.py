"""The SQL table of workers."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, false
from sqlalchemy.orm import Mapped, mapped_column

from backspan.server.storage.database import Base


class WorkerRecord(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    host: Mapped[str]
    pool: Mapped[str]
    devices: Mapped[list[dict[str, Any]]] = mapped_column(JSON)
    versions: Mapped[dict[str, str]] = mapped_column(JSON)
    # True for the worker inside `backspan serve`, which polls for jobs and runs one at a time.
    is_local: Mapped[bool]
    # Why it cannot take jobs.
    problem: Mapped[str | None]
    # The API token that it registered with. This is no foreign key, since a revoked token explains its absence.
    token_id: Mapped[str | None]
    has_signed_off: Mapped[bool] = mapped_column(server_default=false())
    seen_at: Mapped[datetime]
    online_until: Mapped[datetime]
