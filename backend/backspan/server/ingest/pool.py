"""Does the tasks of ingest inside the server, several at a time. Each thread waits for its own child process."""

import logging
import threading

from backspan.daemon.chores import first_line
from backspan.launch.capacity import fit_in_memory, usable_cores
from backspan.server.ingest.queue import Task, new_tasks, outdated_tasks
from backspan.server.ingest.reading import do_task
from backspan.server.services import Services
from backspan.server.settings import Settings
from backspan.server.storage.database import UNAVAILABLE

_log = logging.getLogger(__name__)
# The server stores the rows of all, and would not keep up with more.
_MOST_PROCESSES = 8


def pool_size(settings: Settings) -> int:
    return settings.ingest_processes or min(usable_cores(), _MOST_PROCESSES)


class Pool:
    """Runs as many tasks as its size and the memory allow, and beside them one of a small run."""

    def __init__(self, services: Services) -> None:
        self._services, self._size = services, pool_size(services.settings)
        self._running: dict[Task, tuple[int, threading.Thread]] = {}

    def start_due(self, stop: threading.Event) -> None:
        sizes = {task: size for task, (size, _) in self._running.copy().items()}
        if len(sizes) > self._size:
            return
        limit = len(sizes) + self._size
        with self._services.database.read() as session:
            due = new_tasks(session, limit)
            small = new_tasks(session, len(sizes) + 1, only_small=True) if due else {}
            # Runs of earlier versions are read again one at a time, when there is nothing else to do.
            due = due or ({} if sizes else outdated_tasks(session, limit))
        for task, size in due.items():
            if task not in sizes:
                if len(sizes) >= self._size or (sizes and not fit_in_memory([*sizes.values(), size])):
                    break
                sizes[task] = self._start(task, size, stop)
        for task in [task for task in small if task not in sizes][:1]:
            self._start(task, small[task], stop)

    def close(self) -> None:
        """Wait for the tasks, which end once their `stop` is set."""
        for _, thread in self._running.copy().values():
            thread.join()

    def _start(self, task: Task, size_bytes: int, stop: threading.Event) -> int:
        thread = threading.Thread(target=self._do, args=(task, stop), daemon=True)
        self._running[task] = size_bytes, thread
        thread.start()
        return size_bytes

    def _do(self, task: Task, stop: threading.Event) -> None:
        try:
            do_task(self._services, task, stop)
        except (*UNAVAILABLE, OSError) as error:
            _log.warning("Run %s waits for the database: %s", task.run_id, first_line(error))
            stop.wait(self._services.settings.lease_s / 4)
        except Exception:
            _log.exception("Run %s could not be read, and will be tried again", task.run_id)
            stop.wait(self._services.settings.lease_s / 4)
        finally:
            del self._running[task]
            self._services.run_uploaded.set()
