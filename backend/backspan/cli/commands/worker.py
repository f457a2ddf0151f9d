"""The commands that run beside a team's server."""

import logging
import socket
from typing import Annotated

import typer

from backspan.cli import parameters as p
from backspan.cli.commands.serve import PassEnv
from backspan.cli.startup import fast_imports
from backspan.errors import InputError


def worker(
    server: p.Server = p.DEFAULT_SERVER,
    token: Annotated[str | None, typer.Option(envvar="BACKSPAN_TOKEN", help="A token with the worker scope.")] = None,
    broker: Annotated[
        str | None, typer.Option(envvar="BACKSPAN_BROKER_URL", metavar="URL", help="The server's Redis.")
    ] = None,
    pool: Annotated[str, typer.Option(envvar="BACKSPAN_POOL", help="Take the jobs that name this pool.")] = "default",
    name: Annotated[str | None, typer.Option(help="The worker's name.", show_default="the host's")] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter of jobs that name none.", show_default="this")
    ] = None,
    pass_env: PassEnv = None,
) -> None:
    """Run a team's jobs on this host, one on each GPU. Jobs are not sandboxed."""
    with fast_imports():
        from backspan.daemon.logs import start_logging
        from backspan.remote.broker import Broker
        from backspan.remote.client import Client
        from backspan.remote.worker_client import WorkerClient
        from backspan_worker.celery_worker import run_worker
        from backspan_worker.host import WorkerHost

    if not broker:
        raise InputError("Name the server's Redis in BACKSPAN_BROKER_URL. `backspan serve` alone has its own worker.")
    if not token:
        raise InputError("Give a token with the worker scope in BACKSPAN_TOKEN.")
    start_logging(logging.INFO)
    host = WorkerHost(name or socket.gethostname(), pool, python, pass_env or [], is_local=False)
    run_worker(WorkerClient(Client(server, token, patience_s=0)), Broker(broker), host)


def ingest(data_dir: p.DataDir = None) -> None:
    """Read a team's uploads. It takes the server's settings, and several can run at once."""
    with fast_imports():
        from backspan.daemon.logs import start_logging
        from backspan.server.ingest.service import run_ingest_service
        from backspan.server.settings import Settings

    start_logging(logging.INFO)
    run_ingest_service(Settings.load(data_dir=data_dir))
