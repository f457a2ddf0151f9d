"""`backspan worker`: takes the ids of jobs from its Celery queue, and runs each on a thread of its own."""

import logging
import threading

from pydantic import ValidationError

from backspan.errors import InputError
from backspan.launch.process_tree import hide_memory
from backspan.remote.broker import Broker, BrokerCheck, worker_queue
from backspan.remote.client import ServerError
from backspan.remote.worker_client import WorkerClient
from backspan_worker.host import WorkerHost
from backspan_worker.registration import staying_registered
from backspan_worker.supervisor import run_job

_log = logging.getLogger(__name__)
_STOP_S = 20


def run_worker(client: WorkerClient, broker: Broker, host: WorkerHost) -> None:
    """Work until a signal says to stop, then hand the running jobs back."""
    hide_memory()
    host.probe()
    if "torch" not in host.versions:
        _log.warning("PyTorch is not installed for this worker, so only jobs that name another interpreter can run")
    try:
        client.register(host.id, host.facts(broker.problem()))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"The worker's {problem['loc'][0]} is not valid: {problem['msg']}.") from error
    except ServerError as error:
        # A server that is down is waited for. One that refuses this worker's token or version ends it.
        if not error.may_pass:
            raise
    stop = threading.Event()
    running: list[threading.Thread] = []

    def run(job_id: str) -> None:
        try:
            run_job(client, job_id, stop, host)
        except ServerError as error:
            _log.warning("Job %s is left to the server: %s", job_id, error, extra={"job_id": job_id})

    def start(job_id: str) -> None:
        """Run the job on a new thread. No limit is needed here, since the server refuses a claim that does not fit."""
        # A job that was just handed back may be offered again, and claiming it would use up an attempt.
        if stop.is_set():
            return
        running[:] = [thread for thread in running if thread.is_alive()]
        running.append(threading.Thread(target=run, args=[job_id], daemon=True))
        running[-1].start()

    gpus = ", ".join(gpu.name for gpu in host.gpus) or "no GPU"
    _log.info("%s takes jobs of the pool %r from %s, with %s", host.name, host.pool, client.url, gpus)
    try:
        with staying_registered(client, host, BrokerCheck(broker).problem):
            broker.consume(worker_queue(host.id), start, stop)
    finally:
        stop.set()
        for thread in running:
            thread.join(_STOP_S)
