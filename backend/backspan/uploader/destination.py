"""The uploader's settings, taken from arguments and environment variables."""

from __future__ import annotations

import hashlib
import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from backspan.remote.hosts import DEFAULT_SERVER
from backspan.uploader.notices import warn
from backspan.uploader.spool import Spool, default_spool


@dataclass(frozen=True)
class Destination:
    server: str
    token: str | None = field(repr=False)
    # None leaves it to the server, which takes the token's project.
    project: str | None
    spool: Spool
    spool_limit_bytes: float
    # How long the process may wait at exit for its uploads.
    flush_s: float

    @classmethod
    def of(
        cls, server: str | None, token: str | None, project: str | None, spool: str | os.PathLike[str] | None
    ) -> Destination:
        return cls(
            (server or os.environ.get("BACKSPAN_SERVER") or DEFAULT_SERVER).strip(),
            (token or os.environ.get("BACKSPAN_TOKEN", "")).strip() or None,
            project or os.environ.get("BACKSPAN_PROJECT") or None,
            Spool((Path(spool).expanduser() if spool else default_spool()).absolute()),
            _number("BACKSPAN_SPOOL_MAX_BYTES", 10 * 2**30),
            _number("BACKSPAN_FLUSH_S", 10),
        )

    @property
    def token_digest(self) -> str | None:
        """This tells tokens apart where the token decides the project, and gives nothing of it away."""
        if self.project or not self.token:
            return None
        return hashlib.sha256(self.token.encode(errors="replace")).hexdigest()[:16]


def address_of(server: str) -> str:
    """Return the server's URL in the form that the spool stores and compares, with no user name or password."""
    return re.sub(r"://[^/]*@", "://", server if "://" in server else f"http://{server}").rstrip("/")


def _number(variable: str, default: int) -> float:
    text = os.environ.get(variable) or str(default)
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if 0 <= number < math.inf:
        return number
    warn(variable, f"{variable} must be a number that is 0 or more, not {text!r}. Using {default}.")
    return default
