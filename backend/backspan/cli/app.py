"""Builds the argument parser from the table of commands."""

import importlib
import itertools
import os
from typing import Annotated

import typer

from backspan.version import __version__

# Each command, in the order of `--help`, and the file in `commands/` that has a function of the same name.
_COMMAND_FILES = {
    "run": "run",
    "watch": "watch",
    "capture": "capture",
    "report": "report",
    "compare": "compare",
    "what-if": "what_if",
    "sql": "sql",
    "bisect": "bisect",
    "bench": "bench",
    "mcp": "mcp",
    "recorder": "recorder",
    "demo": "serve",
    "serve": "serve",
    "submit": "submit",
    "push": "push",
    "worker": "worker",
    "ingest": "worker",
    "admin": "admin",
}
# The file of a command with subcommands has a Typer `app` in place of the function.
_HAS_SUBCOMMANDS = {"admin"}
# These commands pass everything after SCRIPT to the script.
_RUNS_A_SCRIPT = {"run", "watch", "submit", "bisect"}


def build_app(first_word: str) -> typer.Typer:
    """Build a parser for the command that `first_word` names, or for all commands if it names none.

    Importing every command and building its options would slow down the start of each one.
    """
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name in [first_word] if first_word in _COMMAND_FILES else _COMMAND_FILES:
        module = importlib.import_module(f"backspan.cli.commands.{_COMMAND_FILES[name]}")
        if name in _HAS_SUBCOMMANDS:
            app.add_typer(module.app, name=name)
        else:
            settings = {"allow_interspersed_args": name not in _RUNS_A_SCRIPT}
            app.command(name, context_settings=settings)(getattr(module, name.replace("-", "_")))
    return app


def own_words(arguments: list[str]) -> list[str]:
    """Return the words that are not the script's, also of a command line that the parser refuses."""
    command, *words = list(itertools.takewhile(lambda word: word != "--", arguments)) or [""]
    if command not in _RUNS_A_SCRIPT:
        return [command, *words]
    parameters = typer.main.get_group(build_app(command)).commands[command].params
    is_flag = {name: getattr(one, "is_flag", False) for one in parameters for name in (*one.opts, *one.secondary_opts)}
    for index, (before, word) in enumerate(zip(["=", *words], words, strict=False)):
        # An unknown option is taken to have a value, unless a file follows it.
        follows_option = before.startswith("-") and "=" not in before
        is_value = follows_option and not is_flag.get(before, os.path.exists(word.partition(":")[0]))  # noqa: PTH110
        if not (word.startswith("-") or is_value):
            return words[:index]
    return words


def _show_version(asked: bool) -> None:
    if asked:
        print(f"backspan {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Find the line of your PyTorch or Zygote code that makes the gradient expensive."""
