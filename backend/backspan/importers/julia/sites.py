"""Reduces a sampled stack to the user's own functions and lines."""

import re
from collections.abc import Iterator
from dataclasses import replace

from backspan.errors import LimitError
from backspan.importers.julia.profile import MAX_CALL_PATHS, Frame
from backspan.importers.julia.stacks import ClassifiedFrame
from backspan.model.columns import NONE
from backspan.model.locations import Site

# The first version that is known to lose or shift the lines of differentiated code.
_LOSES_LINES = (1, 12)
_KEEPS_LINES = (1, 10)
_CLOSURE = re.compile(r"#(\d*|(.+)##\d+)")
_KEYWORD_BODY = re.compile(r"#+(.+?)#\d+")
_OPENS_CLOSURE = re.compile(r"\bfunction\s*\(|->|\bdo\b|[(\[].*\bfor\b")
_UNKNOWN_FILE = "unknown file"


def has_lines(stacks: list[list[ClassifiedFrame]], counts: list[int], version: tuple[int, int] | None) -> bool:
    """Return whether this profile kept the lines of differentiated code.

    If Julia kept them, the generated code for a user's function is followed by a frame in the user's file.
    """
    if version and version >= _LOSES_LINES:
        return not any(one.library == "Zygote" for stack in stacks for one in stack)
    if version == _KEEPS_LINES:
        return True
    kept = lost = 0
    for stack, count in zip(stacks, counts, strict=True):
        first = next((place for place, one in enumerate(stack) if _users_owner(one)), None)
        if first is not None and any(one.library is None for one in stack[first:]):
            kept += count
        elif first is not None:
            lost += count
    return kept >= lost


def _users_owner(one: ClassifiedFrame) -> Frame | None:
    owner = one.frame.owner
    return owner if owner and one.is_generated and ClassifiedFrame.of(owner).library is None else None


class Sites:
    """Numbers the distinct sites in the user's code, and the distinct call paths through them."""

    def __init__(
        self,
        frames: list[ClassifiedFrame],
        sources: dict[str, str],
        are_lines: bool,
        unreached: dict[tuple[str, int], int],
    ) -> None:
        self.sites: list[Site] = []
        self.calls: dict[tuple[int, int], int] = {}
        self._are_lines, self._unreached = are_lines, unreached
        self._numbers: dict[tuple[str, int | str], int] = {}
        self._texts = {file: text.split("\n") for file, text in sources.items()}
        own = [one.frame for one in frames if one.library is None and one.frame.line > 0]
        self._first_lines = {(one.file, one.name): one.line for one in sorted(own, key=lambda one: -one.line)}
        self._last_lines = {(one.file, one.name): one.line for one in sorted(own, key=lambda one: one.line)}
        owners = {one: owner for one in frames if (owner := _users_owner(one))}
        self._defined = {(one.file, self._title(one)): one.line for one in owners.values() if one.file}
        files = {self._title(one): one.file for one in own}
        of_libraries = {one.frame.name for one in frames if one.library} - {one.name for one in own}
        self._owners = {
            id(one): Frame(owner.name, owner.file or files.get(self._title(owner), _UNKNOWN_FILE), owner.line)
            for one in frames
            if (owner := owners.get(one)) and (owner.file or owner.name not in of_libraries)
        }

    def fold(self, stack: list[ClassifiedFrame]) -> int:
        """Return the number of the call path that the user's frames in this stack form, or NONE if it has none."""
        call = site = NONE
        for frame in self._lines(stack) if self._are_lines else self._functions(stack):
            if (found := self._site(frame)) != site:
                call, site = self.calls.setdefault((call, found), len(self.calls)), found
        if len(self.calls) > MAX_CALL_PATHS:
            raise LimitError(f"The profile is over the limit of {MAX_CALL_PATHS:,} distinct call paths in your code.")
        return call

    def _functions(self, stack: list[ClassifiedFrame]) -> Iterator[Frame]:
        for one in stack:
            frame = one.frame if one.library is None else self._owners.get(id(one))
            if frame and frame.name != "macro expansion":
                yield frame

    def _lines(self, stack: list[ClassifiedFrame]) -> Iterator[Frame]:
        """Yield the user's lines in the stack. Generated code with no true line goes to its function's first line."""
        owner = None
        last_call = max((place for place, one in enumerate(stack) if one.marks), default=NONE)
        for place, one in enumerate(stack):
            frame = one.frame
            if one.is_generated:
                yield from [owner] if owner and owner.line > 0 else []
                owner = self._owners.get(id(one))
            elif one.library is None and frame.line > 0 and frame.name != "macro expansion":
                owner = None
                # A line that calls a pullback did run, as it may under a random condition.
                first_line = self._unreached.get((frame.file, frame.line)) if place > last_call else None
                yield replace(frame, line=first_line) if first_line else frame
        yield from [owner] if owner and owner.line > 0 else []

    def _site(self, frame: Frame) -> int:
        key = frame.file, frame.line if self._are_lines else self._title(frame)
        if key not in self._numbers:
            title = self._title(frame)
            line = frame.line if self._are_lines else self._defined.get((frame.file, title), 0)
            self._numbers[key] = len(self.sites)
            self.sites.append(Site(frame.file, line, title))
        return self._numbers[key]

    def _title(self, frame: Frame) -> str:
        """Return the function's display name. A closure is named by its location, as its number varies by process."""
        if frame.rule:
            return frame.rule
        closure = _CLOSURE.fullmatch(frame.name)
        if closure is None:
            body = _KEYWORD_BODY.fullmatch(frame.name)
            return body[1] if body else frame.name
        if closure[2]:
            return f"closure in {closure[2]}"
        first = self._first_lines.get((frame.file, frame.name), frame.line)
        before = self._texts.get(frame.file, [])[:first]
        opened = (line for line in range(len(before), 0, -1) if _OPENS_CLOSURE.search(before[line - 1]))
        # The first line that was sampled may hold a closure of its own, inside this one.
        line = next((line for line in opened if line < first or self._is_one_line(frame)), first)
        return f"closure at line {line}" if line > 0 else "closure"

    def _is_one_line(self, frame: Frame) -> bool:
        return self._last_lines.get((frame.file, frame.name)) == self._first_lines.get((frame.file, frame.name))
