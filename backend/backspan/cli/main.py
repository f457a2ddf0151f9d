"""Gathers the commands, and turns bad input into exit status 2."""

import sys
from typing import Annotated

import typer

from backspan.cli import comparing, local, remote, service
from backspan.errors import InputError
from backspan.version import __version__

# Everything after SCRIPT belongs to the script.
_PASS_THROUGH = {"allow_interspersed_args": False}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command(context_settings=_PASS_THROUGH)(local.run)
app.command()(local.report)
app.command()(comparing.compare)
app.command()(service.demo)
app.command()(service.serve)
app.command(context_settings=_PASS_THROUGH)(remote.submit)
app.command()(remote.push)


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
    try:
        app()
    except InputError as error:
        print(f"backspan: {error}", file=sys.stderr)
        sys.exit(2)
