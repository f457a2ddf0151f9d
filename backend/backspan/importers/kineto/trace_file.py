"""Reads one trace file into columns. A process may have written several, one for each profiler window."""

import gc
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backspan.errors import InputError
from backspan.files.source import Content
from backspan.importers.kineto import times
from backspan.importers.kineto.begin_end import match_pairs
from backspan.importers.kineto.categories import FRAME
from backspan.importers.kineto.events import EventArgs, TraceEvent, small_number
from backspan.importers.kineto.interning import MAX_LANES, EventClasses, Form, Interner, Kept, id_text
from backspan.importers.kineto.json_reader import EventReader, Header
from backspan.model.blocks import FailedRequest
from backspan.model.columns import NONE, Ints, Mask, all_unknown, pick, unset
from backspan.model.memory import HOST_DEVICE
from backspan.model.origin import Flaw
from backspan.model.recording import Allocations, DeviceWaits, Events, Flows, Frames

_NO_ARGS = EventArgs()
# These flow events make up a third of a GPU trace, and only repeat what the correlation ids say.
_LAUNCH_ARROWS = frozenset(("ac2g", "async_cpu_to_gpu", "async", "HostToDevice", "async_task_queue"))
_PROCESS_NAME_BYTES = 200
# The number of events in each batch that are checked for the tag of a rank.
_SAMPLED = 4
_LARGEST_BYTES = 2**50
_FROM_ARGS = ("sequence", "forward_thread", "correlation")
_INDEXES = dict.fromkeys(("name", "lane"), np.int32)
_TIMES = dict.fromkeys(("start_ns", "end_ns"), np.int64)
_SPAN = {
    "kind": np.int8,
    **_INDEXES,
    **_TIMES,
    **dict.fromkeys(_FROM_ARGS, np.int64),
    "shape": np.int32,
    "args": np.int32,
}
_ARROW_END = {"id": np.int64, "where": np.int32, "time_ns": np.int64, "is_head": np.bool_}
_WAIT_ARGS = ("correlation", "awaited_stream", "record_correlation")
_ALLOCATION_ARGS = ("size_bytes", "device", "address", "allocated_bytes", "reserved_bytes")


@dataclass
class TraceFile:
    """The contents of one trace file, unsorted. Times are in nanoseconds on the file's own clock."""

    events: Events
    frames: Frames
    flows: Flows
    allocations: Allocations
    waits: DeviceWaits
    header: Header
    warnings: list[str]
    # The time at which the profiler stopped, if the trace records it.
    stop_ns: int = NONE
    flaw: Flaw | None = None
    failed_requests: list[FailedRequest] = field(default_factory=list)
    # What the host's clock read at the file's time 0.
    base_ns: int = 0
    # Describes events that look like a device's work but could not be read.
    unread_work: str | None = None
    # These show whether several ranks were merged: the name of each process id, the values of the argument `rank` in a
    # sample of the ops and kernels, and how often a trace ends.
    process_names: dict[str, str] = field(default_factory=dict)
    rank_tags: set[int | None] = field(default_factory=set)
    trace_ends: int = 0


class _ColumnBuilder:
    """Columns that grow in place. Joining a list of pieces would take twice the memory."""

    def __init__(self, **dtypes: Any) -> None:
        self._dtypes = dtypes
        self._bytes = {name: bytearray() for name in dtypes}

    def append(self, columns: dict[str, NDArray[Any]], rows: Mask | slice = slice(None)) -> None:
        for name, dtype in self._dtypes.items():
            self._bytes[name] += columns[name][rows].astype(dtype, copy=False).tobytes()

    def finish(self) -> dict[str, Any]:
        return {name: np.frombuffer(self._bytes.pop(name), dtype) for name, dtype in self._dtypes.items()}


def read_trace_file(content: Content, interner: Interner) -> TraceFile:
    """Read a file as it is. Pass the result to `checked` once it is known to be of one process."""
    reader, collector = EventReader(content), Collector(interner)
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        for batch in reader.batches():
            collector.add(batch)
    finally:
        if was_collecting:
            gc.enable()
    return collector.finish(reader.header, reader.warnings, reader.has_lost_events)


def checked(file: TraceFile) -> TraceFile:
    """Drop the events that cannot be real. Raises InputError if there are no others."""
    _drop_impossible(file)
    if not len(file.events):
        raise InputError(
            " ".join(["The trace has no operator, launch or kernel events.", *file.warnings])
            + ("" if file.warnings else " Was it recorded by torch.profiler?")
        )
    return file


class Collector:
    """Sorts batches of decoded events into columns of spans, Python calls, flows and allocations."""

    def __init__(self, interner: Interner) -> None:
        self._interner = interner
        self._stop_ns = NONE
        self._flaw: Flaw | None = None
        self._failed: list[FailedRequest] = []
        self._spans = _ColumnBuilder(**_SPAN)
        self._frames = _ColumnBuilder(**_INDEXES, **_TIMES)
        self._edges = _ColumnBuilder(**_SPAN, place=np.int32, begins=np.bool_)
        self._flows = _ColumnBuilder(**_ARROW_END)
        self._launch_arrows = _ColumnBuilder(**_ARROW_END)
        self._foreign = _ColumnBuilder(name=np.int32, place=np.int32, **_TIMES)
        self._process_names: dict[str, str] = {}
        self._rank_tags: set[int | None] = set()
        self._trace_ends = 0
        self._waits = _ColumnBuilder(kind=np.int8, place=np.int32, **dict.fromkeys(_WAIT_ARGS, np.int64))
        self._allocations = _ColumnBuilder(
            time_ns=np.int64, on_device=np.bool_, lane=np.int32, **dict.fromkeys(_ALLOCATION_ARGS, np.int64)
        )

    def add(self, batch: list[TraceEvent[Any]]) -> None:
        batch = [event for event in batch if event.cat not in _LAUNCH_ARROWS]
        classes = self._interner.classify(batch)
        counts = np.bincount(classes.form, minlength=len(Form)).tolist()
        for forms, add in (
            ((Form.SPAN, Form.SPAN), self._add_spans),
            ((Form.BEGIN, Form.END), self._add_edges),
            ((Form.FLOW_TAIL, Form.FLOW_HEAD), self._add_flows),
            ((Form.ALLOCATION, Form.ALLOCATION), self._add_allocations),
            ((Form.WAIT, Form.WAIT), self._add_waits),
            ((Form.FOREIGN, Form.FOREIGN), self._add_foreign),
            ((Form.LAUNCH_TAIL, Form.LAUNCH_HEAD), self._add_launch_arrows),
            ((Form.PROCESS_NAME, Form.TRACE_END), self._note_markers),
            ((Form.OUT_OF_MEMORY, Form.OUT_OF_MEMORY), self._note_failure),
            ((Form.WHOLE_TRACE, Form.WHOLE_TRACE), self._note_stop),
        ):
            if counts[forms[0]] or counts[forms[1]]:
                rows = np.flatnonzero((classes.form == forms[0]) | (classes.form == forms[1]))
                add(
                    batch if len(rows) == len(batch) else [batch[row] for row in rows.tolist()],
                    EventClasses(*(column[rows] for column in classes)),
                )

    def _columns(self, events: list[TraceEvent[Any]], classes: EventClasses) -> dict[str, Any]:
        args = [event.args or _NO_ARGS for event in events]
        start_ns, duration_ns = (
            times.to_ns([event.ts for event in events]),
            times.to_ns([event.dur for event in events]),
        )
        shape = self._interner.shape_column(args)
        return {
            **classes._asdict(),
            **{name: np.maximum(_ints(args, name), NONE) for name in _FROM_ARGS},
            "start_ns": start_ns,
            "end_ns": start_ns + duration_ns,
            "shape": shape,
            "args": self._args_column(args, classes.kept, shape),
        }

    def _args_column(self, args: list[EventArgs], kept: Ints, shape: Ints) -> Ints:
        column = unset(len(args))
        is_whole = (kept == Kept.ALL) | np.fromiter([one.stack for one in args], np.bool_, len(args))
        rows = np.flatnonzero(is_whole)
        column[rows] = [self._interner.args_index(args[row]) for row in rows.tolist()]
        for part in (Kept.TENSORS, Kept.TENSORS_AND_VALUES):
            rows = np.flatnonzero((kept == part) & (shape != NONE) & ~is_whole)
            column[rows] = self._interner.inputs_column([args[row] for row in rows.tolist()], part != Kept.TENSORS)
        return column

    def _add_spans(self, events: list[TraceEvent[Any]], classes: EventClasses) -> None:
        self._keep(self._columns(events, classes))
        sample = [*events[:: len(events) // _SAMPLED + 1], events[-1]]
        self._rank_tags.update(small_number((event.args or _NO_ARGS).rank) for event in sample)

    def _keep(self, columns: dict[str, Any]) -> None:
        self._spans.append(columns, (columns["kind"] != FRAME) & (columns["kind"] != NONE))
        self._frames.append(columns, columns["kind"] == FRAME)

    def _add_edges(self, events: list[TraceEvent[Any]], classes: EventClasses) -> None:
        self._edges.append({**self._columns(events, classes), "begins": classes.form == Form.BEGIN})

    def _add_flows(self, events: list[TraceEvent[Any]], classes: EventClasses) -> None:
        self._flows.append(_arrow_ends(events, classes.lane, classes.form == Form.FLOW_HEAD))

    def _add_launch_arrows(self, events: list[TraceEvent[Any]], classes: EventClasses) -> None:
        self._launch_arrows.append(_arrow_ends(events, classes.place, classes.form == Form.LAUNCH_HEAD))

    def _add_foreign(self, events: list[TraceEvent[Any]], classes: EventClasses) -> None:
        start_ns, duration_ns = (times.to_ns(list(map(attrgetter(key), events))) for key in ("ts", "dur"))
        self._foreign.append({**classes._asdict(), "start_ns": start_ns, "end_ns": start_ns + duration_ns})

    def _note_markers(self, events: list[TraceEvent[Any]], classes: EventClasses) -> None:
        self._trace_ends += int(np.count_nonzero(classes.form == Form.TRACE_END))
        for event in events:
            if event.args and event.args.process_name and len(self._process_names) < MAX_LANES:
                name = bytes(event.args.process_name)[:_PROCESS_NAME_BYTES].decode(errors="replace").strip('"')
                self._process_names[id_text(event.pid)] = name

    def _add_allocations(self, events: list[TraceEvent[Any]], classes: EventClasses) -> None:
        args = [event.args or _NO_ARGS for event in events]
        columns: dict[str, Any] = {name: _ints(args, name) for name in _ALLOCATION_ARGS if name != "size_bytes"}
        columns["size_bytes"] = _ints(args, "size_bytes", 0)
        columns["time_ns"] = times.to_ns([event.ts for event in events])
        self._allocations.append({**columns, "lane": classes.lane, "on_device": _ints(args, "device_type") > 0})

    def _add_waits(self, events: list[TraceEvent[Any]], classes: EventClasses) -> None:
        args = [event.args or _NO_ARGS for event in events]
        self._waits.append({**classes._asdict(), **{name: np.maximum(_ints(args, name), NONE) for name in _WAIT_ARGS}})

    def _note_failure(self, events: list[TraceEvent[Any]], classes: EventClasses) -> None:
        """Keep the last failed request. Earlier ones were survived."""
        args = [events[-1].args or _NO_ARGS]
        on_device, device, requested, reserved = (
            int(_ints(args, name)[0]) for name in ("device_type", "device", "size_bytes", "reserved_bytes")
        )
        asked, held = (size if size > 0 else None for size in (requested, reserved))
        time_ns = int(times.to_ns([events[-1].ts])[0])
        self._failed = [
            FailedRequest(min(max(device, 0), 1023) if on_device > 0 else HOST_DEVICE, time_ns, asked, held)
        ]
        self._flaw = "out_of_memory"

    def _note_stop(self, events: list[TraceEvent[Any]], classes: EventClasses) -> None:
        self._stop_ns = max(self._stop_ns, int(self._columns(events, classes)["end_ns"].max()))

    def finish(self, header: Header, warnings: list[str], has_lost_events: bool) -> TraceFile:
        warnings = warnings + self._pair_edges()
        spans = self._spans.finish()
        for name in (*_FROM_ARGS, "shape", "args"):
            spans[name] = _narrowed(spans[name])
        allocations = self._allocations.finish()
        for name in ("allocated_bytes", "reserved_bytes"):
            allocations[name][(allocations[name] < 0) | (allocations[name] > _LARGEST_BYTES)] = NONE
        file = TraceFile(
            Events(**spans),
            Frames(**self._frames.finish()),
            self._pair_flows(),
            Allocations(**allocations),
            self._finish_waits(),
            header,
            warnings,
            self._stop_ns,
            self._flaw or ("damaged" if has_lost_events else None),
            self._failed,
            header.base_time_ns,
            process_names=self._process_names,
            rank_tags=self._rank_tags,
            trace_ends=self._trace_ends,
        )
        self._add_foreign_work(file)
        return file

    def _finish_waits(self) -> DeviceWaits:
        """A wait may come before its stream's first work in the file, so lanes are looked up only at the end."""
        waits, lanes = self._waits.finish(), self._interner.stream_lanes
        own, awaited = lanes(waits["place"]), lanes(waits["place"], waits["awaited_stream"])
        return DeviceWaits(waits["kind"], waits["correlation"], own, awaited, waits["record_correlation"])

    def _pair_edges(self) -> list[str]:
        """Turn each pair of a begin and an end event into a span, and return a warning about unpaired ones."""
        edges = self._edges.finish()
        if not len(edges["begins"]):
            return []
        end_row = match_pairs(edges["place"], edges["name"], edges["start_ns"], edges["begins"])
        paired = end_row != NONE
        columns = {name: column[paired] for name, column in edges.items()}
        columns["end_ns"] = edges["start_ns"][end_row[paired]]
        for name in (*_FROM_ARGS, "shape", "args"):
            columns[name] = np.where(columns[name] == NONE, edges[name][end_row[paired]], columns[name])
        self._keep(columns)
        lone = len(paired) - 2 * np.count_nonzero(paired)
        unnamed = (edges["name"] == NONE).any()
        doubt = " Since ends have no names, others on their threads may be paired wrongly." if unnamed else ""
        return [f"{lone:,} begin or end events had no partner and were dropped.{doubt}"] if lone else []

    def _pair_flows(self) -> Flows:
        tail_lane, _, head_lane, head_ns = _paired(self._flows.finish())
        return Flows(tail_lane, head_lane, head_ns)

    def _add_foreign_work(self, file: TraceFile) -> None:
        """Add the spans of unknown categories to the events if they are Ascend's, or else note what was left out."""
        columns = self._foreign.finish()
        if not len(columns["name"]):
            return
        from backspan.importers.kineto import ascend
        from backspan.importers.kineto.foreign import ForeignSpans, unread_device_work

        spans, interner = ForeignSpans(**columns), self._interner
        if any(ascend.HARDWARE in name for name in file.process_names.values()):
            interner.accelerator = "NPU"
            arrows = _paired(self._launch_arrows.finish())
            file.events = ascend.with_tasks(file.events, spans, arrows, file.process_names, interner)
        else:
            known = list(interner.foreign_names), list(interner.places), list(interner.lane_keys)
            file.unread_work = unread_device_work(spans, *known, file.process_names)


def _paired(flows: dict[str, Any]) -> tuple[Ints, Ints, Ints, Ints]:
    """Return where and when each arrow starts, and where and when it ends."""
    heads, tails = np.flatnonzero(flows["is_head"]), np.flatnonzero(~flows["is_head"])
    tails = tails[np.argsort(flows["id"][tails], kind="stable")]
    tail = pick(tails, np.searchsorted(flows["id"][tails], flows["id"][heads], "right") - 1)
    whole = (tail != NONE) & (flows["id"][tail] == flows["id"][heads])
    tails, heads = tail[whole], heads[whole]
    return flows["where"][tails], flows["time_ns"][tails], flows["where"][heads], flows["time_ns"][heads]


def _arrow_ends(events: list[TraceEvent[Any]], where: Ints, is_head: Mask) -> dict[str, Any]:
    ids = np.array([hash(event.id) for event in events], np.int64)
    return {"id": ids, "where": where, "time_ns": times.to_ns([event.ts for event in events]), "is_head": is_head}


def _ints(args: list[EventArgs], name: str, missing: int = NONE) -> Ints:
    values: Iterable[Any] = map(attrgetter(name), args)
    try:
        return np.fromiter(values, np.int64, len(args))
    except (TypeError, OverflowError):
        values = (getattr(one, name) for one in args)
        return np.array([missing if value is None or abs(value) >= 2**63 else value for value in values], np.int64)


def _narrowed(column: Ints) -> Ints:
    """Return the column in the smallest form that holds its values."""
    largest = column.max(initial=NONE)
    if largest == NONE:
        return all_unknown(len(column))
    return column.astype(np.int32, copy=False) if largest < 2**31 else column


def _drop_impossible(file: TraceFile) -> None:
    """Correct the device's clock if it is far off, and drop events with impossible times or sizes."""
    events, frames, allocations = file.events, file.frames, file.allocations
    if offset_ns := times.device_offset_ns(events):
        for column in (events.start_ns, events.end_ns):
            column[events.on_device & (column > 0)] -= offset_ns
        file.warnings.append(
            f"The device's clock was {offset_ns / 1e9:+,.1f} s off the host's, so its work was moved to its launches. "
            "Durations are right; idle time is approximate."
        )
    possible = times.possible(events, file.stop_ns)
    dropped = np.count_nonzero(~possible)
    if dropped:
        events.keep(possible)
    if len(events):
        first_ns, last_ns = int(events.start_ns.min()), int(events.end_ns.max())
        margin_ns = min(1000 * (last_ns - first_ns) + 600 * 10**9, 2**61)
        for columns, start_ns, end_ns in (
            (frames, frames.start_ns, frames.end_ns),
            (allocations, allocations.time_ns, allocations.time_ns),
        ):
            possible = (start_ns >= max(first_ns - margin_ns, min(first_ns, 1))) & (end_ns >= start_ns)
            possible &= end_ns <= last_ns + margin_ns
            dropped += np.count_nonzero(~possible)
            columns.keep(possible)
    if dropped:
        plural = "s had impossible times and were" if dropped > 1 else " had an impossible time and was"
        file.warnings.append(f"{dropped:,} event{plural} dropped.")
    sized = (allocations.size_bytes > -_LARGEST_BYTES) & (allocations.size_bytes < _LARGEST_BYTES)
    if not sized.all():
        file.warnings.append(f"{np.count_nonzero(~sized):,} allocations had impossible sizes and were dropped.")
        allocations.keep(sized)
