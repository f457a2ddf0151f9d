"""Delivers job and run ids with Celery on Redis.

A message may be lost or arrive twice. That does no harm, because the database owns the state.
"""

import signal
import socket
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import parse_qs, urlsplit

import redis
from celery import Celery
from celery.app.trace import setup_worker_optimizations
from celery.worker import state
from kombu import Exchange, Queue
from kombu.exceptions import OperationalError

from backspan.errors import InputError

INGEST_QUEUE = "backspan.ingest"
# A plain list with the tasks of small runs again. A Celery worker that is busy with a large task would not look at it.
SMALL_INGEST_QUEUE = "backspan.ingest.small"
UNREACHABLE = (redis.RedisError, OperationalError, OSError)
_BEACON_S = 30
# The server renews its beacon every second, so after a restart of Redis it is back within this time.
_BEACON_GRACE_S = 3
_TASK = "backspan.deliver"
_PROBES = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
# Without keepalive probes, a consumer would wait forever on a connection that a firewall has dropped.
_TIMEOUTS: dict[str, Any] = {
    "socket_connect_timeout": 3,
    "socket_timeout": 10,
    "socket_keepalive": True,
    "socket_keepalive_options": {getattr(socket, name): s for name, s in _PROBES.items() if hasattr(socket, name)},
}


def worker_queue(worker_id: str) -> str:
    return f"backspan.worker.{worker_id}"


class Broker:
    def __init__(self, url: str) -> None:
        try:
            address = urlsplit(url)
            self._redis = redis.Redis.from_url(url, **_TIMEOUTS)
        except (ValueError, TypeError):
            address = urlsplit("")
        if address.scheme not in ("redis", "rediss"):
            raise InputError("The broker's URL must look like redis://:PASSWORD@HOST:6379, or rediss:// for TLS.")
        if {"ssl_cert_reqs", "ssl_check_hostname"} & parse_qs(address.query).keys():
            raise InputError("Redis' certificate is always checked. Name its issuer in the URL with ssl_ca_certs=FILE.")
        self.name = address.netloc.rpartition("@")[2]
        self.database = self._redis.connection_pool.connection_kwargs.get("db", 0)
        self._app = Celery("backspan", broker=address._replace(query="").geturl(), set_as_current=False)
        self._app.conf.update(
            accept_content=["json"],
            task_ignore_result=True,
            task_publish_retry=False,
            task_create_missing_queues=False,
            # With acknowledgements and remote control off, a worker's Redis user only needs to pop from its own list.
            broker_transport_options={"ack_emulation": False, "max_retries": 0, **_TIMEOUTS},
            worker_enable_remote_control=False,
            worker_prefetch_multiplier=1,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            worker_cancel_long_running_tasks_on_connection_loss=True,
        )
        if address.scheme == "rediss":
            # Celery by itself would not check the server's certificate.
            given = {name: values[-1] for name, values in parse_qs(address.query).items()}
            self._app.conf.broker_use_ssl = {**given, "ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}

    def problem(self) -> str | None:
        """Return why the broker cannot be used now, or None if it can."""
        return self._problem_with(self._redis.ping)

    def show_beacon(self, name: str) -> str | None:
        """Put a list with one entry into Redis for a while, and return why that failed, if it did."""
        commands = self._redis.pipeline()
        commands.delete(name)
        commands.rpush(name, "")
        commands.expire(name, _BEACON_S)
        return self._problem_with(commands.execute)

    def _problem_with(self, command: Callable[[], object]) -> str | None:
        try:
            command()
        except UNREACHABLE as error:
            return f"Cannot use Redis at {self.name}: {str(error).rstrip('.')}."
        return None

    def push(self, queue: str, item_id: str) -> None:
        self._redis.lpush(queue, item_id)

    def pop(self, queue: str) -> str | None:
        """Return the oldest id that was pushed, or None if none comes within a second."""
        found = cast(tuple[bytes, bytes] | None, self._redis.brpop([queue], timeout=1))
        return found[1].decode(errors="replace") if found else None

    def is_empty(self, queue: str) -> bool:
        return not self._redis.llen(queue)

    def send(self, queue: str, item_id: str) -> None:
        self._app.send_task(_TASK, [item_id], queue=cast(str, _queue(queue)))

    def consume(self, queue: str, handle: Callable[[str], None], stop: threading.Event) -> None:
        """Run as a Celery worker that handles one message at a time. SIGTERM or SIGINT sets `stop` and ends it."""

        def deliver(item_id: str) -> None:
            handle(item_id)

        self._app.task(name=_TASK, shared=False)(deliver)
        self._app.conf.task_queues = [_queue(queue)]
        self._app.conf.task_default_queue = queue

        def end(*_: object) -> None:
            stop.set()
            setattr(state, "should_stop", 0)  # noqa: B010

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, end)
        setup_worker_optimizations(self._app)
        # The bare controller prints no banner, and leaves signals and logging to this program.
        alone: dict[str, Any] = dict.fromkeys(("without_gossip", "without_mingle", "without_heartbeat"), True)
        self._app.WorkController(pool_cls="solo", concurrency=1, hostname=socket.gethostname(), **alone).start()


class BrokerCheck:
    """Tells a consumer whether it can get the server's messages."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._missing_since: float | None = None

    def problem(self, beacon: str | None) -> str | None:
        """`beacon` names the list that the server keeps in its Redis database, if that is known."""
        broker, missing_since, self._missing_since = self._broker, self._missing_since, None
        try:
            if beacon is None or not broker.is_empty(beacon):
                return broker.problem()
        except UNREACHABLE:
            return broker.problem()
        self._missing_since = missing_since or time.monotonic()
        if time.monotonic() - self._missing_since < _BEACON_GRACE_S:
            return None
        return (
            f"It listens to database {broker.database} of Redis at {broker.name}, which the server does not use. Give "
            "it a BACKSPAN_BROKER_URL with the server's Redis and database."
        )


def _queue(name: str) -> Queue:
    """Use the default exchange, which needs no routing table in Redis that a restart would lose."""
    return Queue(name, Exchange(""), routing_key=name, no_declare=True)
