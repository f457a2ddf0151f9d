"""The SQL tables of alerts."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import JSON, Double, ForeignKey, String
from sqlalchemy.orm import Mapped, mapped_column, relationship

from backspan.server.projects.tables import ProjectRecord
from backspan.server.storage.database import Base, new_id, now

DestinationKind = Literal["slack", "mail", "webhook"]
DeliveryStatus = Literal["delivered", "retrying", "unconfirmed", "failed"]


class DestinationRecord(Base):
    __tablename__ = "alert_destinations"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), index=True)
    name: Mapped[str]
    kind: Mapped[DestinationKind] = mapped_column(String)
    # The secret: where messages go, and with which credentials. Null after a restore, since a backup leaves it out.
    address: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    # Where its manager reached the dashboard. Links start with this unless the settings give a public URL.
    dashboard_url: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    # These describe the latest attempt to deliver, and are null before the first.
    last_status: Mapped[DeliveryStatus | None] = mapped_column(String)
    last_title: Mapped[str | None]
    last_reason: Mapped[str | None]
    last_at: Mapped[datetime | None]

    project: Mapped[ProjectRecord] = relationship(lazy="joined")


class RaisedAlertRecord(Base):
    """Remembers that an alert was raised, so that it is not raised again. It holds none of the alert's text."""

    __tablename__ = "raised_alerts"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    # The SHA-256 of its kind and key.
    digest: Mapped[str] = mapped_column(primary_key=True)


class DeliveryRecord(Base):
    """A message that waits for one destination. The row is deleted when no attempt is left to make."""

    __tablename__ = "alert_deliveries"

    id: Mapped[int] = mapped_column(primary_key=True)
    destination_id: Mapped[str] = mapped_column(ForeignKey("alert_destinations.id", ondelete="CASCADE"), index=True)
    kind: Mapped[str]
    title: Mapped[str]
    text: Mapped[str]
    path: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    attempts: Mapped[int] = mapped_column(default=0)
    # No attempt starts before this time, which is the end of a lease or of the wait before a retry.
    due_at: Mapped[datetime] = mapped_column(default=now)
    # Identifies the attempt that holds the lease.
    token: Mapped[str | None]
    # That attempt has begun to write the message, so the destination may have it.
    is_handed_over: Mapped[bool] = mapped_column(default=False)

    destination: Mapped[DestinationRecord] = relationship()


class CheckedRunRecord(Base):
    """A run whose series has been checked for regressions since the run was read."""

    __tablename__ = "alert_checked_runs"

    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)


class KnownRegressionRecord(Base):
    """A regression that needs no further message. It outlives its runs, so that deleting one repeats nothing."""

    __tablename__ = "known_regressions"

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), index=True)
    name: Mapped[str | None]
    hardware: Mapped[str | None]
    first_slow_at: Mapped[datetime]
    # The step times of the last good run and of the first slow one.
    good_us: Mapped[float] = mapped_column(Double)
    slow_us: Mapped[float] = mapped_column(Double)
