"""Finds projects by name. Case does not matter, and a former name counts until another project takes it."""

from sqlalchemy import ColumnElement, SQLColumnExpression, false, select
from sqlalchemy.orm import Session

from backspan.server.errors import NotFoundError
from backspan.server.projects.tables import ProjectRecord

DEFAULT_PROJECT = "default"


def is_same_name(one: str, other: str) -> bool:
    return one.casefold() == other.casefold()


def named_project(session: Session, name: str) -> ProjectRecord | None:
    # An earlier release may have made both `Vision` and `vision`, so the exact spelling comes first.
    if exact := session.scalar(select(ProjectRecord).where(ProjectRecord.name == name)):
        return exact
    # The two databases fold case differently, and SQLite only that of ASCII.
    every = session.scalars(select(ProjectRecord).order_by(ProjectRecord.id)).all()
    found = [one for one in every if is_same_name(one.name, name)]
    found += [one for one in reversed(every) if any(is_same_name(former, name) for former in one.former_names)]
    return found[0] if found else None


def ensure_project(session: Session, name: str) -> ProjectRecord:
    """Return the project, and create it if it does not exist."""
    project = named_project(session, name)
    if project is None:
        session.add(project := ProjectRecord(name=name))
    return project


def find_project(session: Session, name: str) -> ProjectRecord:
    project = named_project(session, name)
    if project is None:
        raise NotFoundError(f"There is no project {name!r}.")
    return project


def project_key(session: Session, name: str) -> str:
    """Return the text that stands for the project in keys. The project need not exist yet."""
    project = named_project(session, name)
    return (project.key or project.name) if project else name


def is_in_project(session: Session, project_id: SQLColumnExpression[int], name: str) -> ColumnElement[bool]:
    project = named_project(session, name)
    return project_id == project.id if project else false()
