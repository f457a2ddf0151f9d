"""Imports the traces of `torch.profiler`, in every generation since 2021."""

import json
from collections.abc import Hashable, Iterable
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np

from backspan.errors import InputError
from backspan.importers import chrome_json
from backspan.importers.chrome_json import Args, Document, Event
from backspan.importers.source import Source
from backspan.recording import (
    NODE_WRAPPER_PREFIX,
    NONE,
    Allocations,
    Events,
    Flows,
    Ints,
    Kind,
    Lane,
    Mask,
    Origin,
    Recording,
    Steps,
)
from backspan.run_format import LOADER_FETCH_PREFIX

_Key = TypeVar("_Key", bound=Hashable)
_KINDS = {
    "cpu_op": Kind.OP,
    "Operator": Kind.OP,
    "user_annotation": Kind.RANGE,
    "cuda_runtime": Kind.LAUNCH,
    "cuda_driver": Kind.LAUNCH,
    "xpu_runtime": Kind.LAUNCH,
    "Runtime": Kind.LAUNCH,
    "kernel": Kind.KERNEL,
    "Kernel": Kind.KERNEL,
    "gpu_memcpy": Kind.COPY,
    "Memcpy": Kind.COPY,
    "gpu_memset": Kind.FILL,
    "Memset": Kind.FILL,
}
_STEP_PREFIX = "ProfilerStep#"
# Older traces file these under operators.
_TORCH_RANGES = (_STEP_PREFIX, "Optimizer.", LOADER_FETCH_PREFIX)
_LONGEST_NS = 30 * 86_400 * 10**9
_LATEST_US = 4e15
_NO_ARGS = Args()


def detect(source: Source) -> bool:
    return source.content[:256].lstrip().startswith((b"{", b"["))


def read(source: Source) -> Recording:
    return read_stock_trace(source.content)


def read_stock_trace(content: bytes) -> Recording:
    recording = read_trace(content)
    _take_steps(recording)
    return recording


def read_trace(content: bytes) -> Recording:
    document, warnings = chrome_json.decode(content)
    everything = document.trace_events or []
    spans = [event for event in everything if event.ph == "X" and event.cat in _KINDS]
    if unpaired := sum(event.ph == "B" and event.cat in _KINDS for event in everything):
        warnings.append(f"{unpaired} events are begin and end pairs, which torch does not write; they were left out.")
    lanes: dict[tuple[str, str, bool], int] = {}
    events, names, shapes = _columns(spans, lanes)
    sound = _has_possible_time(events)
    if not sound.any():
        raise InputError("The trace has no operator, launch or kernel events. Was it recorded by torch.profiler?")
    if not sound.all():
        warnings.append(f"{np.count_nonzero(~sound)} events had impossible times and were dropped.")
    zero_ns = int(events.start_ns[sound].min())
    events.start_ns -= zero_ns
    events.end_ns -= zero_ns
    recording = Recording(events.select(sound), names, shapes, [_lane(*key) for key in lanes], warnings=warnings)
    _sort(recording)
    recording.flows = _flows(everything, lanes, zero_ns)
    recording.allocations = _allocations(everything, zero_ns)
    recording.origin = _origin(document, recording.lanes)
    return recording


def _columns(spans: list[Event[Any]], lanes: dict[tuple[str, str, bool], int]) -> tuple[Events, list[str], list[str]]:
    kind = _ints(_KINDS[event.cat or ""] for event in spans)
    name, names = _intern(event.name for event in spans)
    kind[(kind == Kind.OP) & np.array([text.startswith(_TORCH_RANGES) for text in names], np.bool_)[name]] = Kind.RANGE
    place, places = _intern((event.pid, event.tid, event.cat) for event in spans)
    lane = _ints(
        lanes.setdefault((str(pid), str(tid), _KINDS[cat or ""] >= Kind.KERNEL), len(lanes)) for pid, tid, cat in places
    )
    args = [event.args or _NO_ARGS for event in spans]
    raw_shape, raw_shapes = _intern(bytes(arg.dims) for arg in args)
    shape, shapes = _intern(["", *map(_shape_text, raw_shapes)])
    start_ns = _times_ns([event.ts for event in spans])
    duration_ns = _times_ns([event.dur for event in spans])
    events = Events(
        kind=kind,
        name=name,
        lane=lane[place],
        start_ns=start_ns,
        end_ns=start_ns + np.minimum(duration_ns, _LONGEST_NS + 1),
        sequence=_ids(arg.sequence for arg in args),
        forward_thread=_ids(arg.forward_thread for arg in args),
        correlation=_ids(arg.correlation for arg in args),
        shape=shape[1:][raw_shape] - 1,
    )
    return events, names, shapes[1:]


def _ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def _ids(values: Iterable[int | None]) -> Ints:
    return _ints(value if value is not None and 0 <= value < 2**62 else NONE for value in values)


def _intern(values: Iterable[_Key]) -> tuple[Ints, list[_Key]]:
    table: dict[_Key, int] = {}
    return _ints(table.setdefault(value, len(table)) for value in values), list(table)


def _times_ns(times_us: list[Any]) -> Ints:
    """Exact nanoseconds; -1 for a time that is missing, negative or absurd."""
    approximate = np.array(times_us, np.float64)
    possible = (approximate >= 0) & (approximate < _LATEST_US)
    if any(isinstance(time, Decimal) for time in times_us[:100]):
        return _ints(int(time * 1000) if ok else NONE for time, ok in zip(times_us, possible, strict=True))
    fraction, whole = np.modf(np.where(possible, approximate, 0))
    return np.where(possible, whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64), NONE)


def _shape_text(raw: bytes) -> str:
    """The tensors among an op's inputs, such as "(32×64), (64)"; empty where shapes were not recorded."""

    def text(dims: Any) -> str:
        if not isinstance(dims, list) or not any(isinstance(item, list) for item in dims):
            return f"({'×'.join(map(str, dims))})" if dims and isinstance(dims, list) else ""
        listed = [text(item) or "scalar" for item in dims]
        return f"[{', '.join(listed)}]" if len(listed) <= 3 else f"[{listed[0]}, … {len(listed)} tensors]"

    inputs = json.loads(raw.decode(errors="replace")) if raw else None
    return (", ".join(filter(None, map(text, inputs))) or "scalars") if isinstance(inputs, list) else ""


def _has_possible_time(events: Events) -> Mask:
    sound = (events.start_ns >= 0) & (events.duration_ns >= 0) & (events.duration_ns <= _LONGEST_NS)
    if sound.any():
        sound &= np.abs(events.start_ns - int(np.median(events.start_ns[sound]))) <= _LONGEST_NS
    # A device record whose time the driver lost is written with zero.
    host = sound & ~events.on_device
    if host.any() and events.start_ns[host].min() > 0:
        sound &= events.start_ns > 0
    return sound


def _lane(pid: str, tid: str, on_device: bool) -> Lane:
    return Lane(f"GPU {pid} stream {tid.removeprefix('stream ')}", pid) if on_device else Lane(f"Thread {tid}")


def _sort(recording: Recording) -> None:
    events = recording.events
    is_wrapper = recording.named(lambda name: name.startswith(NODE_WRAPPER_PREFIX))
    recording.events = events.select(
        np.lexsort((~is_wrapper, events.kind, -events.end_ns, events.start_ns, events.lane))
    )


def _flows(everything: list[Event[Any]], lanes: dict[tuple[str, str, bool], int], zero_ns: int) -> Flows:
    def lane(event: Event[Any]) -> int:
        return lanes.get((str(event.pid), str(event.tid), False), NONE)

    arrows = [event for event in everything if event.cat == "fwdbwd"]
    tails = {event.id: event for event in arrows if event.ph == "s"}
    heads = [event for event in arrows if event.ph == "f" and event.id in tails]
    return Flows(
        _ints(lane(tails[head.id]) for head in heads),
        _ints(map(lane, heads)),
        _times_ns([head.ts for head in heads]) - zero_ns,
    )


def _allocations(everything: list[Event[Any]], zero_ns: int) -> Allocations | None:
    found = [(event.ts, event.args) for event in everything if event.name == "[memory]" and event.args]
    if not found:
        return None
    return Allocations(
        _times_ns([time for time, _ in found]) - zero_ns,
        _ints(max(min(args.size_bytes or 0, 2**50), -(2**50)) for _, args in found),
        np.array([bool(args.device_type) for _, args in found]),
    )


def _origin(document: Document[Any], lanes: list[Lane]) -> Origin:
    devices = [device for device in document.device_properties or [] if device.name]
    used = [device for device in devices if str(device.id) in {lane.device for lane in lanes}] or devices
    return Origin(
        hardware=used[0].name if used and any(lane.device for lane in lanes) else None,
        environment={"host": document.host_name} if document.host_name else {},
    )


def _take_steps(recording: Recording) -> None:
    """Move the profiler's step ranges out of the events."""
    events = recording.events
    is_step = (events.kind == Kind.RANGE) & recording.named(lambda name: name.startswith(_STEP_PREFIX))
    if not is_step.any():
        return
    lane = int(np.bincount(events.lane[is_step]).argmax())
    steps = events.select(is_step & (events.lane == lane))
    end_ns = np.minimum(steps.end_ns, np.append(steps.start_ns[1:], steps.end_ns[-1]))
    lasting = end_ns > steps.start_ns
    recording.steps = Steps(steps.start_ns[lasting], end_ns[lasting], lane)
    recording.events = events.select(~is_step)
    if not len(recording.events):
        raise InputError("The trace has steps, but nothing was recorded in them.")
