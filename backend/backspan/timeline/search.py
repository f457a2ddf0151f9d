"""Finds spans by name, forward op, module, function or line."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from backspan.model.columns import NONE, Mask
from backspan.model.event_names import NODE_WRAPPER_PREFIX
from backspan.timeline.blocks import Blocks
from backspan.timeline.model import Entries

_PLACE = re.compile(r"(.*):(\d{1,9})", re.S)
_AND = re.compile(" & (?=(?:name|op|function|module|shape|line):)")
_MOST_TERMS = 8
_Test = Callable[[str], bool]


class Query:
    """A search, which is called with spans and returns which of them match.

    The prefixes `name:`, `op:`, `function:`, `module:`, `shape:` and `line:` ask for an exact match, and ` & ` joins
    several terms. Any other text is looked for in names and labels, ignoring case and underscores. Events inside an op
    carry the op's labels too, but a label matches only the op, its node and its device work.

    A span directly inside one of the same name is the same call, as a node is in the engine's wrapper, and is skipped.
    """

    def __init__(self, blocks: Blocks, text: str) -> None:
        self._terms = [_Term(blocks, term) for term in _AND.split(text, _MOST_TERMS)]
        self._is_nested = blocks.layout.rows_of("ops")
        # The path repeats the names of the events that it passes through.
        self._is_skipped = blocks.layout.rows_of("memory", "path")
        self.columns = {"line", "unit", "name", "parent_name"}.union(*(term.passing for term in self._terms))

    def __call__(self, entries: Entries) -> Mask:
        # Timelines stored by earlier releases have no `unit` column.
        has_labels = ~self._is_nested[entries.row] | (entries.unit == entries.id) | (entries.unit == NONE)
        found: Mask = ~self._is_skipped[entries.row]
        is_inner = self._is_nested[entries.row] & (entries.unit != entries.id)
        found &= ~(is_inner & (entries.name == entries.parent_name))
        for term in self._terms:
            found &= term(entries, has_labels)
        return found


class _Term:
    def __init__(self, blocks: Blocks, text: str) -> None:
        key, _, value = text.partition(":")
        tests: dict[str, _Test]
        place = _PLACE.fullmatch(value if key == "line" else text.strip())
        self._line = NONE
        # An op is labelled with its innermost function only, so an outer caller is found by its calls in the stack.
        self._name_rows = blocks.layout.rows_of("python") if key == "function" and value else None
        if self._name_rows is not None:
            tests = {key: value.__eq__, "name": lambda frame: frame == value or frame.endswith(f"): {value}")}
        elif key in ("name", "op", "shape") and value:
            tests = {key: (value.removeprefix(NODE_WRAPPER_PREFIX) if key == "name" else value).__eq__}
        elif key == "module" and value:
            tests = {key: lambda path: f"{path}.".startswith(f"{value}.")}
        elif place:
            self._line = int(place[2])
            tests = {"file": place[1].__eq__ if key == "line" else lambda path: f"/{path}".endswith(f"/{place[1]}")}
            tests |= {} if key == "line" else {"name": text.strip().__eq__}
        else:
            words = _loose(text.strip()) or text
            tests = dict.fromkeys(("name", "op", "function", "module", "file"), lambda one: words in _loose(one))
        # The extra last entry is what the index -1 selects.
        found = {test: np.array([*map(test, blocks.texts), False]) for test in set(tests.values())}
        self.passing = {column: found[test] for column, test in tests.items() if found[test].any()}

    def __call__(self, entries: Entries, has_labels: Mask) -> Mask:
        found = np.zeros(len(entries), np.bool_)
        for column, passing in self.passing.items():
            passes = passing[getattr(entries, column)]
            if column == "file" and self._line != NONE:
                passes &= entries.line == self._line
            if column == "name" and self._name_rows is not None:
                passes &= self._name_rows[entries.row]
            found |= passes if column == "name" else passes & has_labels
        return found


def _loose(text: str) -> str:
    return text.casefold().replace("_", "")


@dataclass
class Found:
    count: int
    # The requested match, and its zero-based position among all matches.
    id: int | None
    position: int | None


def count_matches(blocks: Blocks, query: Query) -> list[int]:
    """Return the number of matches in each block."""
    return [int(query(blocks.own(block, query.columns)).sum()) for block in range(len(blocks.first_ns))]


def next_match(blocks: Blocks, query: Query, counts: list[int], after: int, is_backwards: bool) -> Found:
    """Return the first match after the id `after`, or the last one before it. The search wraps around at the ends."""
    total, before = sum(counts), np.cumsum([0, *counts])

    def matches(block: int) -> list[int]:
        entries = blocks.own(block)
        return list(entries.id[query(entries)].tolist())

    if not total:
        return Found(0, None, None)
    block = min(max(after // blocks.block_spans, 0), len(counts) - 1)
    passed = int(before[block] + np.searchsorted(matches(block), after, "left" if is_backwards else "right"))
    position = (passed - is_backwards) % total
    block = int(np.searchsorted(before, position, "right")) - 1
    return Found(total, matches(block)[position - before[block]], position)


def last_id_before(blocks: Blocks, time_ns: int) -> int:
    entries = blocks.own(blocks.covering(time_ns, time_ns).start)
    return int(entries.id[0] + np.searchsorted(entries.start_ns, time_ns)) - 1
