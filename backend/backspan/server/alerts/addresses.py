"""Where a destination's messages go. An address is a secret, so no error here quotes any part of one.

These are plain fields and never an Apprise URL, whose schemes and options can run programs, read files and name other
hosts.
"""

import re
from typing import Annotated, Literal
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, model_validator

from backspan.remote.fields import Input
from backspan.server.alerts.hosts import canonical_host

_URL_CHARACTERS = re.compile(r"[\w\-.~:/?\[\]@!$&'()*+,;=%]+", re.ASCII)
_SLACK_PATH = re.compile(r"/services(/[A-Za-z0-9]+){3}")
_MAIL_PORTS = {"starttls": 587, "tls": 465, "none": 25}


def _http_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and canonical_host(parts.hostname or "") and parts.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and _URL_CHARACTERS.fullmatch(text)):
        raise ValueError("must look like https://HOST/PATH, with any special characters percent-encoded")
    return text


def _slack_url(text: str) -> str:
    parts = urlsplit(text)
    if not _SLACK_PATH.fullmatch(parts.path) or parts.query or "@" in parts.netloc:
        raise ValueError("must be the URL of an incoming webhook, such as https://hooks.slack.com/services/T…/B…/…")
    return text


def _host(text: str) -> str:
    if (host := canonical_host(text)) is None:
        raise ValueError("must be a host's name or address alone, such as smtp.example.com")
    return host


def _mailbox(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*@([a-z0-9-]+\.)*[a-z0-9-]+", text, re.ASCII | re.IGNORECASE):
        raise ValueError("must be one mail address, such as team@example.com")
    return text


def _credential(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("must be printable ASCII")
    return text


_HttpUrl = Annotated[str, Field(max_length=2000), AfterValidator(_http_url)]
_Mailbox = Annotated[str, Field(max_length=254), AfterValidator(_mailbox)]
_Credential = Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(_credential)]


class _Secret(Input):
    model_config = ConfigDict(hide_input_in_errors=True)

    def __repr_args__(self) -> list[tuple[str, object]]:
        return []


class _HttpAddress(_Secret):
    url: _HttpUrl

    @property
    def parts(self) -> SplitResult:
        return urlsplit(self.url)

    @property
    def endpoint(self) -> tuple[str, int]:
        parts = self.parts
        return _host(parts.hostname or ""), parts.port or (443 if parts.scheme == "https" else 80)


class SlackAddress(_HttpAddress):
    kind: Literal["slack"]
    url: Annotated[_HttpUrl, AfterValidator(_slack_url)]


class WebhookAddress(_HttpAddress):
    kind: Literal["webhook"]


class MailAddress(_Secret):
    kind: Literal["mail"]
    host: Annotated[str, AfterValidator(_host)]
    port: int | None = Field(default=None, ge=1, le=65535, description="By default 587, 465 or 25, by `security`.")
    security: Literal["starttls", "tls", "none"] = "starttls"
    user: _Credential | None = None
    password: _Credential | None = None
    sender: _Mailbox
    # With several, a retry for one that was refused would repeat the message for the others.
    recipient: _Mailbox

    @model_validator(mode="after")
    def _can_sign_in(self) -> "MailAddress":
        if (self.user is None) != (self.password is None):
            raise ValueError("give both a user and a password, or neither")
        if self.password and self.security == "none":
            raise ValueError("a password is sent only with STARTTLS or TLS")
        return self

    @property
    def endpoint(self) -> tuple[str, int]:
        return self.host, self.port or _MAIL_PORTS[self.security]


Address = Annotated[SlackAddress | MailAddress | WebhookAddress, Field(discriminator="kind")]
ADDRESS: TypeAdapter[Address] = TypeAdapter(Address, config=ConfigDict(hide_input_in_errors=True))
