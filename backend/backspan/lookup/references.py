"""Tells what a user's word for a run is: a file or folder, a stored run's id, or a link to one of its pages."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs

from backspan.errors import InputError
from backspan.render.terminal.text import plain

Reference = str | os.PathLike[str]
# A link that has passed through `Path` has one slash after its scheme.
_SCHEME = r"(?P<scheme>https?):/+"
_STORED = re.compile(
    rf"(?:(?:{_SCHEME}(?P<service>[^?#]+?)(?:/api/v1)?|[^?#]*)/runs/)?"
    r"(?P<id>[0-9a-f]{12})(?:/[^?#]*)?(?:\?(?P<query>[^#]*))?(?:#.*)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class StoredReference:
    id: str
    # What a link adds: the service's address with any path prefix, and the rank that the page shows.
    address: str | None = None
    rank: int | None = None


def resolve(reference: Reference) -> Path | StoredReference:
    """A file or folder of that name comes first. Nothing is read, and no service is asked."""
    text = os.fspath(reference)
    # `Path.exists` raises an error for a link that is longer than a file's name may be.
    if os.path.exists(text):  # noqa: PTH110
        return Path(text)
    if found := _STORED.fullmatch(text.strip()):
        address = found["scheme"] and f"{found['scheme']}://{found['service']}"
        return StoredReference(found["id"].lower(), address, _rank_in(found["query"] or ""))
    if re.match(_SCHEME, text, re.IGNORECASE):
        # The link is not repeated, since the one that signs a user in holds their token.
        raise InputError("That link is not to a page of a run, whose address has /runs/ and the run's id.")
    raise InputError(plain(f"There is no file {text}, and that is no stored run's id or link."))


def _rank_in(query: str) -> int | None:
    (text, *_) = parse_qs(query).get("rank", [""])
    if text and not re.fullmatch(r"[0-9]{1,9}", text):
        raise InputError(f"The link's rank must be a whole number, not {text[:40]!r}.")
    return int(text) if text else None
