"""How an importer tells which process of a run wrote a file."""

from collections.abc import Callable
from dataclasses import dataclass

from backspan.errors import InputError
from backspan.files.source import Progress
from backspan.model.recording import Recording

MAX_RANKS = 8192


@dataclass(frozen=True)
class Identity:
    """What a file says about its process. Each field is None if the file does not say."""

    rank: int | None = None
    world_size: int | None = None
    # A name that all files of one process share. It groups the files that have no rank.
    process: str | None = None


class SeveralRunsError(InputError):
    """Files that were given as one run belong to several."""


@dataclass
class MergedRanks:
    """The ranks of a file that holds several. Each can be read once."""

    readers: dict[int, Callable[[Progress], Recording]]
    warnings: list[str]
    has_lost_events: bool


class MergedRanksError(InputError):
    """A file that was read as one process holds several ranks. `split` reads it again as those."""

    def __init__(self, split: Callable[[Progress], MergedRanks]) -> None:
        super().__init__("It holds several ranks. Give it alone to read it.")
        self.split = split
