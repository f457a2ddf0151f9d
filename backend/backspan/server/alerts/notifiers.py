"""Sends a message through Apprise, in the form that keeps users' text literal for each kind of destination."""

import re
from typing import Any
from urllib.parse import quote

from apprise import NotifyBase, NotifyFormat, NotifyType
from apprise.plugins.custom_json import NotifyJSON
from apprise.plugins.email import NotifyEmail
from apprise.plugins.slack import NotifySlack

from backspan.server.alerts.addresses import MailAddress, SlackAddress, WebhookAddress
from backspan.server.alerts.protocol import Message

_MAIL_MODES = {"starttls": "starttls", "tls": "ssl", "none": "insecure"}


def notify(message: Message) -> bool:
    address = message.address
    # A redirect could lead to a host that the administrator has not allowed.
    options = {"redirect": False, "cto": message.timeout_s, "rto": message.timeout_s}
    title, text = f"[{message.project}] {message.title}", message.text
    if isinstance(address, SlackAddress):
        # Apprise escapes Slack's `<@user>` and `<url|label>`. A bare `@channel` gets a space of no width.
        title, text = (re.sub(r"@(?=\w)", "@\u200b", part) for part in (title, text))
        notifier = _slack(address, options)
    elif isinstance(address, MailAddress):
        # A mail program would decode `=?…?=` in a subject into any text, line breaks included.
        title = title.replace("=?", "= ?")
        notifier = _mail(address, options)
    else:
        notifier = _webhook(address, message, options)
    return notifier.notify(
        title=title, body=f"{text}\n{message.link}", body_format=NotifyFormat.TEXT, notify_type=_severity(message.kind)
    )


def _severity(kind: str) -> NotifyType:
    if kind in ("job_failed", "watch_failed"):
        return NotifyType.FAILURE
    return NotifyType.INFO if kind == "test" else NotifyType.WARNING


def _slack(address: SlackAddress, options: dict[str, Any]) -> NotifyBase:
    team, channel, secret = address.parts.path.split("/")[2:]
    slack = NotifySlack(
        token_a=team, token_b=channel, token_c=secret, include_image=False, include_footer=False, **options
    )
    slack.webhook_url = f"{address.parts.scheme}://{_url_host(address)}:{address.endpoint[1]}/services"
    return slack


def _mail(address: MailAddress, options: dict[str, Any]) -> NotifyBase:
    host, port = address.endpoint
    return NotifyEmail(
        # Without this, Apprise would choose the server of a provider that it recognises.
        smtp_host=host,
        host=host,
        port=port,
        secure_mode=_MAIL_MODES[address.security],
        # Apprise unquotes these two.
        user=address.user and quote(address.user, safe=""),
        password=address.password and quote(address.password, safe=""),
        from_addr=f"Backspan <{address.sender}>",
        targets=[address.recipient],
        headers={"X-Application": "Backspan", "Auto-Submitted": "auto-generated"},
        **options,
    )


def _webhook(address: WebhookAddress, message: Message, options: dict[str, Any]) -> NotifyBase:
    parts = address.parts
    return NotifyJSON(
        secure=parts.scheme == "https",
        host=_url_host(address),
        port=parts.port,
        user=parts.username,
        password=parts.password,
        fullpath=(parts.path or "/") + (f"?{parts.query}" if parts.query else ""),
        headers={"User-Agent": "Backspan"},
        payload={"project": message.project, "kind": message.kind, "link": message.link},
        **options,
    )


def _url_host(address: SlackAddress | WebhookAddress) -> str:
    """Return the host that was checked, so that no other parser of URLs can read another out of the address."""
    host = address.endpoint[0]
    return f"[{host}]" if ":" in host else host
