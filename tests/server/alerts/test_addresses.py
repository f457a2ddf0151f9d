"""Which addresses and hosts are accepted. Nothing here resolves a name or opens a connection."""

import pytest
from pydantic import ValidationError

from backspan.errors import InputError
from backspan.server.alerts.addresses import ADDRESS
from backspan.server.alerts.hosts import is_allowed
from backspan.server.settings import Settings

MAIL = {"kind": "mail", "host": "smtp.a.test", "sender": "a@a.test", "recipient": "b@a.test"}
ENTRIES = ["Hooks.A.test", "*.corp.test", "relay:8025", "[::1]:9000", "192.0.2.1"]


def webhook(url):
    return {"kind": "webhook", "url": url}


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://hooks.a.test/x?y=1", True),
        ("https://user:pw@HOOKS.a.test:443", True),
        ("https://x.y.corp.test/", True),
        ("http://relay:8025/", True),
        ("http://[0:0::1]:9000/", True),
        ("https://192.0.2.1/", True),
        ("http://hooks.a.test/", False),
        ("https://hooks.a.test:6379/", False),
        ("https://hooks.a.test.other.test/", False),
        ("https://hooks.a.test@other.test/", False),
        ("https://other.test/hooks.a.test", False),
        ("https://corp.test/", False),
        ("https://notcorp.test/", False),
        ("https://relay/", False),
    ],
)
def test_a_host_and_its_port_must_be_on_the_list(url, expected):
    assert is_allowed(ENTRIES, *ADDRESS.validate_python(webhook(url)).endpoint) is expected


def test_by_default_only_slack_is_allowed():
    hosts = ("hooks.slack.com", "slack.com", "localhost", "127.0.0.1", "192.0.2.1", "a.test")
    assert [host for host in hosts if is_allowed(Settings().alert_hosts, host, 443)] == ["hooks.slack.com"]


@pytest.mark.parametrize(
    "address",
    [
        *map(webhook, ("file:///hush", "dbus://hush", "json://a.test/hush", "mailto://hush@a.test?smtp=b.test")),
        *map(webhook, ("https://a.test\\@b.test/hush", "https://a.test/hush\r\nX: 1", "https://a.test:hush/")),
        *map(webhook, ("https://%61.test/hush", "https://ä.test/hush", "https://[hush/", "https://127.1/hush")),
        {"kind": "slack", "url": "https://a.test/services/T/B/hush?template=/a.json"},
        {"kind": "slack", "url": "https://a.test/hush"},
        MAIL | {"host": "a.test/hush"},
        MAIL | {"pgppub": "/hush"},
        MAIL | {"recipient": "hush@a.test\nBcc: c@a.test"},
        MAIL | {"recipient": "hush@a.test, c@a.test"},
        MAIL | {"password": "hush"},
        MAIL | {"user": "ada", "password": "hush", "security": "none"},
    ],
)
def test_any_other_address_is_refused_without_being_quoted(address):
    with pytest.raises(ValidationError) as refusal:
        ADDRESS.validate_python(address)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        *(("ALERT_HOSTS", f'["{entry}"]') for entry in ("*", "*.1", "https://a.test/hush", "a.test:99999", "")),
        ("ALERT_HOSTS", "a.test"),
        ("PUBLIC_URL", "a.test"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, variable, value):
    monkeypatch.setenv(f"BACKSPAN_{variable}", value)
    with pytest.raises(InputError, match=variable) as refusal:
        Settings.load()
    assert "hush" not in str(refusal.value)
