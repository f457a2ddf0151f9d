"""The SQL tables of ingest. Backups leave their rows out, since all that they hold can be made again."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import JSON, BigInteger, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from backspan.server.storage.database import Base


class RankReadRecord(Base):
    """The task of reading one rank of a run, and then its outcome. The run is joined once none of its ranks waits."""

    __tablename__ = "rank_reads"
    __table_args__ = (Index(None, "is_waiting", "run_id"),)

    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)
    rank: Mapped[int] = mapped_column(primary_key=True)
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    # The names of its files, if they were copied out of an archive.
    files: Mapped[list[str]] = mapped_column(JSON)
    # It is true while the rank is being read too.
    is_waiting: Mapped[bool]
    # The lease, as in the table of runs.
    ingest_after: Mapped[datetime | None]
    ingest_token: Mapped[str | None]
    ingest_attempts: Mapped[int]
    # Why the rank is left out, or while it waits, why it has to be tried again.
    error: Mapped[str | None]
    # The release and the analysis that read it. No other can use the result.
    version: Mapped[str | None]
    is_masked: Mapped[bool]
    # A hash of each stored table of the rank's report, so that a join writes only those that it changes.
    digests: Mapped[dict[str, str]] = mapped_column(JSON)

    @classmethod
    def unread(cls, run_id: str, rank: int, size_bytes: int, files: Sequence[str] = ()) -> "RankReadRecord":
        """Return a record that sets every column, so that merging it resets an earlier one."""
        unset = dict.fromkeys(("ingest_after", "ingest_token", "error", "version"))
        fresh = {"is_waiting": True, "ingest_attempts": 0, "is_masked": False, "digests": {}}
        return cls(run_id=run_id, rank=rank, size_bytes=size_bytes, files=list(files), **fresh, **unset)


class IngestServiceRecord(Base):
    __tablename__ = "ingest_services"

    id: Mapped[str] = mapped_column(primary_key=True)
    host: Mapped[str]
    version: Mapped[str]
    # Why it cannot take tasks.
    problem: Mapped[str | None]
    seen_at: Mapped[datetime]
    online_until: Mapped[datetime]
