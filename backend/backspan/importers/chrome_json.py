"""Decodes the Chrome trace JSON that Kineto writes, keeping only the fields that are used."""

import gc
import json
import re
from decimal import Decimal
from typing import Any, Generic, TypeVar

import msgspec

from backspan.errors import InputError

_Time = TypeVar("_Time")
# Below this many microseconds a float64 still holds three decimals.
_EXACT_US = 2**43
_FRACTIONAL_TIME = re.compile(rb'"ts":\s*"?([1-9]\d{0,18})\.')
_SAMPLE_BYTES = 4 << 20
# Kineto does not escape names. It always writes "pid" next.
_NAME = re.compile(rb'("name": ?")(.*?)(",\s*"pid")')
_NEEDS_ESCAPE = re.compile(rb'["\\\x00-\x1f]')


class Args(msgspec.Struct, gc=False):
    sequence: int | None = msgspec.field(default=None, name="Sequence number")
    forward_thread: int | None = msgspec.field(default=None, name="Fwd thread id")
    correlation: int | None = None
    dims: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="Input Dims")
    size_bytes: int | None = msgspec.field(default=None, name="Bytes")
    device_type: int | None = msgspec.field(default=None, name="Device Type")


class Event(msgspec.Struct, Generic[_Time], gc=False):
    ph: str = ""
    cat: str | None = None
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: _Time | None = None
    dur: float | None = None
    id: int | str | None = None
    args: Args | None = None


class DeviceProperties(msgspec.Struct):
    id: int | None = None
    name: str = ""


class Document(msgspec.Struct, Generic[_Time], rename="camel"):
    trace_events: list[Event[_Time]] | None = None
    device_properties: list[DeviceProperties] | None = None
    host_name: str | None = msgspec.field(default=None, name="host_name")


def decode(content: bytes) -> tuple[Document[Any], list[str]]:
    """Return the document, whose times are floats or, where those would lose digits, decimals; and any warnings."""
    warnings = []
    sample = _FRACTIONAL_TIME.search(content, 0, _SAMPLE_BYTES)
    time = Decimal if sample and int(sample[1]) > _EXACT_US else float
    try:
        document = _decode(content, time)
    except InputError:
        repaired = _NAME.sub(_escape_name, content.decode(errors="replace").encode())
        if repaired == content:
            raise
        document = _decode(repaired, time)
        warnings.append("Some event names were not valid JSON, as torch writes them unescaped, and were repaired.")
    if document.trace_events is None:
        raise InputError('This JSON file is no profiler trace: it has no "traceEvents".')
    return document, warnings


def _decode(content: bytes, time: Any) -> Document[Any]:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        if content[:256].lstrip().startswith(b"["):
            return Document(msgspec.json.decode(content, type=list[Event[time]], strict=False))
        return msgspec.json.decode(content, type=Document[time], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"This JSON file is no profiler trace: {error}.") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"The trace is not valid JSON: {error}.") from error
    finally:
        if was_collecting:
            gc.enable()


def _escape_name(match: re.Match[bytes]) -> bytes:
    opening, name, closing = match.groups()
    if not _NEEDS_ESCAPE.search(name):
        return match.group()
    try:
        json.loads(b'"' + name + b'"')
    except ValueError:
        name = json.dumps(name.decode())[1:-1].encode()
    return opening + name + closing
