"""Publishes the ids of due tasks for the ingest services, by the same rule as `jobs/dispatch.py`."""

from backspan.remote.broker import INGEST_QUEUE, SMALL_INGEST_QUEUE, Broker
from backspan.server.ingest.queue import new_tasks, outdated_tasks
from backspan.server.ingest.registry import count_online
from backspan.server.services import Services

# The queue is kept short, since whatever becomes due waits behind it.
_TASKS_FOR_EACH_SERVICE = 3


def dispatch_tasks(services: Services, broker: Broker) -> None:
    """The server calls this for each upload and every second, and an ingest service after each task."""
    wants_any, wants_small = broker.is_empty(INGEST_QUEUE), broker.is_empty(SMALL_INGEST_QUEUE)
    with services.database.read() as session:
        count = max(count_online(session), 1)
        small = new_tasks(session, count, only_small=True) if wants_small else {}
        due = (
            (new_tasks(session, _TASKS_FOR_EACH_SERVICE * count) or outdated_tasks(session, count)) if wants_any else {}
        )
    for task in due:
        broker.send(INGEST_QUEUE, task.id)
    for task in small:
        broker.push(SMALL_INGEST_QUEUE, task.id)
