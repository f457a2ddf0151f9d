"""Imports the traces of `torch.profiler`, in every variant of the format since 2021."""

import re
from typing import NamedTuple

import numpy as np

from backspan.errors import InputError, LimitError
from backspan.files.source import Content, Progress, Source, no_progress, part_of
from backspan.importers.identity import Identity, MergedRanks, MergedRanksError, SeveralRunsError
from backspan.importers.kineto import json_reader
from backspan.importers.kineto.categories import STEP_PREFIX
from backspan.importers.kineto.interning import Interner
from backspan.importers.kineto.json_reader import EVENTS_KEY, Header, read_header
from backspan.importers.kineto.op_kinds import TORCH_KINDS
from backspan.importers.kineto.trace_file import TraceFile, checked, read_trace_file
from backspan.model.columns import NONE, Ints, row_numbers
from backspan.model.op_kinds import FrameworkKind, KindIndex
from backspan.model.origin import Flaw, Origin
from backspan.model.recording import (
    Allocations,
    DeviceProperties,
    DeviceWaits,
    Events,
    Flows,
    Frames,
    Kind,
    Lane,
    Recording,
    Steps,
)

MAX_DEPTH = 2000
# The limit on spans that run at once, over all threads and streams. It exists because each block of a timeline starts
# with a copy of the spans that are still open.
MAX_OPEN = 20_000
# The limit on the traces of one process. It exists because each is checked against all the others.
MAX_TRACES = 10_000
# tensorboard_trace_handler writes WORKER.TIME.pt.trace.json, where WORKER is by default the host and process id.
_TENSORBOARD_NAME = re.compile(r"(.*)\.\d+\.pt\.trace\.json")


class _Extent(NamedTuple):
    """What relates one trace to the others: its host and process id, its times and its last sequence number."""

    process: tuple[str | None, str]
    start_ns: int
    end_ns: int
    sequence: float


def detect(source: Source) -> bool:
    head = next(Content(source).text(), b"")
    # Julia's log lines begin with a bracket too.
    is_json = head.lstrip().startswith((b"{", b"[")) and not head.lstrip().startswith(b"[ Info")
    return is_json or bool(EVENTS_KEY.search(head))


def identify(source: Source, thorough: bool) -> Identity:
    distributed = read_header(Content(source), to_the_end=thorough).distributed
    worker = _TENSORBOARD_NAME.match(source.name)
    return Identity(distributed.rank, distributed.world_size, worker[1] if worker else None)


def read(source: Source, progress: Progress = no_progress) -> Recording:
    return read_process([source], progress)


def read_trace(source: Source, progress: Progress = no_progress) -> Recording:
    """Read one trace, and leave its step ranges among the events."""
    interner = Interner()
    return _assemble([checked(read_trace_file(Content(source, progress), interner))], interner)


def read_process(sources: list[Source], progress: Progress = no_progress) -> Recording:
    """Read the traces of one process into one recording. A profiler schedule with `repeat` writes several."""
    if len(sources) > MAX_TRACES:
        raise LimitError(f"The process is over the limit of {MAX_TRACES:,} traces.")
    interner, event_count = Interner(), 0
    files: dict[str, TraceFile] = {}
    extents: dict[str, _Extent] = {}
    problems: list[InputError] = []
    for index, source in enumerate(sources):
        try:
            file = _read_file(source, part_of(progress, index / len(sources), 1 / len(sources)), interner)
        except InputError as error:
            if len(sources) == 1 or interner.is_full:
                raise
            problems.append(InputError(f"{source.name} was left out. {error}"))
            continue
        event_count += len(file.events) + len(file.frames) + len(file.flows) + len(file.allocations) + len(file.waits)
        if event_count > json_reader.MAX_EVENTS:
            raise json_reader.too_many_events()
        duplicate = None
        if len(sources) > 1:
            _shift(file, file.base_ns)
            file.base_ns = 0
            file.warnings = [f"{source.name}: {warning}" for warning in file.warnings]
            extent = _extent(file, interner)
            duplicate = _duplicate_of(source.name, extent, extents)
            extents[source.name] = extent
        if index:
            _offset_correlations(file, index << 40)
        files[source.name] = file
        if duplicate is not None:
            smaller, larger = sorted((source.name, duplicate), key=lambda name: len(files[name].events))
            del files[smaller], extents[smaller]
            problems.append(InputError(f"{smaller} was left out, since it covers the same time as {larger}."))
    if not files:
        raise problems[0]
    spans_ns = sorted(_span_ns(file) for file in files.values())
    recording = recording_of([files.pop(name) for name in list(files)], interner)
    recording.warnings += map(str, problems)
    if len(spans_ns) > 1 and not len(recording.steps):
        start_ns, end_ns = np.array(spans_ns).T - spans_ns[0][0]
        recording.steps = Steps(start_ns, end_ns + 1, int(np.bincount(recording.events.lane).argmax()))
        recording.warnings.append("The traces mark no steps, so each file counts as one.")
    return recording


def recording_of(files: list[TraceFile], interner: Interner) -> Recording:
    """Join the files of one process, and take the steps out of their events. The list is emptied."""
    recording = _assemble(files, interner)
    _take_steps(recording)
    return recording


def _read_file(source: Source, progress: Progress, interner: Interner) -> TraceFile:
    """Raises MergedRanksError if the file is not of one process."""
    try:
        file = read_trace_file(Content(source, progress), interner)
        if not _may_be_merged(file, interner):
            return checked(file)
    except InputError as error:
        from backspan.importers.unreadable import refusal_of

        raise refusal_of(source) or error from None
    from backspan.importers.kineto.merge_layout import Layout, find_layout

    is_tagged = len(file.rank_tags) > 1 and None not in file.rank_tags
    layout = Layout(True) if is_tagged else find_layout(file.events, interner, file.process_names, file.trace_ends)
    if layout is None:
        return checked(file)

    def split(progress: Progress) -> MergedRanks:
        from backspan.importers.kineto import merged

        return merged.split(source, layout, progress)

    raise MergedRanksError(split)


def _may_be_merged(file: TraceFile, interner: Interner) -> bool:
    """A quick test, which spares the usual trace the search for ranks."""
    events, lanes = file.events, interner.lane_keys
    if not len(events):
        return False
    processes = {pid for pid, _, on_device in lanes if not on_device} or {pid for pid, _, _ in lanes}
    if len(processes) > 1 or len(file.rank_tags) > 1 or any("rank" in tid.lower() for _, tid, _ in lanes):
        return True
    steps = [number for name, number in interner.names.items() if name.startswith(STEP_PREFIX)]
    return bool((np.bincount(events.name[events.kind == Kind.RANGE], minlength=len(interner.names))[steps] > 1).any())


def _offset_correlations(file: TraceFile, offset: int) -> None:
    """Correlation ids may restart in each trace, so each trace gets a range of its own."""
    events, waits = file.events, file.waits
    events.correlation, waits.correlation, waits.record_correlation = (
        np.where(ids == NONE, NONE, ids.astype(np.int64) + offset)
        for ids in (events.correlation, waits.correlation, waits.record_correlation)
    )


def _span_ns(file: TraceFile) -> tuple[int, int]:
    return int(file.events.start_ns.min()), int(file.events.end_ns.max())


def _extent(file: TraceFile, interner: Interner) -> _Extent:
    events = file.events
    lanes, numbers = events.lane[~events.on_device], events.sequence[events.forward_thread > 0]
    process_id = list(interner.lane_keys)[int(np.bincount(lanes).argmax())][0] if len(lanes) else ""
    sequence = float(numbers.max()) if len(numbers) else np.nan
    return _Extent((file.header.host, process_id), *_span_ns(file), sequence)


def _duplicate_of(name: str, own: _Extent, earlier: dict[str, _Extent]) -> str | None:
    """Return the earlier file that covers the same time, if any.

    Raises SeveralRunsError if the files come from different processes.
    """
    for other_name, other in earlier.items():
        overlaps = own.start_ns <= other.end_ns and other.start_ns <= own.end_ns
        # Containers reuse process ids, but within one process autograd's sequence numbers only rise.
        before, after = (other, own) if other.start_ns < own.start_ns else (own, other)
        if other.process != own.process or (not overlaps and after.sequence <= before.sequence):
            raise SeveralRunsError(
                f"{other_name} and {name} are of the same rank but of different processes, so these are several "
                "runs. Name the files of one."
            )
        if overlaps:
            return other_name
    return None


def _shift(file: TraceFile, by_ns: int) -> None:
    events, frames = file.events, file.frames
    for column in (events.start_ns, events.end_ns, frames.start_ns, frames.end_ns):
        column += by_ns
    file.flows.node_ns += by_ns
    file.allocations.time_ns += by_ns
    for request in file.failed_requests:
        request.time_ns += by_ns


def _assemble(files: list[TraceFile], interner: Interner) -> Recording:
    files.sort(key=_span_ns)
    for index, file in enumerate(files):
        file.allocations.window = np.full(len(file.allocations), index, np.int32)
    whole = TraceFile(
        Events.join([file.events for file in files]),
        Frames.join([file.frames for file in files]),
        Flows.join([file.flows for file in files]),
        Allocations.join([file.allocations for file in files]),
        DeviceWaits.join([file.waits for file in files]),
        files[0].header,
        [warning for file in files for warning in file.warnings],
        flaw=next((file.flaw for file in files if file.flaw), None),
        base_ns=files[0].base_ns,
        unread_work=next((file.unread_work for file in files if file.unread_work), None),
        failed_requests=[request for file in files for request in file.failed_requests],
    )
    files.clear()
    first_ns = _span_ns(whole)[0]
    _shift(whole, -first_ns)
    events, frames, allocations, lanes = whole.events, whole.frames, whole.allocations, interner.lanes
    recording = Recording(
        events,
        list(interner.names),
        list(interner.shapes),
        lanes,
        flows=whole.flows,
        allocations=allocations if len(allocations) else None,
        origin=_origin(whole.header, lanes, whole.flaw),
        warnings=whole.warnings,
        device=_device(whole.header, lanes),
        args=interner.args,
        frames=frames if len(frames) else None,
        kind_index=KindIndex(TORCH_KINDS),
        failed_requests=whole.failed_requests,
        device_waits=whole.waits if len(whole.waits) else None,
        clock_start_ns=first_ns + whole.base_ns,
        accelerator=interner.accelerator,
        unread_device_work=whole.unread_work,
    )
    is_inner = ~recording.of_kind(FrameworkKind.NODE_WRAPPER)
    events.keep(_nesting_order(events, events.kind * 2 + is_inner))
    _drop_repeated(recording)
    frames.keep(_nesting_order(frames, np.zeros(len(frames), np.int8)))
    allocations.keep(np.argsort(allocations.time_ns, kind="stable"))
    if _is_too_deep(events):
        raise LimitError(f"The trace is over the limit of {MAX_DEPTH:,} events nested in each other on one thread.")
    if _is_too_wide(events):
        raise LimitError(f"The trace is over the limit of {MAX_OPEN:,} events that run at once.")
    if _is_too_deep(frames):
        recording.frames = None
        recording.warnings.append(f"Python calls nest more than {MAX_DEPTH:,} deep, so the stacks were left out.")
    elif _is_too_wide(frames):
        recording.frames = None
        recording.warnings.append(f"More than {MAX_OPEN:,} Python calls run at once, so the stacks were left out.")
    return recording


def _drop_repeated(recording: Recording) -> None:
    """Drop duplicates if part of the file is there twice.

    Two ops can be identical by chance, so only two identical launches prove that.
    """
    events = recording.events
    rows = np.flatnonzero(events.start_ns[1:] == events.start_ns[:-1]) + 1
    for column in (events.end_ns, events.lane, events.name, events.kind, events.correlation, events.sequence):
        rows = rows[column[rows] == column[rows - 1]]
    correlated = rows[events.correlation[rows] != NONE]
    if (events.kind[correlated] == Kind.LAUNCH).any():
        events.keep(np.delete(row_numbers(len(events)), rows))
        recording.warnings.append(f"{len(rows):,} events were in the trace twice, and count once.")
    elif len(correlated):
        recording.warnings.append(f"{len(correlated):,} kernels or copies are listed twice, and count twice.")


def _nesting_order(spans: Events | Frames, tie: Ints) -> Ints:
    """Return the order by lane, then start, then longest first, then `tie`.

    Few spans start at the same time, so only those are sorted by every key.
    """
    order = np.argsort(spans.start_ns, kind="stable")
    lane = spans.lane.astype(np.int16) if spans.lane.max(initial=0) < 2**15 else spans.lane
    order = order[np.argsort(lane[order], kind="stable")]
    together = np.diff(spans.start_ns[order]) == 0
    places = np.flatnonzero(np.append(together, False) | np.append(False, together)) if len(order) else order
    rows = order[places]
    order[places] = rows[np.lexsort((tie[rows], -spans.end_ns[rows], spans.start_ns[rows], spans.lane[rows]))]
    return order


def _is_too_deep(spans: Events | Frames) -> bool:
    """Return whether more than MAX_DEPTH spans are ever open on one lane."""
    bounds = np.flatnonzero(np.diff(spans.lane)) + 1
    return any(
        (np.sort(end_ns, kind="stable")[:-MAX_DEPTH] >= start_ns[MAX_DEPTH:]).any()
        for start_ns, end_ns in zip(np.split(spans.start_ns, bounds), np.split(spans.end_ns, bounds), strict=True)
    )


def _is_too_wide(spans: Events | Frames) -> bool:
    """Return whether more than MAX_OPEN spans are ever open over all lanes.

    A few lanes that each pass the depth limit cannot exceed it, which usually saves the sort.
    """
    if np.minimum(np.bincount(spans.lane), MAX_DEPTH).sum() <= MAX_OPEN:
        return False
    return bool((np.sort(spans.end_ns)[:-MAX_OPEN] > np.sort(spans.start_ns)[MAX_OPEN:]).any())


def _origin(header: Header, lanes: list[Lane], flaw: Flaw | None) -> Origin:
    devices = [device for device in header.devices if device.name]
    used = [device for device in devices if str(device.id) in {lane.device for lane in lanes}] or devices
    return Origin(
        hardware=used[0].name if used and any(lane.device for lane in lanes) else None,
        environment={"host": header.host} if header.host else {},
        rank=header.distributed.rank,
        world_size=header.distributed.world_size,
        flaw=flaw,
    )


def _device(header: Header, lanes: list[Lane]) -> DeviceProperties | None:
    """Return the kind of device that did the work, or None if there were several kinds."""
    ids = {lane.device for lane in lanes}
    used = [one for one in header.devices if str(one.id) in ids] or header.devices
    if len({(one.name, one.units) for one in used}) != 1:
        return None
    first = used[0]
    version = None if first.major is None or first.minor is None else (first.major, first.minor)
    memory_bytes = first.memory_bytes if 0 < (first.memory_bytes or 0) < 2**63 else None
    return DeviceProperties(first.name, version, first.units, memory_bytes, first.warp_size)


def _take_steps(recording: Recording) -> None:
    """Move the profiler's step ranges out of the events."""
    events = recording.events
    is_step = (events.kind == Kind.RANGE) & recording.named(lambda name: name.startswith(STEP_PREFIX))
    if not is_step.any():
        return
    lane = int(np.bincount(events.lane[is_step]).argmax())
    steps = events.select(is_step & (events.lane == lane))
    end_ns = np.minimum(steps.end_ns, np.append(steps.start_ns[1:], steps.end_ns[-1]))
    lasting = end_ns > steps.start_ns
    digits = (recording.names[name].removeprefix(STEP_PREFIX) for name in steps.name[lasting])
    number = np.array([int(text) if text.isdecimal() and len(text) < 16 else NONE for text in digits], np.int64)
    recording.steps = Steps(steps.start_ns[lasting], end_ns[lasting], lane, number)
    events.keep(~is_step)
    if not len(events):
        raise InputError("The trace has steps, but nothing was recorded in them.")
