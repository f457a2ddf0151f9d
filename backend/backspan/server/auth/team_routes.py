"""Routes for users and their roles in projects."""

from backspan.server.auth import accounts, members, schemas
from backspan.server.auth.access import CallerDep, ManagedProject, needs, router_for
from backspan.server.web.dependencies import ServicesDep

router = router_for("team")


@router.get("/users", openapi_extra=needs("administer"))
def list_users(services: ServicesDep) -> list[schemas.User]:
    return accounts.list_users(services.database)


@router.post("/users", status_code=201, openapi_extra=needs("administer"))
def add_user(services: ServicesDep, new: schemas.NewUser) -> schemas.User:
    return schemas.User.of(accounts.add_user(services.database, new))


@router.patch("/users/{user_id}", openapi_extra=needs("administer"))
def change_user(services: ServicesDep, caller: CallerDep, user_id: str, changes: schemas.UserChanges) -> schemas.User:
    """Change the given fields. An inactive user cannot sign in, and their tokens do not work."""
    return schemas.User.of(accounts.change_user(services.database, user_id, changes, by=caller.user_id))


@router.get("/members", openapi_extra=needs("manage"))
def list_members(services: ServicesDep, project: ManagedProject) -> list[schemas.Member]:
    return members.list_members(services.database, project)


@router.post("/members", status_code=204, openapi_extra=needs("manage"))
def add_member(services: ServicesDep, project: ManagedProject, member: schemas.NewMember) -> None:
    """Give a role to a user who has none in the project. For a member the answer is 409."""
    members.add_member(services.database, project, member.user, member.role)


@router.put("/members", status_code=204, openapi_extra=needs("manage"))
def set_member(services: ServicesDep, caller: CallerDep, project: ManagedProject, member: schemas.NewMember) -> None:
    """Set a user's role, whether or not they have one. A project's only manager cannot step down."""
    members.set_role(services.database, caller, project, member.user, member.role)


@router.delete("/members", status_code=204, openapi_extra=needs("manage"))
def remove_member(services: ServicesDep, caller: CallerDep, project: ManagedProject, user: schemas.UserName) -> None:
    members.remove_member(services.database, caller, project, user)
