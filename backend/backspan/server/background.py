"""The periodic tasks that run beside the routes. Each is safe to run in several processes at once."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import partial

from backspan.daemon.chores import repeating
from backspan.server.alerts.regressions import check_new_runs
from backspan.server.alerts.sender import Sender
from backspan.server.ingest.lease import release_all
from backspan.server.ingest.pool import Pool
from backspan.server.ingest.queue import runs_being_read
from backspan.server.jobs.attempts import expire_leases
from backspan.server.runs.retention import prune
from backspan.server.services import Services
from backspan.server.storage.database import UNAVAILABLE, now
from backspan.server.storage.orphans import remove_orphans
from backspan.server.watches.alerting import check_watches

_HOUR_S = 3600


@contextlib.contextmanager
def running_chores(services: Services) -> Iterator[None]:
    settings = services.settings
    outages: tuple[type[Exception], ...] = (*UNAVAILABLE, OSError)
    chores: list[tuple[Callable[[threading.Event], object], float, threading.Event | None]] = [
        (lambda stop: expire_leases(services), min(settings.lease_s / 4, 2), None),
        (partial(remove_orphans, services.database, services.blobs, runs_being_read, now()), _HOUR_S, None),
    ]
    if services.database.is_sqlite:
        with services.reserve.released(only_if_full=True):
            release_all(services)
        chores.append((lambda stop: services.database.finish_erasing(), 2, None))
    if settings.broker_url:
        from backspan.remote.broker import UNREACHABLE, Broker
        from backspan.server.ingest.dispatch import dispatch_tasks
        from backspan.server.jobs.dispatch import dispatch_jobs
        from backspan.server.workers.beacon import show_beacon

        broker, outages = Broker(settings.broker_url), (*outages, *UNREACHABLE)
        chores.append((lambda stop: dispatch_jobs(services, broker), 1, services.jobs_changed))
        chores.append((lambda stop: show_beacon(services, broker), 1, None))
    pool = Pool(services)
    if services.has_ingest_services:
        chores.append((lambda stop: dispatch_tasks(services, broker), 1, services.run_uploaded))
    else:
        chores.append((pool.start_due, 1, services.run_uploaded))
    if settings.retention_days:
        chores.append((partial(prune, services, settings.retention_days), _HOUR_S, None))
    started_at = now()
    chores.append((lambda stop: check_watches(services, started_at), 1, None))
    sender = Sender(services)
    chores.append((partial(check_new_runs, services), 2, None))
    chores.append((lambda stop: sender.start_due(), 1, sender.attempt_ended))
    with contextlib.ExitStack() as stack:
        stack.callback(sender.close)
        stack.callback(pool.close)
        for chore in chores:
            stack.enter_context(repeating(*chore, outages))
        yield
