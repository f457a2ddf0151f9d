"""Says which table of a report is printed. This file imports little, because every command loads it."""

from dataclasses import dataclass
from enum import Enum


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


DEFAULT_TABLE = TableChoice()
