"""`backspan ingest`: does the tasks whose ids come on its Celery queue, and beside them those of small runs."""

import contextlib
import logging
import threading

from backspan.daemon.chores import first_line, repeating, touch_health_file
from backspan.errors import InputError
from backspan.remote.broker import INGEST_QUEUE, SMALL_INGEST_QUEUE, UNREACHABLE, Broker, BrokerCheck
from backspan.server.ingest import registry
from backspan.server.ingest.dispatch import dispatch_tasks
from backspan.server.ingest.queue import Task
from backspan.server.ingest.reading import do_task
from backspan.server.services import Services, Tokens
from backspan.server.settings import Settings
from backspan.server.storage.database import UNAVAILABLE, new_id
from backspan.server.workers.beacon import beacon_name

_log = logging.getLogger(__name__)
_CHECK_S = 2


def run_ingest_service(settings: Settings) -> None:
    if not (settings.database_url and settings.broker_url):
        raise InputError(
            "The ingest service needs BACKSPAN_DATABASE_URL and BACKSPAN_BROKER_URL. "
            "Without both, `backspan serve` reads uploads itself."
        )
    broker, stop, service_id = Broker(settings.broker_url), threading.Event(), new_id()
    broker_check = BrokerCheck(broker)
    with Services.open(settings, Tokens()) as services:

        def handle(task_id: str) -> None:
            task = Task.of(task_id)
            try:
                if not stop.is_set():
                    do_task(services, task, stop, service_id)
            except UNAVAILABLE as error:
                _log.warning("Run %s waits for the database: %s", task.run_id, first_line(error))
                return
            # The server sends them too, but only once a second.
            with contextlib.suppress(*UNREACHABLE, *UNAVAILABLE):
                dispatch_tasks(services, broker)

        def handle_small(ended: threading.Event) -> None:
            try:
                if task_id := broker.pop(SMALL_INGEST_QUEUE):
                    handle(task_id)
            except UNREACHABLE:
                # `check` reports it.
                ended.wait(1)

        def check(_: threading.Event) -> None:
            problem = broker_check.problem(beacon_name(services))
            registry.register(services, service_id, problem)
            if problem:
                raise ConnectionError(problem)
            touch_health_file()

        _log.info("Reading uploads for %s", services.database.name)
        try:
            with (
                repeating(check, min(_CHECK_S, settings.lease_s / 5), outages=(OSError, *UNAVAILABLE)),
                repeating(handle_small, 0),
            ):
                try:
                    broker.consume(INGEST_QUEUE, handle, stop)
                finally:
                    stop.set()
        finally:
            with contextlib.suppress(*UNAVAILABLE):
                registry.sign_off(services, service_id)
