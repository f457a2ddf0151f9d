"""Plans the processes of repeated and interleaved captures, and collects their run files."""

import secrets
import shlex
from pathlib import Path

from backspan.capture.options import Target
from backspan.capture.request import Outcome
from backspan.errors import InputError
from backspan.runfile.joining import join_repeats

MAX_REPEATS = 100
# The repeats of each variant when two are interleaved and no count is given.
DEFAULT_REPEATS = 5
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
    """Collects each variant's run files. Variant 0 is under test, and variant 1 is the base that it runs against."""

    def __init__(self, variants: int, count: int | None, folder: Path) -> None:
        self.count = count or (DEFAULT_REPEATS if variants > 1 else 1)
        self.files: list[list[Path]] = [[] for _ in range(variants)]
        self._folder = folder
        self._pairing = secrets.token_hex(8) if variants > 1 else None

    def order(self, *, base_first: bool = True) -> list[tuple[int, Path]]:
        """Return each process's variant and run file. The variants go first in turn, so drift hits both alike."""
        variants = range(len(self.files))
        return [
            (variant, self._folder / f"{variant}-{repeat}.backspan")
            for repeat in range(self.count)
            for variant in (variants if repeat % 2 == base_first else reversed(variants))
        ]

    def add(self, variant: int, path: Path, outcome: Outcome, interrupted: bool = False) -> bool:
        """Record a process's result, and return whether to go on. An unfinished run is kept only if it is the first."""
        finished = outcome.status == "done" and not interrupted
        if outcome.wrote_run and (finished or not self.files[variant]):
            self.files[variant].append(path)
        return finished

    def join(self, variant: int) -> Path:
        """Return one run file that holds all repeats of the variant."""
        first, *others = self.files[variant]
        if not others and self._pairing is None:
            return first
        joined = self._folder / f"{variant}.backspan"
        join_repeats(self.files[variant], joined, self._pairing)
        return joined
