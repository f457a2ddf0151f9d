"""The administrator's rule for which hosts a destination may name. It compares names, and resolves none."""

import ipaddress
import re
from collections.abc import Iterable

# The ports of HTTPS and of mail. Any other may belong to a service that the administrator did not mean to open.
_USUAL_PORTS = (443, 25, 465, 587)
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}")
_ENTRY = re.compile(r"(?P<wildcard>\*\.)?(?:\[(?P<address>[^\]]+)\]|(?P<name>[^:]+))(?::(?P<port>[0-9]{1,5}))?")


def canonical_host(text: str) -> str | None:
    """Return the one spelling of a host's name or address, or None if the text is neither."""
    if not text.isascii() or "%" in text or len(text) > 253:
        return None
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return text.lower() if _NAME.fullmatch(text.lower()) else None


def checked_entry(entry: str) -> str:
    _parse(entry)
    return entry


def is_allowed(entries: Iterable[str], host: str, port: int) -> bool:
    """`host` must be canonical."""
    return any(
        (host.endswith(f".{name}") if is_wildcard else host == name) and port in ports
        for is_wildcard, name, ports in map(_parse, entries)
    )


def _parse(entry: str) -> tuple[bool, str, tuple[int, ...]]:
    parts = _ENTRY.fullmatch(entry)
    name = parts and canonical_host(parts["address"] or parts["name"])
    if not (parts and name) or (parts["wildcard"] and not _NAME.fullmatch(name)) or int(parts["port"] or 0) > 65535:
        # The entry is not quoted, since it may be a whole URL with its secret.
        raise ValueError("each entry must look like HOST, HOST:PORT or *.DOMAIN")
    return bool(parts["wildcard"]), name, (int(parts["port"]),) if parts["port"] else _USUAL_PORTS
