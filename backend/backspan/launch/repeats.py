"""Plans the processes of a repeated capture, and collects their run files."""

import shlex
from pathlib import Path

from backspan.capture.options import Target
from backspan.capture.request import Outcome
from backspan.errors import InputError
from backspan.runfile.joining import join_repeats

MAX_REPEATS = 100
# How long two variants are measured at most, if their comparison is not decided sooner.
DEFAULT_BUDGET_S = 300.0


def target_of(command: str) -> Target:
    """Parse the words that would follow `backspan run`."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"The command to run against cannot be split into words: {error}.") from error
    is_module = words[:1] == ["-m"]
    if len(words) <= is_module:
        raise InputError('The command to run against must name a script, as in "train.py --old".')
    return Target.parse(words[is_module], words[is_module + 1 :], is_module=is_module)


class Repeats:
    """Collects the run files of processes that run one after another."""

    def __init__(self, count: int | None, folder: Path) -> None:
        self.count = count or 1
        self.files: list[Path] = []
        self._folder = folder

    def paths(self) -> list[Path]:
        """Return the run file that each process is to write."""
        return [self._folder / f"{repeat}.backspan" for repeat in range(self.count)]

    def add(self, path: Path, outcome: Outcome, interrupted: bool = False) -> bool:
        """Record a process's result, and return whether to go on. An unfinished run is kept only if it is the first."""
        finished = outcome.status == "done" and not interrupted
        if outcome.wrote_run and (finished or not self.files):
            self.files.append(path)
        return finished

    def join(self) -> Path:
        """Return one run file that holds all repeats."""
        if len(self.files) == 1:
            return self.files[0]
        join_repeats(self.files, joined := self._folder / "joined.backspan", None)
        return joined
