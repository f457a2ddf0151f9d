"""Creates and changes users and API tokens, for the routes and for the command line."""

import secrets
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, select, true
from sqlalchemy.orm import Session

from backspan.errors import InputError
from backspan.server.auth import schemas
from backspan.server.auth.identity import TOKEN_PREFIX, digest_of
from backspan.server.auth.passwords import hash_password
from backspan.server.auth.rights import SCOPE_PERMISSIONS, Caller, missing_permission
from backspan.server.auth.tables import ApiTokenRecord, LoginAttemptRecord, LoginRecord, UserRecord
from backspan.server.errors import ConflictError, NotFoundError
from backspan.server.projects.lookup import ensure_project
from backspan.server.storage.database import Database, now


def find_user(session: Session, name: str) -> UserRecord:
    user = session.scalar(select(UserRecord).where(UserRecord.name == name))
    if user is None:
        raise NotFoundError(f"There is no user {name!r}.")
    return user


def list_users(database: Database) -> list[schemas.User]:
    with database.read() as session:
        return [schemas.User.of(user) for user in session.scalars(select(UserRecord).order_by(UserRecord.name))]


def has_users(database: Database) -> bool:
    with database.read() as session:
        return session.scalar(select(UserRecord.id).limit(1)) is not None


def add_user(database: Database, new: schemas.NewUser) -> UserRecord:
    password_hash = None if new.password is None else hash_password(new.password)
    with database.write() as session:
        if session.scalar(select(UserRecord).where(UserRecord.name == new.name)):
            raise ConflictError(f"There is already a user {new.name!r}.")
        session.add(user := UserRecord(name=new.name, password_hash=password_hash, is_admin=new.is_admin))
    return user


def change_user(database: Database, user_id: str, changes: schemas.UserChanges, by: str | None = None) -> UserRecord:
    """Apply what the user `by` asks for. A new password ends the user's sessions and resets their failed logins."""
    password_hash = None if changes.password is None else hash_password(changes.password)
    with database.write() as session:
        user = session.get(UserRecord, user_id)
        if user is None:
            raise NotFoundError("There is no such user.")
        admins = select(UserRecord.id).where(UserRecord.is_admin, UserRecord.is_active)
        if False in (changes.is_admin, changes.is_active) and session.scalars(admins).all() == [user.id]:
            raise ConflictError(f"{user.name} is the only administrator. Make another first.")
        if False in (changes.is_admin, changes.is_active) and user.id == by:
            raise ConflictError("You cannot take away your own rights. Ask another administrator to do it.")
        user.is_admin = user.is_admin if changes.is_admin is None else changes.is_admin
        user.is_active = user.is_active if changes.is_active is None else changes.is_active
        user.password_hash = password_hash or user.password_hash
        if password_hash or not user.is_active:
            session.execute(delete(LoginRecord).where(LoginRecord.user_id == user.id))
            session.execute(delete(LoginAttemptRecord).where(LoginAttemptRecord.name_digest == digest_of(user.name)))
    return user


def add_token(database: Database, maker: Caller, new: schemas.NewToken) -> schemas.MadeToken:
    scopes = sorted(set(new.scopes))
    if "worker" in scopes:
        maker.require("administer")
        if len(scopes) > 1 or new.project:
            raise InputError("A worker's token has no other scope and no project, since it lives beside users' code.")
    for permission in (SCOPE_PERMISSIONS[scope] for scope in scopes if scope != "worker"):
        if not (maker.may(permission, new.project) if new.project else maker.may_somewhere(permission)):
            raise missing_permission(permission, new.project)
    secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
    with database.write() as session:
        token = ApiTokenRecord(
            digest=digest_of(secret),
            name=new.name,
            scopes=scopes,
            user_id=maker.user_id,
            project=ensure_project(session, new.project) if new.project else None,
            expires_at=now() + timedelta(days=new.days) if new.days else None,
        )
        session.add(token)
    return schemas.MadeToken(id=token.id, secret=secret)


def list_tokens(database: Database, caller: Caller) -> list[schemas.Token]:
    query = select(ApiTokenRecord).where(_is_visible_to(caller)).order_by(ApiTokenRecord.created_at.desc())
    with database.read() as session:
        return [schemas.Token.of(token) for token in session.scalars(query)]


def revoke_token(database: Database, caller: Caller, token_id: str) -> None:
    with database.write() as session:
        token = session.scalar(select(ApiTokenRecord).where(ApiTokenRecord.id == token_id, _is_visible_to(caller)))
        if token is None:
            raise NotFoundError("There is no such token.")
        session.delete(token)


def _is_visible_to(caller: Caller) -> ColumnElement[bool]:
    return true() if caller.may("administer") else ApiTokenRecord.user_id == caller.user_id
