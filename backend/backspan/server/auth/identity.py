"""Finds out who sent a request: by its token, by a trusted proxy's header, or by its session cookie."""

import contextlib
import hashlib
import hmac
from dataclasses import replace
from datetime import timedelta

from fastapi import Request
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from backspan.errors import InputError
from backspan.server.auth.rights import EVERYTHING, OPEN, ROLE_PERMISSIONS, Caller, Via
from backspan.server.auth.tables import ApiTokenRecord, LoginRecord, MembershipRecord, UserRecord
from backspan.server.errors import UnauthenticatedError
from backspan.server.services import Services
from backspan.server.storage.database import UNAVAILABLE, now
from backspan.server.web.dependencies import services_of
from backspan.server.web.proxies import came_through_proxy

COOKIE = "backspan_session"
TOKEN_PREFIX = "bsp_"
OWNER = Caller("owner", "owner", everywhere=EVERYTHING)
_USE_NOTED_EVERY = timedelta(minutes=5)
_LONGEST_NAME = 200
_PROXY_SECRET = "X-Backspan-Proxy-Secret"
# A browser uses these authorization schemes to sign in at the proxy itself.
_BROWSER_SCHEMES = ("basic", "negotiate")


def digest_of(secret: str) -> str:
    """Hash a secret for storage. A fast hash is enough, because these secrets are long and random."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def identify(request: Request) -> Caller:
    services = services_of(request)
    caller = _by_token(services, request) or _by_proxy(services, request) or _by_cookie(services, request) or Caller()
    return replace(caller, everywhere=caller.everywhere | OPEN) if services.settings.is_open else caller


def unknown_caller(request: Request) -> UnauthenticatedError:
    sent = "authorization" in request.headers
    cause = "The token is not valid, has expired or was revoked." if sent else "This needs a token or a login."
    printed = "Use the one that `backspan serve` prints, or make" if services_of(request).tokens.owner else "Make"
    advice = f"{printed} one on the dashboard, and give it with --token or as `Authorization: Bearer TOKEN`."
    return UnauthenticatedError(f"{cause} {advice}")


def _matches(secret: str, known: str | None) -> bool:
    return known is not None and hmac.compare_digest(secret.encode(), known.encode())


def _by_token(services: Services, request: Request) -> Caller | None:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not (secret := secret.strip()):
        return None
    if _matches(secret, services.tokens.owner):
        return replace(OWNER, everywhere=EVERYTHING - {"work"})
    if _matches(secret, services.tokens.worker) or _matches(secret, services.settings.worker_token):
        return Caller("token", "worker", everywhere=frozenset({"work"}))
    with services.database.read() as session:
        token = session.scalar(select(ApiTokenRecord).where(ApiTokenRecord.digest == digest_of(secret)))
        if not token or (token.expires_at and token.expires_at < now()) or (token.user and not token.user.is_active):
            return None
        holder = rights_of(session, token.user, "token") if token.user else replace(OWNER, via="token", name=token.name)
    if token.last_used_at is None or now() - token.last_used_at > _USE_NOTED_EVERY:
        # On a full disk the token must still work, to delete runs.
        with contextlib.suppress(*UNAVAILABLE), services.database.write(in_turn=False) as session:
            session.execute(update(ApiTokenRecord).where(ApiTokenRecord.id == token.id).values(last_used_at=now()))
    return replace(holder, token_id=token.id).narrowed(token.scopes, token.project.name if token.project else None)


def _by_proxy(services: Services, request: Request) -> Caller | None:
    header = services.settings.proxy_user_header
    names = request.headers.getlist(header) if header and came_through_proxy(request) else []
    if len(names) > 1:
        raise InputError(f"The header {header} came twice. The proxy must replace it, not add to it.")
    name = names[0].encode("latin-1").decode(errors="backslashreplace").strip().lower() if names else ""
    if not 0 < len(name) <= _LONGEST_NAME:
        return None
    if not _proxy_vouches(services, request):
        raise unknown_caller(request)
    named = select(UserRecord).where(UserRecord.name == name)
    with services.database.read() as session:
        if user := session.scalar(named):
            return rights_of(session, user, "proxy") if user.is_active else None
    with services.database.write() as session:
        if session.scalar(named) is None:
            session.add(UserRecord(name=name))
    return _by_proxy(services, request)


def _proxy_vouches(services: Services, request: Request) -> bool:
    """Return whether the proxy itself set the user header of a request that has no valid API token.

    A proxy passes requests with a bearer token through unchecked, along with their headers. So the user header counts
    beside such a token only if the proxy's secret shows that the proxy added both.
    """
    credentials = [value.lower().split() for value in request.headers.getlist("authorization")]
    if services.settings.proxy_secret is None:
        return all(len(words) == 2 and words[0] in _BROWSER_SCHEMES for words in credentials)
    is_ours = any(word.startswith(TOKEN_PREFIX) for words in credentials for word in words)
    return not is_ours and _matches(request.headers.get(_PROXY_SECRET, ""), services.settings.proxy_secret)


def _by_cookie(services: Services, request: Request) -> Caller | None:
    if not (secret := request.cookies.get(COOKIE)):
        return None
    query = (
        select(UserRecord)
        .join(LoginRecord)
        .where(LoginRecord.digest == digest_of(secret), LoginRecord.expires_at > now(), UserRecord.is_active)
    )
    with services.database.read() as session:
        user = session.scalar(query)
        return rights_of(session, user, "session") if user else None


def rights_of(session: Session, user: UserRecord, via: Via) -> Caller:
    if user.is_admin:
        # Only a token can act as a worker.
        return Caller(via, user.name, user.id, EVERYTHING if via == "token" else EVERYTHING - {"work"})
    memberships = session.scalars(select(MembershipRecord).where(MembershipRecord.user_id == user.id))
    by_project = {one.project.name: ROLE_PERMISSIONS[one.role] for one in memberships}
    return Caller(via, user.name, user.id, frozenset({"account"}), by_project)
