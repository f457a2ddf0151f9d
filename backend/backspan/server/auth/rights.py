"""What a caller may do: the permissions that roles and scopes give."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from sqlalchemy import ColumnElement, SQLColumnExpression, select, true

from backspan.server.auth.tables import Role, Scope
from backspan.server.errors import ForbiddenError
from backspan.server.projects.tables import ProjectRecord

Permission = Literal["read", "push", "edit", "submit", "manage", "work", "account", "administer"]
Permissions = frozenset[Permission]
Via = Literal["nobody", "owner", "token", "session", "proxy"]

EVERYTHING: Permissions = frozenset(get_args(Permission))
# What anyone may do on loopback under --no-require-login.
OPEN: Permissions = frozenset({"read", "push", "edit"})
ROLE_PERMISSIONS: dict[Role, Permissions] = {
    "viewer": frozenset({"read"}),
    "contributor": OPEN,
    "developer": OPEN | {"submit"},
    "manager": OPEN | {"submit", "manage"},
}
SCOPE_PERMISSIONS: dict[Scope, Permission] = {"read": "read", "push": "push", "submit": "submit", "worker": "work"}
_NEEDS: dict[Permission, str] = {
    "read": "the viewer role, or a token with the read scope",
    "push": "the contributor role, or a token with the push scope",
    "edit": "the contributor role, or a token with the read and push scopes",
    "submit": "the developer role, or a token with the submit scope",
    "manage": "the manager role, which no API token has",
    "work": "a token with the worker scope",
    "account": "a signed-in user, and no API token will do",
    "administer": "a signed-in administrator",
}


@dataclass(frozen=True)
class Caller:
    """Who sent a request, and their permissions in all projects and in single ones."""

    via: Via = "nobody"
    name: str | None = None
    user_id: str | None = None
    everywhere: Permissions = frozenset()
    by_project: Mapping[str, Permissions] = field(default_factory=dict)
    # The API token that was sent, and the project that it is limited to.
    token_id: str | None = None
    project: str | None = None

    def may(self, permission: Permission, project: str | None = None) -> bool:
        """Return whether the caller has the permission in the project.

        With no project, they must have it in every project, including those not yet created.
        """
        return permission in self.everywhere or permission in self.by_project.get(project or "", ())

    def may_somewhere(self, permission: Permission) -> bool:
        return permission in self.everywhere or any(permission in held for held in self.by_project.values())

    def require(self, permission: Permission, project: str | None = None) -> None:
        if self.may(permission, project):
            return
        if self.project and project not in (None, self.project):
            raise ForbiddenError(f"This token is limited to the project {self.project!r}, and cannot use {project!r}.")
        raise missing_permission(permission, project)

    def reads(self, project_id: SQLColumnExpression[int]) -> ColumnElement[bool]:
        """Return the SQL condition that keeps rows of the projects that the caller may read."""
        if self.may("read"):
            return true()
        names = [name for name, held in self.by_project.items() if "read" in held]
        return project_id.in_(select(ProjectRecord.id).where(ProjectRecord.name.in_(names)))

    def narrowed(self, scopes: Collection[Scope], project: str | None) -> "Caller":
        """Return the permissions that remain in a token with these scopes and this project."""
        allowed = frozenset(SCOPE_PERMISSIONS[scope] for scope in scopes)
        # A cluster's token that can only push must not be able to delete the history.
        allowed |= OPEN if {"read", "push"} <= allowed else frozenset()
        if project is not None:
            held = frozenset(one for one in allowed if self.may(one, project))
            return replace(self, everywhere=frozenset(), by_project={project: held}, project=project)
        by_project = {name: held & allowed for name, held in self.by_project.items()}
        return replace(self, everywhere=self.everywhere & allowed, by_project=by_project)


def missing_permission(permission: Permission, project: str | None = None) -> ForbiddenError:
    where = "This" if project is None else f"In the project {project!r}, this"
    return ForbiddenError(f"{where} needs {_NEEDS[permission]}.")
