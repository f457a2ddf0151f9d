"""The token of the user who runs the service, kept in a file that only they can read."""

import os
import secrets
import tempfile
from pathlib import Path

import platformdirs


def token_path() -> Path:
    return platformdirs.user_config_path("backspan") / "token"


def read_owner_token() -> str | None:
    try:
        return token_path().read_text().strip() or None
    except FileNotFoundError:
        return None


def ensure_owner_token() -> str:
    path = token_path()
    if token := read_owner_token():
        path.chmod(0o600)
        return token
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not read_owner_token():
        path.unlink()
    # Linking a finished file never replaces one, so two services that start together agree on one token.
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as partial:
        partial.write(secrets.token_urlsafe(24))
        partial.flush()
        try:
            os.link(partial.name, path)
        except FileExistsError:
            return ensure_owner_token()
    return path.read_text()
