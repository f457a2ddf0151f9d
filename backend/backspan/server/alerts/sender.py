"""Sends the queued messages, each in a process of its own, so that no destination waits for another."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

from backspan.daemon.chores import first_line
from backspan.errors import InputError
from backspan.server.alerts import deliveries
from backspan.server.alerts.addresses import ADDRESS
from backspan.server.alerts.destinations import check_host
from backspan.server.alerts.protocol import GO, READY, Message, Outcome
from backspan.server.alerts.tables import DeliveryRecord
from backspan.server.services import Services
from backspan.server.storage.database import UNAVAILABLE

_log = logging.getLogger(__name__)
_MOST_AT_ONCE = 24
# Destinations that are known to fail get only this many of those places, however many they are.
_MOST_FAILING_AT_ONCE = 4
_GRACE_S = 2


@dataclass
class _Attempt:
    thread: threading.Thread
    child: subprocess.Popen[bytes]
    is_failing: bool


class Sender:
    """Call `start_due` from one thread, again and again, and `close` at the end."""

    def __init__(self, services: Services, timeout_s: float = 15, deadline_s: int = 40) -> None:
        self.attempt_ended = threading.Event()
        self._services = services
        self._timeout_s, self._deadline_s, self._lease_s = timeout_s, deadline_s, deadline_s + 5
        self._attempts: list[_Attempt] = []

    def start_due(self) -> None:
        """Start an attempt at each message that is due, and wait for none."""
        self._attempts = [attempt for attempt in self._attempts if attempt.thread.is_alive()]
        with self._services.database.read() as session:
            if not self._with_room(deliveries.due_deliveries(session)):
                return
        claimed = []
        with self._services.database.write() as session:
            for delivery in self._with_room(deliveries.due_deliveries(session)):
                if not deliveries.claim(session, delivery, self._lease_s):
                    continue
                assert delivery.token
                try:
                    claimed.append((delivery.token, self._message(delivery), _is_failing(delivery)))
                except InputError as error:
                    deliveries.finish(session, delivery.token, Outcome(reason=str(error)))
        for token, message, is_failing in claimed:
            child = _start_child()
            thread = threading.Thread(target=self._follow, args=(child, token, message), daemon=True)
            self._attempts.append(_Attempt(thread, child, is_failing))
            thread.start()

    def close(self, grace_s: float = _GRACE_S) -> None:
        """Give the attempts under way a moment to end, and then end them."""
        until = time.monotonic() + grace_s
        for attempt in self._attempts:
            attempt.thread.join(max(until - time.monotonic(), 0))
            attempt.child.kill()
            attempt.thread.join()

    def _with_room(self, due: list[DeliveryRecord]) -> list[DeliveryRecord]:
        failing_room = _MOST_FAILING_AT_ONCE - sum(attempt.is_failing for attempt in self._attempts)
        failing = [delivery for delivery in due if _is_failing(delivery)][:failing_room]
        others = [delivery for delivery in due if not _is_failing(delivery)]
        return [*others, *failing][: _MOST_AT_ONCE - len(self._attempts)]

    def _message(self, delivery: DeliveryRecord) -> Message:
        settings, destination = self._services.settings, delivery.destination
        if destination.address is None:
            raise InputError("A backup holds no addresses. Enter this one again.")
        address = ADDRESS.validate_python(destination.address)
        # The administrator may have taken the host off the list since it was added.
        check_host(settings, address)
        return Message(
            address=address,
            project=destination.project.name,
            kind=delivery.kind,
            title=delivery.title,
            text=delivery.text,
            link=(settings.public_url or destination.dashboard_url) + delivery.path,
            timeout_s=self._timeout_s,
            deadline_s=self._deadline_s,
        )

    def _follow(self, child: subprocess.Popen[bytes], token: str, message: Message) -> None:
        try:
            with child:
                outcome = self._converse(child, token, message)
            with self._services.database.write() as session:
                deliveries.finish(session, token, outcome)
        except (*UNAVAILABLE, OSError) as error:
            _log.warning("An alert waits for its lease to end: %s", first_line(error))
        self.attempt_ended.set()

    def _converse(self, child: subprocess.Popen[bytes], token: str, message: Message) -> Outcome:
        assert child.stdin
        assert child.stdout
        with contextlib.suppress(BrokenPipeError), child.stdin:
            child.stdin.write(message.model_dump_json().encode() + b"\n")
            child.stdin.flush()
            if (line := child.stdout.readline()) == READY:
                with self._services.database.write() as session:
                    may_write = deliveries.hand_over(session, token, self._lease_s)
                child.stdin.write(GO if may_write else b"\n")
                child.stdin.flush()
                line = child.stdout.readline()
            if line:
                return Outcome.model_validate_json(line)
        reason = {-signal.SIGALRM: "It did not answer in time.", -signal.SIGKILL: deliveries.INTERRUPTED.reason}.get(
            child.wait(), f"The process that sends it ended with status {child.returncode}. Is Apprise installed?"
        )
        return Outcome(reason=reason, is_temporary=True, is_unanswered=True)


def _is_failing(delivery: DeliveryRecord) -> bool:
    return delivery.kind != deliveries.TEST and delivery.destination.last_status not in (None, "delivered")


def _start_child() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-m", f"{__package__}.child"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # A library's warning or traceback could quote the address.
        stderr=subprocess.DEVNULL,
        # Otherwise a file in the server's working folder could be imported, and its .netrc would sign the request.
        cwd="/",
        env=os.environ | {"NETRC": os.devnull},
        # Ctrl-C in the server's terminal must not end it before `close` has given it time.
        start_new_session=True,
    )
