"""The commands that run the service."""

import importlib.util
import sys
from typing import Annotated

import typer

from backspan.cli.parameters import DEFAULT_PORT, DataDir
from backspan.cli.startup import fast_imports
from backspan.errors import InputError

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")]
PassEnv = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Give jobs this variable too; a pattern such as HF_* works. Can be repeated."),
]


def serve(
    host: Host = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    data_dir: DataDir = None,
    require_login: Annotated[
        bool | None,
        typer.Option(
            help="Without it, every account of this machine can read, upload, edit and delete on loopback.",
            show_default="required",
        ),
    ] = None,
    allowed_host: Annotated[
        list[str] | None, typer.Option(help="A further name by which the service is reached. Can be repeated.")
    ] = None,
    worker: Annotated[
        bool | None, typer.Option(help="Run submitted jobs on this machine.", show_default="yes, if there is no broker")
    ] = None,
    root_path: Annotated[str | None, typer.Option(help="The path prefix under which a proxy shows it.")] = None,
    pass_env: PassEnv = None,
) -> None:
    """Start the dashboard, the API and one local worker."""
    with fast_imports():
        from backspan.cli.embedded import run_service

    given = {
        "data_dir": data_dir,
        "require_login": require_login,
        "allowed_hosts": allowed_host or None,
        "root_path": root_path,
    }
    run_service(host, port, given, with_worker=worker, pass_env=pass_env or [])


def demo(
    host: Host = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    data_dir: DataDir = None,
    browser: Annotated[bool, typer.Option(help="Open the dashboard, when run from a terminal.")] = True,
) -> None:
    """Start the dashboard, profile the bundled examples as real jobs, and watch a longer one."""
    if importlib.util.find_spec("torch") is None:
        raise InputError(
            "The demo profiles real training scripts, and PyTorch is not installed. "
            f"Install it with: {sys.executable} -m pip install torch"
        )
    from backspan.cli.browser import open_privately
    from backspan.cli.demo_tour import give_tour
    from backspan.cli.embedded import run_service
    from backspan.remote.client import Client

    def when_ready(client: Client, link: str) -> None:
        if browser and sys.stdout.isatty():
            open_privately(link)
        give_tour(client)

    run_service(host, port, {"data_dir": data_dir} if data_dir else {}, with_worker=True, when_ready=when_ready)
