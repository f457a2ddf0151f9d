"""The `backspan mcp` command."""

import importlib.util
import sys
from typing import Annotated

import typer

from backspan.errors import InputError


def mcp(
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The interpreter of scripts, unless a call names one.", show_default="this"),
    ] = None,
) -> None:
    """Let a coding agent profile scripts and judge its changes, over MCP on standard input and output."""
    from backspan.launch.commands import find_interpreter

    if importlib.util.find_spec("mcp") is None or importlib.util.find_spec("mcp.server.mcpserver") is None:
        raise InputError(
            "`backspan mcp` needs the MCP SDK, which is the extra `mcp` and needs Python 3.11 or later. "
            f"Install it with: {sys.executable} -m pip install 'mcp>=2.4,<3'"
        )
    interpreter = python and find_interpreter(python)
    from backspan.agents.server import serve

    if sys.stdin.isatty():
        print("backspan: Waiting for an MCP client, which should start this command. Ctrl-C stops.", file=sys.stderr)
    serve(interpreter)
