"""Creates and renames projects."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from backspan.server.auth.rights import Caller
from backspan.server.errors import ConflictError, ForbiddenError
from backspan.server.projects.lookup import DEFAULT_PROJECT, find_project, is_same_name, named_project
from backspan.server.projects.tables import ProjectRecord
from backspan.server.storage.database import new_id

_MOST_FORMER_NAMES = 100


def add_project(session: Session, name: str) -> None:
    """Create the project unless it exists. It may take a name that another project had before."""
    holder = named_project(session, name)
    if holder is None:
        session.add(ProjectRecord(name=name))
    elif not is_same_name(holder.name, name):
        # The earlier holder's keys may still be made of this name.
        session.add(ProjectRecord(name=name, key=new_id()))


def rename_project(session: Session, caller: Caller, name: str, new_name: str) -> None:
    project = find_project(session, name)
    if new_name == project.name:
        return
    for other in session.scalars(select(ProjectRecord).where(ProjectRecord.id != project.id)):
        if is_same_name(other.name, new_name):
            raise ConflictError(f"There is already a project {other.name!r}.")
    holder = named_project(session, new_name)
    # Either name would bring this project's members the uploads that were meant for others.
    is_in_use = holder is not project if holder else is_same_name(new_name, DEFAULT_PROJECT)
    if is_in_use and not caller.may("administer"):
        raise ForbiddenError(f"Others may send runs under the name {new_name!r}, so only an administrator can give it.")
    former_names = [one for one in project.former_names if one != new_name]
    if len(former_names) >= _MOST_FORMER_NAMES:
        raise ConflictError(f"A project can be renamed at most {_MOST_FORMER_NAMES} times.")
    project.key = project.key or project.name
    project.name, project.former_names = new_name, [*former_names, project.name]
