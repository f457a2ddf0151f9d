"""Says why Apprise could not deliver. It returns only False, and its log may quote the address."""

import logging
import re
import smtplib
import socket
import ssl
import sys
from collections.abc import Iterator

from backspan.server.alerts.protocol import Outcome

_HTTP_STATUS = re.compile(r"error=(\d{3})\b")


class FailureLog(logging.Handler):
    """Reads the first failure from Apprise's log, and keeps none of its text."""

    outcome: Outcome | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if self.outcome:
            return
        # Apprise logs a failure while it handles the exception.
        if error := sys.exc_info()[1]:
            self.outcome = of_error(error)
        elif record.levelno >= logging.WARNING and (status := _HTTP_STATUS.search(record.getMessage())):
            self.outcome = _of_http_status(int(status[1]))


def of_error(error: BaseException) -> Outcome:
    for cause in _causes(error):
        if isinstance(cause, smtplib.SMTPRecipientsRefused):
            return _of_smtp_code("the recipient", next(iter(cause.recipients.values()))[0])
        if isinstance(cause, smtplib.SMTPAuthenticationError):
            return _of_smtp_code("the user or the password", cause.smtp_code)
        if isinstance(cause, smtplib.SMTPResponseException):
            return _of_smtp_code("the message", cause.smtp_code)
        if isinstance(cause, smtplib.SMTPNotSupportedError):
            return Outcome(reason="The mail server does not offer STARTTLS, or does not let users sign in.")
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Outcome(reason="Its TLS certificate is not trusted.", is_temporary=True)
        if isinstance(cause, ssl.SSLError):
            return Outcome(reason="The TLS connection failed.", is_temporary=True, is_unanswered=True)
        if isinstance(cause, socket.gaierror):
            return Outcome(reason="Its host's name was not found.", is_temporary=True)
        if isinstance(cause, ConnectionRefusedError):
            return Outcome(reason="It refused the connection.", is_temporary=True)
        if isinstance(cause, TimeoutError):
            return Outcome(reason="It did not answer in time.", is_temporary=True, is_unanswered=True)
        # A peer resets a connection that it closes with data unread. One that read all raises a subclass.
        if type(cause) in (ConnectionResetError, BrokenPipeError):
            return Outcome(reason="It reset the connection.", is_temporary=True)
    if isinstance(error, OSError):
        return Outcome(reason="The connection failed, or ended with no answer.", is_temporary=True, is_unanswered=True)
    return Outcome(reason=f"Apprise could not use the address ({type(error).__name__}).")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _of_http_status(status: int) -> Outcome:
    if status < 300:
        return Outcome(reason=f"It answered with HTTP status {status}, but not as Slack does.")
    if status < 400:
        return Outcome(reason=f"It answered with a redirect (HTTP status {status}), which is never followed.")
    return Outcome(reason=f"It answered with HTTP status {status}.", is_temporary=status >= 500 or status in (408, 429))


def _of_smtp_code(what: str, code: int) -> Outcome:
    return Outcome(reason=f"The mail server refused {what}, with code {code}.", is_temporary=code < 500)
