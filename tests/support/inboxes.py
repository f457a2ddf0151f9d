"""HTTP and SMTP servers on loopback that keep the alerts which they are sent."""

import asyncio
import email
import email.policy
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from support.servers import free_port

# Every address made here holds this, so that a test can search for a leak.
SECRET = "s3cretT0ken"


class HttpInbox:
    """Answers as Slack does. `status` changes the answer, and clearing `may_answer` holds it back."""

    def __init__(self, port=0, certificate=None):
        self.requests, self.status, self.headers, self.may_answer = [], 200, {}, threading.Event()
        self.may_answer.set()
        inbox = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                inbox.requests.append(
                    SimpleNamespace(path=self.path, headers=self.headers, json=json.loads(body or "0"))
                )
                inbox.may_answer.wait(120)
                # An error page often quotes the request.
                answer = b"ok" if inbox.status == 200 else self.path.encode()
                self.send_response(inbox.status)
                for name, value in {**inbox.headers, "Content-Length": len(answer)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer)

            def do_GET(self):
                self.do_POST()

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self._server.handle_error = lambda *args: None
        if certificate:
            self._server.socket = _tls(certificate).wrap_socket(self._server.socket, server_side=True)
        self.host = f"127.0.0.1:{self._server.server_port}"
        origin = f"{'https' if certificate else 'http'}://{self.host}"
        self.webhook = {"kind": "webhook", "url": f"{origin}/hook/{SECRET}"}
        self.slack = {"kind": "slack", "url": f"{origin}/services/T1/B2/{SECRET}"}

    @property
    def titles(self):
        return [request.json["title"] for request in self.requests]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.may_answer.set()
        self._server.shutdown()
        self._server.server_close()


class MailInbox:
    """With a certificate, it needs `security` and the password. `answer` is its reply to a message."""

    PASSWORD = f"p%41ss:/@ {SECRET}"

    def __init__(self, certificate=None, security="none"):
        self.mails, self.answer, self.is_silent, port = [], "250 OK", False, free_port()
        self.host = f"127.0.0.1:{port}"
        self.address = {"kind": "mail", "host": "127.0.0.1", "port": port, "security": security}
        self.address |= {"sender": "backspan@example.test", "recipient": f"{SECRET}@example.test"}
        options = {}
        if certificate:
            context = _tls(certificate)
            options = {"ssl_context": context} if security == "tls" else {"tls_context": context}
            options |= {"authenticator": self._authenticate, "auth_require_tls": security != "tls"}
            self.address |= {"user": "ada@example.test", "password": self.PASSWORD}
        self._server = Controller(self, "127.0.0.1", port, server_hostname="localhost", ready_timeout=60, **options)

    def _authenticate(self, server, session, envelope, mechanism, given):
        return AuthResult(success=given == (b"ada@example.test", self.PASSWORD.encode()), handled=False)

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append(SimpleNamespace(to=envelope.rcpt_tos, message=message, is_signed_in=session.authenticated))
        if self.is_silent:
            await asyncio.sleep(120)
        return self.answer

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *error):
        self._server.stop()


def _tls(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    return context


def loopback_certificate(folder):
    path = folder / "loopback.crt"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=backspan -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), "-keyout", path.with_suffix(".key"), "-out", path], check=True, capture_output=True
    )
    return path
