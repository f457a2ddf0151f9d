"""Declares the fields of a Chrome trace's events that Backspan uses. The decoder skips all others."""

from decimal import Decimal
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, field

from backspan.model.columns import NONE

_Time = TypeVar("_Time")


class EventArgs(msgspec.Struct, gc=False):
    sequence: int | None = field(default=NONE, name="Sequence number")
    forward_thread: int | None = field(default=NONE, name="Fwd thread id")
    correlation: int | None = NONE
    dims: Raw = field(default=Raw(), name="Input Dims")
    types: Raw = field(default=Raw(), name="Input type")
    strides: Raw = field(default=Raw(), name="Input Strides")
    values: Raw = field(default=Raw(), name="Concrete Inputs")
    stack: str | None = field(default=None, name="Call stack")

    size_bytes: int | None = field(default=0, name="Bytes")
    address: int | None = field(default=NONE, name="Addr")
    allocated_bytes: int | None = field(default=NONE, name="Total Allocated")
    reserved_bytes: int | None = field(default=NONE, name="Total Reserved")
    device_type: int | None = field(default=0, name="Device Type")
    device: int | None = field(default=NONE, name="Device Id")

    collective: str | None = field(default=None, name="Collective name")
    group_name: int | str | None = field(default=None, name="Process Group Name")
    group_ranks: Raw = field(default=Raw(), name="Process Group Ranks")
    group_size: int | None = field(default=None, name="Group size")
    elements_in: int | None = field(default=None, name="In msg nelems")
    elements_out: int | None = field(default=None, name="Out msg nelems")
    dtype: str | None = None

    awaited_stream: int | None = field(default=NONE, name="wait_on_stream")
    record_correlation: int | None = field(default=NONE, name="wait_on_cuda_event_record_corr_id")

    # These tell apart the ranks of a merged trace, and are decoded only for that.
    rank: Raw = Raw()
    device_index: Raw = field(default=Raw(), name="device")
    process_name: Raw = field(default=Raw(), name="name")


def small_number(raw: Raw) -> int | None:
    """Return the value if it is a whole number of up to nine digits, or such a number in a string."""
    digits = bytes(raw).strip(b'"')
    return int(digits) if digits.isdigit() and len(digits) < 10 else None


class TraceEvent(msgspec.Struct, Generic[_Time], gc=False):
    """One event of a Chrome trace. `ts` is a float, or a Decimal where a float would lose digits."""

    ph: str = ""
    cat: str | None = None
    name: str | None = None
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    ts: _Time | None = None
    dur: float | None = None
    id: int | str | None = None
    args: EventArgs | None = None


# Decoders for a list of events, keyed by the type of `ts`. They are not strict, because some traces write numbers as
# strings.
DECODERS: dict[type, msgspec.json.Decoder[Any]] = {
    float: msgspec.json.Decoder(list[TraceEvent[float]], strict=False),
    Decimal: msgspec.json.Decoder(list[TraceEvent[Decimal]], strict=False),
}
