"""The HTTP client, with proxies and busy servers."""

import os
import socketserver
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from backspan.errors import InputError
from backspan.remote.client import Client, ServerError
from backspan.remote.http_proxy import proxy_for
from backspan.remote.owner_token import ensure_owner_token, token_path
from backspan.uploader import sender
from backspan.uploader.destination import Destination
from support.cluster import spooled
from support.commands import until


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "proxied"),
    [
        ("[::1],fd00::/8", "[fd00::5]:8000", "[fe80::1]"),
        ("[fd00::5]:8000 ::1", "[fd00::5]:8000", "[fd00::5]:9000"),
        ("localhost, 10.0.0.0/8", "10.1.2.3", "11.1.2.3"),
        ("0.0.1,10.0.0.2", "10.0.0.2:8000", "10.0.0.1"),
        (".Example.com,,", "backspan.example.com", "notexample.com"),
        ("*.example.com:80", "example.com", "example.com:8000"),
        ("", "127.0.0.1:8000", "example.com"),
    ],
)
def test_no_proxy_takes_addresses_ranges_and_domains(monkeypatch, no_proxy, exempt, proxied):
    monkeypatch.setenv("HTTP_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    Client(f"http://{exempt}").close()
    assert proxy_for(httpx.URL(f"http://{exempt}")) is None
    assert proxy_for(httpx.URL(f"http://{proxied}")).url == "http://127.0.0.1:3128"


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://me:hunter2@127.0.0.1:1")
    with pytest.raises(InputError, match="ALL_PROXY must be") as caught:
        Client("backspan.invalid")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
def test_a_request_goes_through_a_socks_proxy(monkeypatch, scheme):
    asked = []

    class Socks(socketserver.BaseRequestHandler):
        """A SOCKS proxy that answers the HTTP request itself."""

        def handle(self):
            for reply in (b"\5\0", b"\5\0\0\1" + bytes(6), b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n[]"):
                asked.append(self.request.recv(4096))
                self.request.sendall(reply)

    with socketserver.TCPServer(("127.0.0.1", 0), Socks) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.server_address[1]}")
        assert Client("backspan.invalid").get("/workers") == []
    assert b"backspan.invalid" in asked[1]


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr("backspan.remote.client.time.sleep", (asked := []).append)
    return asked


def test_an_upload_is_repeated_after_the_time_that_the_server_asks_for(server, waits, tmp_path):
    (file := tmp_path / "trace").write_bytes(b"trace")
    for asked, key in (("7", "a"), (formatdate(time.time() + 40, usegmt=True), "b")):
        server.statuses, server.headers = [503, 429, 202], {"Retry-After": asked}
        assert Client(server.url).upload("/runs", file, headers={"Idempotency-Key": key}) == "1"
    assert (waits[:2], [10 < wait <= 40 for wait in waits[2:]]) == ([7, 7], [True, True])
    assert [upload.body for upload in server.uploads] == [b"trace"] * 6


def test_a_job_is_not_submitted_twice_and_a_long_wait_is_not_sat_out(server, waits):
    for status, asked in ((503, "1"), (429, "600")):
        server.statuses, server.headers = [status, 202], {"Retry-After": asked}
        with pytest.raises(ServerError, match=f"Answer {status}"):
            Client(server.url).post("/jobs", {})
    assert (waits, len(server.uploads)) == ([], 2)


def test_the_sender_leaves_a_server_alone_for_as_long_as_it_asks_even_at_exit(server, spool, caplog):
    server.statuses, server.headers = [429, 202], {"Retry-After": "600"}
    sending = sender.Sender(Destination.of(None, None, None, None))
    sending.add(entry := spooled(spool.folder, server.url, b"{}"))
    until(lambda: "Answer 429" in caplog.text, "the first attempt")
    assert (sending.flush(time.monotonic() + 5), len(server.uploads)) == ([entry], 1)


def test_the_owners_token_is_sent_even_if_it_was_made_after_the_client(server, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    client = Client(server.url)
    assert not token_path().exists()
    token = ensure_owner_token()
    client.post("/runs", {})
    assert server.uploads[0].headers["Authorization"] == f"Bearer {token}"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can listen as another user")
def test_the_owners_token_is_not_sent_to_another_accounts_port():
    token = ensure_owner_token()
    listen = "import socket; s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1], flush=True)\n"
    listen += "c = s.accept()[0]; print(c.recv(9999)); c.sendall(b'HTTP/1.1 401 No\\r\\nContent-Length: 0\\r\\n\\r\\n')"
    with subprocess.Popen(
        [sys.executable, "-c", f"import os, socket; os.setuid(65534)\n{listen}"], stdout=subprocess.PIPE, text=True
    ) as other:
        with pytest.raises(ServerError, match="another account's"):
            Client(f"127.0.0.1:{other.stdout.readline().strip()}").get("/runs")
        seen = other.stdout.read()
    assert ("GET /api/v1/runs" in seen, token in seen) == (True, False)


def test_a_port_that_another_account_takes_over_gets_no_token_over_any_connection(monkeypatch):
    token, seen, checks = ensure_owner_token(), [], iter([False, True, True])
    monkeypatch.setattr("backspan.remote.client.is_another_accounts_port", lambda _: next(checks))

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_response(204)
            if len(seen) == 2:
                self.send_header("Connection", "close")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = Client(f"127.0.0.1:{server.server_port}")
        for _ in range(4):
            client.request("GET", "/runs")
        client.close()
        server.shutdown()
    assert seen == [f"Bearer {token}"] * 2 + [None] * 2


def test_samples_are_private_in_a_spool_that_is_not(spool):
    spool.folder.mkdir(mode=0o755)
    assert spooled(spool.folder, "http://127.0.0.1:1", b"{}").folder.stat().st_mode & 0o077 == 0
