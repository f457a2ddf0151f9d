"""The process that makes one attempt at one message, as `protocol.py` describes.

A process can be ended however its destination behaves, and it keeps Apprise and its log out of the server.
"""

import logging
import os
import signal
import sys
from typing import Any

from backspan.server.alerts import failures
from backspan.server.alerts.notifiers import notify
from backspan.server.alerts.protocol import GO, READY, Message, Outcome


def main() -> None:
    message = Message.model_validate_json(sys.stdin.buffer.readline())
    signal.alarm(message.deadline_s)
    log, logger = failures.FailureLog(), logging.getLogger("apprise")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(log)
    _ask_before_writing()
    try:
        outcome = Outcome() if notify(message) else log.outcome or Outcome(reason="Apprise did not deliver it.")
    except Exception as error:
        outcome = failures.of_error(error)
    print(outcome.model_dump_json(), flush=True)


def _ask_before_writing() -> None:
    """Wait for the server's leave before the first write that could deliver the message, and end without it."""
    has_asked = False

    def on_event(event: str, args: tuple[Any, ...]) -> None:
        nonlocal has_asked
        if has_asked or not _delivers(event, args):
            return
        has_asked = True
        os.write(sys.stdout.fileno(), READY)
        if sys.stdin.buffer.readline() != GO:
            os._exit(1)

    sys.addaudithook(on_event)


def _delivers(event: str, args: tuple[Any, ...]) -> bool:
    if event == "http.client.send":
        # A proxy is first asked for a tunnel.
        return not args[1].startswith(b"CONNECT ")
    return event == "smtplib.send" and args[1].endswith(b"\r\n.\r\n")


if __name__ == "__main__":
    main()
