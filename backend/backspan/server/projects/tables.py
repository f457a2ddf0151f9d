"""The SQL table of projects."""

from sqlalchemy import JSON
from sqlalchemy.orm import Mapped, mapped_column

from backspan.server.storage.database import Base


class ProjectRecord(Base):
    __tablename__ = "projects"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    # Stands for the project in upload keys and watch ids, which must outlast a rename. Null means its name.
    key: Mapped[str | None]
    # These still lead to the project, so that scripts and links keep working.
    former_names: Mapped[list[str]] = mapped_column(JSON, default=list, server_default="[]")
