"""Classifies host names, and names the service that is used by default."""

import ipaddress

DEFAULT_PORT = 8000
DEFAULT_SERVER = f"http://127.0.0.1:{DEFAULT_PORT}"


def is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    return host == "localhost" or (is_address(host) and ipaddress.ip_address(host).is_loopback)
