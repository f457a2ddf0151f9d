"""Says which table of a report is printed. This file imports little, because every command loads it."""

from dataclasses import dataclass
from enum import Enum

from backspan.errors import InputError


class By(str, Enum):
    line = "line"
    module = "module"
    op = "op"
    range = "range"
    memory = "memory"
    path = "path"


@dataclass(frozen=True)
class TableChoice:
    # None means lines, or ops where there are no lines, followed by the script's own ranges.
    by: By | None = None
    top: int = 8
    # The brief form takes the place of the whole report.
    is_brief: bool = False

    def __post_init__(self) -> None:
        if self.is_brief and self.by:
            raise InputError("Give either --brief or --by. The brief form has lines, or else ops.")


DEFAULT_TABLE = TableChoice()
