"""Routes to list, create and revoke API tokens."""

from backspan.server.auth import accounts, schemas
from backspan.server.auth.access import CallerDep, allowed_project, needs, router_for
from backspan.server.web.dependencies import ServicesDep

router = router_for("tokens")


@router.get("/tokens", openapi_extra=needs("account"))
def list_tokens(services: ServicesDep, caller: CallerDep) -> list[schemas.Token]:
    """List the caller's tokens, newest first. An administrator sees everyone's."""
    return accounts.list_tokens(services.database, caller)


@router.post("/tokens", status_code=201, openapi_extra=needs("account"))
def add_token(services: ServicesDep, caller: CallerDep, new: schemas.NewToken) -> schemas.MadeToken:
    """Create a token. It can never do more than its creator can at the time that it is used."""
    if new.project and "worker" not in new.scopes:
        new.project = allowed_project(services, caller, "read", new.project)
    return accounts.add_token(services.database, caller, new)


@router.delete("/tokens/{token_id}", status_code=204, openapi_extra=needs("account"))
def revoke_token(services: ServicesDep, caller: CallerDep, token_id: str) -> None:
    accounts.revoke_token(services.database, caller, token_id)
