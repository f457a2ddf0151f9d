"""Users, projects and who has which role in them."""

from sqlalchemy import delete, select

from backspan.server.auth import accounts, schemas
from backspan.server.auth.access import Calling, needs, router_for
from backspan.server.auth.tables import Membership, User
from backspan.server.projects import find_project, project_named
from backspan.server.services import Shared

router = router_for("team")


@router.get("/users", openapi_extra=needs("administer"))
def list_users(services: Shared) -> list[schemas.User]:
    with services.database.read() as session:
        return [schemas.User.of(user) for user in session.scalars(select(User).order_by(User.name))]


@router.post("/users", status_code=201, openapi_extra=needs("administer"))
def add_user(services: Shared, new: schemas.NewUser) -> schemas.User:
    return schemas.User.of(accounts.add_user(services.database, new))


@router.patch("/users/{user_id}", openapi_extra=needs("administer"))
def change_user(services: Shared, user_id: str, changes: schemas.UserChanges) -> schemas.User:
    """A user who is not active cannot sign in, and their tokens do not work."""
    return schemas.User.of(accounts.change_user(services.database, user_id, changes))


@router.post("/projects", status_code=204, openapi_extra=needs("administer"))
def add_project(services: Shared, new: schemas.NewProject) -> None:
    with services.database.write() as session:
        project_named(session, new.name)


@router.get("/members", openapi_extra=needs("manage"))
def list_members(services: Shared, caller: Calling, project: str) -> list[schemas.Member]:
    caller.require("manage", project)
    with services.database.read() as session:
        members = session.scalars(select(Membership).where(Membership.project == find_project(session, project)))
        return sorted((schemas.Member(user=one.user.name, role=one.role) for one in members), key=lambda one: one.user)


@router.put("/members", status_code=204, openapi_extra=needs("manage"))
def set_member(services: Shared, caller: Calling, project: str, member: schemas.NewMember) -> None:
    caller.require("manage", project)
    with services.database.write() as session:
        user_id, project_id = accounts.user_named(session, member.user).id, find_project(session, project).id
        session.merge(Membership(user_id=user_id, project_id=project_id, role=member.role))


@router.delete("/members", status_code=204, openapi_extra=needs("manage"))
def remove_member(services: Shared, caller: Calling, project: str, user: schemas.UserName) -> None:
    caller.require("manage", project)
    with services.database.write() as session:
        user_id, project_id = accounts.user_named(session, user).id, find_project(session, project).id
        session.execute(delete(Membership).where(Membership.user_id == user_id, Membership.project_id == project_id))
