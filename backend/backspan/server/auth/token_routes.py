"""API tokens."""

from fastapi import HTTPException
from sqlalchemy import ColumnElement, select, true

from backspan.server.auth import accounts, schemas
from backspan.server.auth.access import Calling, needs, router_for
from backspan.server.auth.rights import Caller
from backspan.server.auth.tables import ApiToken
from backspan.server.services import Shared

router = router_for("tokens")


def _visible(caller: Caller) -> ColumnElement[bool]:
    return true() if caller.may("administer") else ApiToken.user_id == caller.user_id


@router.get("/tokens", openapi_extra=needs("account"))
def list_tokens(services: Shared, caller: Calling) -> list[schemas.Token]:
    """The caller's own, or for an administrator everyone's. Newest first."""
    with services.database.read() as session:
        tokens = session.scalars(select(ApiToken).where(_visible(caller)).order_by(ApiToken.created_at.desc()))
        return [schemas.Token.of(token) for token in tokens]


@router.post("/tokens", status_code=201, openapi_extra=needs("account"))
def add_token(services: Shared, caller: Calling, new: schemas.NewToken) -> schemas.MadeToken:
    """A token can never do more than its maker can at the time that it is used."""
    return accounts.add_token(services.database, caller, new)


@router.delete("/tokens/{token_id}", status_code=204, openapi_extra=needs("account"))
def revoke_token(services: Shared, caller: Calling, token_id: str) -> None:
    with services.database.write() as session:
        token = session.scalar(select(ApiToken).where(ApiToken.id == token_id, _visible(caller)))
        if token is None:
            raise HTTPException(404, "There is no such token.")
        session.delete(token)
