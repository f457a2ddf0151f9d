"""The entry point of the `backspan` command. It turns a failure into a message, an exit status and, if asked, JSON."""

import os
import sys
from pathlib import Path
from typing import Any

from backspan.cli.reporting import show_reports
from backspan.cli.startup import fast_imports
from backspan.errors import CommandError, InputError


class _NotedOutput:
    """Standard output, which notes whether anything was written to it, so that no second document follows a first."""

    def __init__(self, stream: Any, text_layer: "_NotedOutput | None" = None) -> None:
        self._stream, self._noter = stream, text_layer or self
        self.is_used = False

    def write(self, content: str | bytes) -> int:
        self._noter.is_used |= bool(content)
        return int(self._stream.write(content))

    @property
    def buffer(self) -> "_NotedOutput":
        return _NotedOutput(self._stream.buffer, self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main() -> None:
    arguments, stdout = sys.argv[1:], sys.stdout
    output = _NotedOutput(stdout)
    if "--json" in arguments:
        sys.stdout = output
    try:
        _dispatch(arguments)
    except BrokenPipeError:
        # Python flushes standard output again at exit, which would report the closed pipe a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
        sys.exit(1)
    except BaseException as error:
        is_success = isinstance(error, SystemExit) and not error.code
        if "--json" in arguments and not (is_success or output.is_used):
            _answer_in_json(arguments, error)
        if isinstance(error, InputError | CommandError):
            print(f"backspan: {error}", file=sys.stderr)
            sys.exit(error.exit_status if isinstance(error, CommandError) else 2)
        if isinstance(error, KeyboardInterrupt):
            sys.exit(130)
        raise
    finally:
        sys.stdout = stdout


def _answer_in_json(arguments: list[str], error: BaseException) -> None:
    from backspan.cli.app import own_words
    from backspan.cli.failures import failure_of, print_failure

    if "--json" in own_words(arguments):
        print_failure(failure_of(error))


def _dispatch(arguments: list[str]) -> None:
    command, *words = arguments or [""]
    files = [word for word in words if word != "--json"]
    if command == "report" and files and not any(word.startswith("-") for word in files):
        # `report [--json] FILE...` has nothing to parse. Typer and the Pydantic that it imports would add about a tenth
        # of a second, even with only this command loaded, which is a quarter of the time for a small trace.
        show_reports(list(map(Path, files)), as_json="--json" in words)
        return
    with fast_imports():
        from backspan.cli.app import build_app

        app = build_app(command)
    app()
