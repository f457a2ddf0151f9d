"""Decodes the Chrome trace JSON that Kineto writes, a chunk at a time."""

import collections
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

import msgspec

from backspan.errors import InputError, LimitError
from backspan.files.source import Content
from backspan.importers.kineto.events import DECODERS, TraceEvent
from backspan.importers.kineto.salvage import Salvage, event_starts
from backspan.model.text import shortened

MAX_EVENTS = 250_000_000
# The limit on the size of one event, and on the text before or after the list of events.
MAX_STRETCH_BYTES = 64 << 20
# The limit on the lists and objects in that much text. Decoded, each takes twenty times the space of its text.
MAX_CONTAINERS = 2_000_000

EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*')
_BARE_ARRAY = re.compile(rb"\s*\[")
# Below this many microseconds a float64 still holds three decimals.
_EXACT_US = 2**43
_FRACTIONAL_TIME = re.compile(rb'"ts"\s*:\s*"?([1-9]\d{12,18})\.')
_PEEK_BYTES = 8 << 10
_HEADER_VALUE_CHARS = 1 << 20
_MOST_DEVICES = 256
_LABEL_CHARS = 255
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class DeviceProperties(msgspec.Struct):
    id: int | None = None
    name: str = ""
    major: int | None = msgspec.field(default=None, name="computeMajor")
    minor: int | None = msgspec.field(default=None, name="computeMinor")
    units: int | None = msgspec.field(default=None, name="numSms")
    memory_bytes: int | None = msgspec.field(default=None, name="totalGlobalMem")
    warp_size: int | None = msgspec.field(default=None, name="warpSize")


class DistributedInfo(msgspec.Struct):
    rank: _Count | None = None
    world_size: _Count | None = None


@dataclass
class Header:
    """The trace's metadata, from before and after the events.

    Each key is parsed separately, so that damage to one does not lose the others.
    """

    devices: list[DeviceProperties]
    distributed: DistributedInfo
    host: str | None
    base_time_ns: int

    @classmethod
    def of(cls, text: str) -> "Header":
        def value(key: str, kind: Any) -> Any:
            found = re.search(rf'"{key}"\s*:\s*', text)
            start = text[found.end() : found.end() + _HEADER_VALUE_CHARS] if found else ""
            try:
                raw = found and json.JSONDecoder(strict=False).raw_decode(start)[0]
                return msgspec.json.decode(json.dumps(raw), type=kind, strict=False)
            except (ValueError, RecursionError, msgspec.DecodeError):
                return None

        def count(key: str) -> int | None:
            found = re.search(rf'"distributedInfo"\s*:\s*\{{[^{{}}]*?"{key}"\s*:\s*"?(\d{{1,9}})\b', text)
            return int(found[1]) if found else None

        devices, host = value("deviceProperties", list[DeviceProperties]) or [], value("host_name", str)
        return cls(
            [msgspec.structs.replace(one, name=shortened(one.name, _LABEL_CHARS)) for one in devices[:_MOST_DEVICES]],
            value("distributedInfo", DistributedInfo) or DistributedInfo(count("rank"), count("world_size")),
            host and shortened(host, _LABEL_CHARS),
            value("baseTimeNanoseconds", Annotated[int, msgspec.Meta(ge=0, lt=2**62)]) or 0,
        )


def read_header(content: Content, to_the_end: bool = True) -> Header:
    """Read the header without decoding any event.

    If the rank is not named before the events, `to_the_end` makes it look at the end of the file too.
    """
    chunks = content.text()
    head, held = _split_at_events(chunks, content)
    if not head and next(event_starts(held), None) is None:
        raise InputError("This JSON file is no profiler trace: it is a list of something other than events.")
    header = Header.of(head)
    if header.distributed.rank is not None or not to_the_end:
        return header
    last = collections.deque(itertools.chain([held], chunks), 2)
    return Header.of(head + b"".join(last).decode(errors="replace"))


class EventReader:
    """Decodes a trace's events in batches. Its attributes are complete once `batches` is exhausted."""

    def __init__(self, content: Content) -> None:
        self.warnings: list[str] = []
        self.has_lost_events = False
        self._content = content
        self._salvage = Salvage()
        self._time: Any = float
        self._count = 0

    def batches(self) -> Iterator[list[TraceEvent[Any]]]:
        try:
            yield from self._batches()
        except RecursionError as error:
            raise LimitError("The JSON is nested about 1,000 levels deep or more, which no trace is.") from error

    def _batches(self) -> Iterator[list[TraceEvent[Any]]]:
        chunks = self._content.text()
        head, held = _split_at_events(chunks, self._content)
        parts, size, ended = [held], len(held), True
        for chunk in chunks:
            if (cut := _last_event_start(chunk)) is None:
                parts.append(chunk)
                size += len(chunk)
                if size > MAX_STRETCH_BYTES:
                    ended = False
                    break
            else:
                yield self._decode(_within_container_limit(b"".join([*parts, memoryview(chunk)[:cut]])))
                parts, size = [chunk[cut:]], len(chunk) - cut
        held = _within_container_limit(b"".join(parts))
        cut = _last_event_start(held) or 0
        yield self._decode(held[:cut])
        last, tail = self._last_events(held[cut:].lstrip())
        yield last
        self.header = Header.of(head + tail)
        losses = self._losses_at_end(tail, ended)
        self.has_lost_events = bool(losses or self._salvage.dropped or self._salvage.zeroed_bytes)
        self.warnings = self._salvage.warnings() + losses
        if head and not losses and "}" not in tail:
            self.warnings.append("The trace is cut off after its last event. No event is missing.")

    def _last_events(self, text: bytes) -> tuple[list[TraceEvent[Any]], str]:
        """Decode the events from the last recognised event start onwards. Return them and the text after them."""
        try:
            # Only the offset is used. Latin-1 maps each byte to one character, so the offset counts bytes.
            end = json.JSONDecoder(strict=False).raw_decode("[" + text.decode("latin-1"))[1] - 2
        except ValueError:
            events, tail = self._salvage.first_event(text, self._time_for(text))
            self._salvage.dropped += bool(events) and tail.count('"ph"') > 1
            return events, tail
        return self._decode(text[:end]), text[end:].decode(errors="replace")

    def _decode(self, text: bytes) -> list[TraceEvent[Any]]:
        time = self._time_for(text)
        try:
            array = b"".join([b"[", memoryview(text)[: _without_separators(text)], b"]"])
            events: list[TraceEvent[Any]] = DECODERS[time].decode(array)
        except (msgspec.DecodeError, UnicodeDecodeError):
            events = self._salvage.events(text, time)
        self._count += len(events)
        if self._content.exceeds(self._count, MAX_EVENTS):
            raise too_many_events()
        return events

    def _time_for(self, text: bytes) -> Any:
        if self._time is float and any(int(us) > _EXACT_US for us in _FRACTIONAL_TIME.findall(text, 0, _PEEK_BYTES)):
            self._time = Decimal
        return self._time

    def _losses_at_end(self, tail: str, ended: bool) -> list[str]:
        """Return a warning if the trace's list of events does not end as it should."""
        if not ended:
            stretch = f"{MAX_STRETCH_BYTES >> 20} MiB"
            if not self._count:
                raise LimitError(f"This is no profiler trace: it goes on for {stretch} without an event.")
            return [f"The trace goes on for {stretch} without an event. Whatever follows was not read."]
        is_closed = re.match(r"[\s,]*\]", re.sub(r"//.*|/\*.*?\*/", "", tail[:_PEEK_BYTES]))
        if self._content.damage and is_closed:
            return [f"The compressed file is damaged ({self._content.damage}), so some values may be wrong."]
        if not is_closed:
            cause = f" ({self._content.damage})" if self._content.damage else ""
            return [
                f"The trace is cut off{cause}. The events before the cut were kept. torch writes host events first "
                "and device work last, so any total may be too low."
            ]
        return []


def too_many_events() -> LimitError:
    return LimitError(f"The trace is over the limit of {MAX_EVENTS:,} events. Record fewer steps.")


def _within_container_limit(text: bytes) -> bytes:
    if len(text) > MAX_CONTAINERS and text.count(b"[") + text.count(b"{") > MAX_CONTAINERS:
        raise LimitError(f"The trace is over the limit of {MAX_CONTAINERS:,} lists and objects in one event.")
    return text


def _split_at_events(chunks: Iterator[bytes], content: Content) -> tuple[str, bytes]:
    """Return the text before the first event, and the bytes that have been read beyond it."""
    held = bytearray()
    for chunk in chunks:
        searched = max(len(held) - 100, 0)
        held += chunk
        key = EVENTS_KEY.search(held, searched)
        if (bare := _BARE_ARRAY.match(held)) and not key:
            return "", bytes(held[bare.end() :])
        if key and key.end() < len(held):
            if held[key.end()] != ord("["):
                raise InputError('This JSON file is no profiler trace: its "traceEvents" is not a list.')
            return held[: key.end()].decode(errors="replace"), bytes(held[key.end() + 1 :])
        if len(held) > MAX_STRETCH_BYTES:
            break
    if content.damage:
        raise InputError(f"The compressed file is damaged or cut off before its first event: {content.damage}.")
    if len(held) <= MAX_STRETCH_BYTES and b'"schemaVersion"' in held and held.count(b"{") > held.count(b"}"):
        raise InputError("The trace is cut off before its first event.")
    raise InputError('This JSON file is no profiler trace: it has no "traceEvents".')


def _last_event_start(text: bytes) -> int | None:
    """Return the offset of the last event's start.

    A match at the very front does not count, because the text before it cannot be checked.
    """
    for first in (len(text) - 2048, len(text) - _PEEK_BYTES // 4, 0):
        starts = [start for start in event_starts(text, max(first, 0)) if text[max(start - 64, 0) : start].strip()]
        if starts:
            return starts[-1]
    return None


def _without_separators(text: bytes) -> int:
    """Return the length of the text without its trailing comma and whitespace."""
    end = text[-256:]
    return len(text) - len(end) + len(end.rstrip().removesuffix(b","))
