"""The errors whose messages are meant for the user."""

from collections.abc import Sequence
from typing import Literal

FailureKind = Literal["script", "job", "input", "usage", "server", "interrupted", "internal"]


class InputError(Exception):
    """Bad input or usage. The message names the cause and is shown with no traceback."""

    kind: FailureKind = "input"


class LimitError(InputError):
    """The input is past one of the stated limits."""


class CommandError(Exception):
    """A command failed although its input was good. The message is shown with no traceback of Backspan's own."""

    def __init__(
        self, kind: FailureKind, message: str, exit_status: int = 1, *, traceback: str = "", runs: Sequence[object] = ()
    ) -> None:
        """`traceback` is the script's, and `runs` are the files or links that hold what it ran until then."""
        super().__init__(message)
        self.kind, self.exit_status, self.traceback, self.runs = kind, exit_status, traceback, list(map(str, runs))
