"""Lists and changes the roles that users have in a project."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from backspan.server.auth import schemas
from backspan.server.auth.accounts import find_user
from backspan.server.auth.rights import Caller
from backspan.server.auth.tables import MembershipRecord, Role, UserRecord
from backspan.server.errors import ConflictError
from backspan.server.projects.lookup import find_project
from backspan.server.storage.database import Database


def list_members(database: Database, project: str) -> list[schemas.Member]:
    with database.read() as session:
        query = select(MembershipRecord).where(MembershipRecord.project == find_project(session, project))
        members = [schemas.Member(user=one.user.name, role=one.role) for one in session.scalars(query)]
    return sorted(members, key=lambda member: member.user)


def add_member(database: Database, project: str, user: str, role: Role) -> None:
    with database.write() as session:
        user_id, project_id = find_user(session, user).id, find_project(session, project).id
        if member := session.get(MembershipRecord, (user_id, project_id)):
            raise ConflictError(f"{user} is already a {member.role} of this project. Change their role instead.")
        session.add(MembershipRecord(user_id=user_id, project_id=project_id, role=role))


def set_role(database: Database, caller: Caller, project: str, user: str, role: Role) -> None:
    with database.write() as session:
        user_id, project_id = find_user(session, user).id, find_project(session, project).id
        if role != "manager":
            _require_successor(session, caller, project_id, user_id)
        session.merge(MembershipRecord(user_id=user_id, project_id=project_id, role=role))


def remove_member(database: Database, caller: Caller, project: str, user: str) -> None:
    with database.write() as session:
        user_id, project_id = find_user(session, user).id, find_project(session, project).id
        _require_successor(session, caller, project_id, user_id)
        session.execute(delete(MembershipRecord).filter_by(user_id=user_id, project_id=project_id))


def _require_successor(session: Session, caller: Caller, project_id: int, user_id: str) -> None:
    """Raise if the project would lose its only manager. An administrator can undo that, so they may do it."""
    managers = select(MembershipRecord.user_id).filter_by(project_id=project_id, role="manager")
    managers = managers.join(UserRecord).where(UserRecord.is_active)
    if not caller.may("administer") and session.scalars(managers).all() == [user_id]:
        raise ConflictError("You are the project's only manager. Make another member a manager first.")
