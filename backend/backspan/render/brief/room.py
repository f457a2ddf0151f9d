"""Makes an answer fit into 4 kB, by building it with ever fewer rows and shorter texts."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from backspan.render.terminal.text import plain

LIMIT_BYTES = 4000
_CUT = "…"

T = TypeVar("T")


@dataclass(frozen=True)
class Room:
    """How much an answer may hold."""

    rows: int
    findings: int
    # How many of the findings come with their evidence and advice.
    explained: int
    warnings: int
    name_bytes: int
    sentence_bytes: int

    def name(self, text: str) -> str:
        """Cut a name in its middle, because the end of a path tells the most."""
        raw = _encoded(text)
        if len(raw) <= self.name_bytes:
            return raw.decode()
        head, tail = raw[: self.name_bytes // 3], raw[-(2 * self.name_bytes // 3) :]
        return head.decode(errors="ignore") + _CUT + tail.decode(errors="ignore")

    def sentence(self, text: str) -> str:
        raw = _encoded(text)
        return raw[: self.sentence_bytes].decode(errors="ignore") + _CUT * (len(raw) > self.sentence_bytes)

    def code(self, text: str) -> str:
        lines = "\n".join(f"    {_encoded(line).decode()}" for line in text.splitlines()).encode()
        return lines[: self.sentence_bytes].decode(errors="ignore") + _CUT * (len(lines) > self.sentence_bytes)

    def optional_name(self, text: str | None) -> str | None:
        return text and self.name(text)

    def optional_sentence(self, text: str | None) -> str | None:
        return text and self.sentence(text)


# The last one fits even if every character of every text has to be escaped in JSON.
_ROOMS = (
    Room(8, 6, 3, 5, 160, 700),
    Room(6, 5, 2, 4, 120, 600),
    Room(5, 5, 1, 4, 120, 600),
    Room(5, 4, 1, 3, 100, 450),
    Room(4, 3, 1, 3, 100, 350),
    Room(3, 3, 1, 2, 80, 300),
    Room(3, 2, 1, 2, 60, 200),
    Room(2, 2, 0, 1, 60, 200),
    Room(1, 1, 0, 1, 30, 100),
)


def fitted(build: Callable[[Room], T], as_text: Callable[[T], str]) -> T:
    """Return the fullest answer that is under the limit both as JSON and as text, with the newline that ends it."""
    for room in _ROOMS:
        answer = build(room)
        if max(len(msgspec.json.encode(answer)), len(as_text(answer).encode())) + 1 < LIMIT_BYTES:
            break
    return answer


def rounded(value: float) -> float:
    return float(f"{value:.4g}")


def optional_rounded(value: float | None) -> float | None:
    return value and rounded(value)


def count_left_out(**tables: tuple[Sequence[object], Sequence[object]]) -> dict[str, int]:
    """Each table is a pair of all its rows and those that are shown."""
    return {name: len(rows) - len(shown) for name, (rows, shown) in tables.items() if len(rows) > len(shown)}


def left_out_text(counts: dict[str, int]) -> str:
    listed = ", ".join(f"{count:,} of the {name.replace('_', ' ')}" for name, count in counts.items())
    return f"Left out: {listed}." if listed else ""


def print_text(text: str) -> None:
    sys.stdout.buffer.write(f"{text}\n".encode())
    sys.stdout.flush()


def _encoded(text: str) -> bytes:
    return plain(text).encode(errors="replace")
