"""Recovers what is sound from a stretch of events that is not valid JSON. Only the damaged events are slow."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec

from backspan.errors import InputError
from backspan.importers.chrome_events import DECODERS, Args, Event

# An object whose first members lead to "ph" or "args". Nothing inside an event looks like that.
_EVENT_START = re.compile(
    rb'\{\s*(?:(?:"\w{1,20}"\s*:\s*(?:"[^"]*"|[\w.+-]+)\s*,\s*){0,9}"(?:ph"\s*:|args"\s*:\s*\{)'
    rb'|"name"\s*:\s*"[^{}]{0,500}?",\s*"(?:ph|cat|pid)")'
)
_SEPARATORS = b" \t\r\n,"
# Kineto does not escape names, so one ends only where another of the event's own keys begins.
_NAME_KEY = re.compile(r'"name"\s*:')
_NAME = re.compile(r'"name"\s*:\s*"(.*?)"(?=\s*(?:,\s*"(?:pid|tid|ts|dur|cat|ph|args|id|s)"\s*:|\}\s*$))', re.S)
_TEXT = re.compile(r'"(.*?)"(?=\s*(?:,\s*"[^"\n]{1,60}"\s*:|\}\s*[,}]|\}\s*$))', re.S)
_KEY = re.compile(r'"([A-Za-z][\w ]{0,30})"\s*:\s*')
_VALUE_END = re.compile(r'\s*[,}]|\s+"')
_LAST_BRACE = re.compile(r"\}(?:\s*\})?(?=[\s,]*(?:\]|//|/\*|\x00|$))")
_MOST_TRIES = 100
_JSON = json.JSONDecoder(strict=False, parse_float=Decimal, parse_constant=lambda _: None)
_ARGS = {field.encode_name: field for field in msgspec.structs.fields(Args)}
_EVENT_KEYS = frozenset(Event.__struct_fields__) - {"args"}


def event_starts(text: bytes, first: int = 0) -> Iterator[int]:
    for match in _EVENT_START.finditer(text, first):
        if not text[max(match.start() - 16, 0) : match.start()].rstrip().endswith(b":"):
            yield match.start()


@dataclass
class Salvage:
    """Counts, in events, what it had to do."""

    names: int = 0
    encodings: int = 0
    values: int = 0
    dropped: int = 0

    def events(self, text: bytes, time: Any) -> list[Event[Any]]:
        """`text` runs from the start of one event to that of another."""
        decode = DECODERS[time].decode
        starts = sorted({0, *event_starts(text)})
        events = []
        for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
            piece = text[start:end].strip(_SEPARATORS)
            try:
                events += decode(b"[" + piece + b"]")
            except (msgspec.DecodeError, UnicodeDecodeError):
                found, after = self.first_event(piece, time)
                events += found
                self.dropped += not found or '"ts"' in after
        return events

    def first_event(self, piece: bytes, time: Any) -> tuple[list[Event[Any]], str]:
        """The event with which `piece` begins, if it is whole; and the text after it."""
        try:
            text, recoded = piece.decode(), False
        except UnicodeDecodeError:
            text, recoded = piece.decode("cp1252", errors="replace"), True
        end = _end_of_event(text)
        text, after = text[:end], text[end:]
        if '"traceEvents"' in after:
            raise InputError("The file holds several traces, one after the other. Keep each in a file of its own.")
        if not text:
            return [], after
        self.encodings += recoded and not text.isascii()
        event = self._decode(text, time)
        if event is None and (name := _find_name(text)):
            literal = json.dumps(_unescaped(name[1]), ensure_ascii=False)
            text = text[: name.start(1) - 1] + literal + text[name.end() :]
            self.names += literal[1:-1] != name[1]
            event = self._decode(text, time)
        if event is None:
            event = _field_by_field(text, time)
            self.values += event is not None
        return [] if event is None else [event], after

    def _decode(self, text: str, time: Any) -> Event[Any] | None:
        try:
            event: Event[Any] = DECODERS[time].decode(f"[{text}]")[0]
        except msgspec.DecodeError:
            return None
        return event

    def warnings(self) -> list[str]:
        sentences = [
            (self.names, "had a name that was not valid JSON, as torch writes names unescaped; it was repaired."),
            (self.encodings, "had bytes that are not UTF-8, which were read as Windows-1252."),
            (self.values, "had a value that is not JSON or is of the wrong type; the other values were kept."),
            (self.dropped, "could not be read at all, and what they held is missing."),
        ]
        return [f"{count:,} event{'s' * (count != 1)} {what}" for count, what in sentences if count]


def _end_of_event(text: str) -> int:
    """0 where the event is cut off."""
    if not text.startswith("{"):
        return 0
    try:
        return _JSON.raw_decode(text)[1]
    except (ValueError, ArithmeticError):
        name = _find_name(text)
        args = text.find('"args"')
        for end in itertools.islice(_LAST_BRACE.finditer(text, name.end() if name else 0), _MOST_TRIES):
            # The brace that closes the arguments may be the last of an event that is cut off.
            if not 0 <= args < end.start() or text.count("}", args, end.end()) > text.count("{", args, end.end()):
                return end.end()
        return 0


def _find_name(text: str) -> re.Match[str] | None:
    key = _NAME_KEY.search(text)
    return key and _NAME.match(text, key.start())


def _unescaped(literal: str) -> str:
    """A string's content as it was meant: as JSON if it is that, else letter for letter."""
    try:
        return _printable(json.loads(f'"{literal}"', strict=False))
    except ValueError:
        return literal


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _field_by_field(text: str, time: Any) -> Event[Any] | None:
    """Read each known key's value by itself. One that cannot be read is unknown."""
    found: dict[str, Any] = {}
    position = 0
    while key := _KEY.search(text, position):
        position = key.end()
        if key[1] in found and key[1] in ("ph", "ts"):
            # The border between two events is lost, and their fields cannot be told apart.
            return None
        if (key[1] in _EVENT_KEYS or key[1] in _ARGS) and key[1] not in found:
            found[key[1]], position = _value(text, position)
    if "ph" not in found:
        return None
    args = Args()
    for name in found.keys() & _ARGS.keys():
        field, value = _ARGS[name], found[name]
        if field.type is msgspec.Raw:
            setattr(args, field.name, msgspec.Raw(json.dumps(value, default=float)))
        else:
            setattr(args, field.name, _converted(value, field.type))
    return Event(
        ph=_converted(found["ph"], str) or "",
        **{name: _converted(found.get(name), str) for name in ("cat", "name")},
        **{name: _converted(found.get(name), int | float | str) for name in ("pid", "tid")},
        ts=_converted(found.get("ts"), time),
        dur=_converted(found.get("dur"), float),
        id=_converted(found.get("id"), int | str),
        args=args,
    )


def _value(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = _JSON.raw_decode(text, start)
        if _VALUE_END.match(text, end):
            return _printable(value) if isinstance(value, str) else value, end
    except (ValueError, ArithmeticError):
        pass
    literal = _TEXT.match(text, start)
    return (literal[1], literal.end()) if literal else (None, start)


def _converted(value: Any, kind: Any) -> Any:
    if isinstance(value, Decimal) and kind is not Decimal:
        value = float(value)
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        return None
