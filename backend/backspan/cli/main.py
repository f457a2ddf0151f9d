"""Gathers the commands, and turns bad input into exit status 2."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from backspan.cli import admin, benching, comparing, local, remote, service, team
from backspan.errors import InputError
from backspan.version import __version__

# Everything after SCRIPT belongs to the script.
_PASS_THROUGH = {"allow_interspersed_args": False}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command(context_settings=_PASS_THROUGH)(local.run)
app.command()(local.report)
app.command()(comparing.compare)
app.command()(benching.bench)
app.command()(service.demo)
app.command()(service.serve)
app.command(context_settings=_PASS_THROUGH)(remote.submit)
app.command()(remote.push)
app.command()(team.worker)
app.command()(team.ingest)
app.add_typer(admin.app, name="admin")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"backspan {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Find the line of your PyTorch code that makes the gradient expensive."""


def main() -> None:
    command, *words = sys.argv[1:] or [""]
    files = [word for word in words if word != "--json"]
    try:
        if command == "report" and files and not any(word.startswith("-") for word in files):
            # Building the parser takes as long as reading 15 MB of a trace, and there is nothing here to parse.
            local.report(list(map(Path, files)), as_json="--json" in words)
        else:
            app()
    except InputError as error:
        print(f"backspan: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
