"""The `backspan watch` command."""

from pathlib import Path
from typing import Annotated

import typer

from backspan.capture.options import Options
from backspan.cli import capture_parameters as capture
from backspan.cli import parameters as p
from backspan.errors import InputError


def watch(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="A script, torchrun, or with -m a module.")],
    args: capture.ScriptArgs = None,
    is_module: capture.IsModule = False,
    python: capture.LocalPython = None,
    as_json: p.AsJson = False,
    every: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Capture every N steps.", show_default="every half hour")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Keep the captures here.", show_default="NAME-TIME, if there is no server"),
    ] = None,
    server: Annotated[
        str | None, typer.Option(envvar="BACKSPAN_SERVER", metavar="URL", help="The service with the live page.")
    ] = None,
    token: p.Token = None,
    project: p.Project = None,
    name: Annotated[str | None, typer.Option(help="The job's name.", show_default="the script's")] = None,
    tags: p.Tags = None,
    join_ranks: Annotated[bool, typer.Option(help="Whether the tasks of one srun are ranks of one job.")] = True,
    packages: capture.Packages = None,
    no_source: p.NoSource = False,
) -> None:
    """Run an unmodified script to its end, note every step, and report stalls, drift, leaks and late ranks."""
    from backspan.cli.watching import Watching, choose_folder
    from backspan.launch.commands import find_interpreter
    from backspan.uploader.destination import Destination
    from backspan.uploader.launch_id import one_line
    from backspan.watching.folder import WatchRequest
    from backspan.watching.starting import become_script

    target = capture.existing_target(script, args, is_module)
    if target.kind == "function" or target.is_julia:
        raise InputError("Only a Python script or module can be watched. Use `backspan run` for this one.")
    interpreter = find_interpreter(python)
    name = one_line(name or target.default_name) or "training"
    request = WatchRequest(target, Options(step_on="step", packages=packages or None), name, every, join_ranks)
    destination = Destination.of(server, token, project, None) if server else None
    if destination:
        from backspan.remote.client import Client

        # This refuses a malformed address or token before the script starts. It sends nothing.
        Client(destination.server, destination.token).close()
    folder = choose_folder(out, target) if out or not server else None
    watching = Watching(name, destination, folder, list(map(one_line, tags or [])), not no_source, as_json)
    become_script(request, interpreter, watching.run_agent, stdout_to_stderr=as_json)
