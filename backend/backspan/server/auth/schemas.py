"""The requests and replies about users, roles and tokens."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from backspan.remote.fields import Input, Name
from backspan.server.auth import tables
from backspan.server.auth.rights import Permission, Via
from backspan.server.auth.tables import Role, Scope

UserName = Annotated[Name, AfterValidator(str.lower)]
Password = Annotated[str, Field(max_length=1000)]


class Me(BaseModel):
    via: Via
    name: str | None
    everywhere: list[Permission]
    by_project: dict[str, list[Permission]]
    default_project: str = Field(description="Where the caller's runs and jobs go if they name no project.")
    is_open: bool = Field(description="Whether anyone who can reach the service may read, upload and edit.")
    has_users: bool
    has_owner_token: bool


class Credentials(Input):
    name: UserName
    password: Password


class PasswordChange(Input):
    current: Password
    new: Password


class NewUser(Input):
    name: UserName
    password: Password | None = Field(default=None, description="Leave it out for single sign-on.")
    is_admin: bool = False


class UserChanges(Input):
    password: Password | None = None
    is_admin: bool | None = None
    is_active: bool | None = None


class User(BaseModel):
    id: str
    name: str
    is_admin: bool
    is_active: bool
    has_password: bool
    created_at: datetime

    @classmethod
    def of(cls, user: tables.UserRecord) -> "User":
        plain = {name: getattr(user, name) for name in cls.model_fields.keys() - {"has_password"}}
        return cls(**plain, has_password=user.password_hash is not None)


class NewMember(Input):
    user: UserName
    role: Role


class Member(BaseModel):
    user: str
    role: Role


class NewToken(Input):
    name: Name
    scopes: list[Scope] = Field(min_length=1, max_length=4)
    project: Name | None = Field(default=None, description="By default it covers all its creator's projects.")
    days: float | None = Field(default=None, gt=0, le=3660, description="By default it does not expire.")


class Token(BaseModel):
    id: str
    name: str
    scopes: list[Scope]
    user: str | None
    project: str | None
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None

    @classmethod
    def of(cls, token: tables.ApiTokenRecord) -> "Token":
        named = {"user": token.user and token.user.name, "project": token.project and token.project.name}
        return cls.model_validate({name: getattr(token, name) for name in cls.model_fields} | named)


class MadeToken(BaseModel):
    id: str
    secret: str = Field(description="Shown only this once.")
