"""Turns the run file of a PyTorch capture into a Recording."""

import contextlib
import re

import numpy as np
from msgspec.structs import astuple

from backspan.errors import InputError
from backspan.files.source import Progress, Source, no_progress, part_of
from backspan.importers.kineto.trace import MAX_TRACES, read_process, read_trace
from backspan.importers.stepless import stepless_recording
from backspan.importers.torch_capture.census import read_census
from backspan.importers.torch_capture.light import PASS_NAMES, light_recording
from backspan.importers.torch_capture.own_work import remove_own_work, remove_tracing
from backspan.model.captured import Loading, Marks, Passes, Saved, Unused, WorkerMarks
from backspan.model.columns import NONE, Ints, pick
from backspan.model.locations import ModuleName, Site
from backspan.model.recording import Kind, Recording, Steps
from backspan.model.text import shortened
from backspan.runfile import layout
from backspan.runfile.light_reader import read_light
from backspan.runfile.reader import Members, describe, member_source
from backspan.runfile.torch_reader import StoredLabels, StoredTrace, read_torch_run

_ASSUMED_EVENTS = 10
_THREAD_MARK = re.compile(rf"{layout.THREAD_MARK_PREFIX}(\d{{1,9}}):(\d{{1,9}})")


def read(members: Members, progress: Progress = no_progress) -> Recording:
    run = read_torch_run(members, MAX_TRACES)
    rank, labels = run.rank, run.labels
    recordings = [
        _read_window(
            member_source(members, window.trace),
            window,
            labels,
            window is rank.detail,
            part_of(progress, index / 2, 1 / 2),
        )
        for index, window in enumerate((rank.profiled, rank.detail))
        if window
    ]
    if layout.LIGHT in members and not rank.detail:
        recordings.append(_read_light(members, labels))
    for one in recordings:
        one.step_sequences = np.array(rank.sequences, np.int64)
    if run.script_traces:
        recordings[: bool(rank.profiled)] = [read_process(run.script_traces)]
    if not recordings and run.observed.memory.exhaustion:
        recordings.append(stepless_recording())
    if not recordings:
        raise InputError("The run file is damaged: it lists no trace.")
    for one in recordings:
        one.loading = Loading(*astuple(rank.loading)) if rank.loading else None
        one.observed = run.observed
    recording = recordings[0]
    recording.detail = recordings[1] if len(recordings) > 1 else None
    recording.unprofiled_us, recording.load = rank.unprofiled_us, rank.load
    recording.passes = Passes(*astuple(rank.passes)) if rank.passes else None
    world_size = recording.origin.world_size
    describe(recording, run.manifest, members)
    recording.origin.world_size = world_size
    if run.observed.memory.exhaustion:
        recording.origin.flaw = "out_of_memory"
    return recording


def _read_light(members: Members, labels: StoredLabels) -> Recording:
    light = read_light(members, len(labels.marks))
    recording, time_ns = light_recording(light, _tracing(light.mark_ns, labels)[1])
    _add_labels(recording, time_ns, labels)
    return recording


def _add_labels(recording: Recording, time_ns: Ints, labels: StoredLabels) -> None:
    recording.marks, site, module = _marks(time_ns, labels)
    recording.worker_marks = _worker_marks(recording, labels, site, module)
    recording.unused = Unused(*astuple(labels.unused)) if labels.unused else None
    if labels.saved is not None:
        sequence, size_bytes, on_device = np.array(labels.saved, np.int64).reshape(-1, 3).T
        recording.saved = Saved(sequence, size_bytes, on_device != 0)


def _worker_marks(recording: Recording, labels: StoredLabels, site: Ints, module: Ints) -> WorkerMarks | None:
    """`site` and `module` are those of each label."""
    label = np.full(len(recording.names), NONE)
    for index, name in enumerate(recording.names if labels.thread_marks else ()):
        if found := _THREAD_MARK.fullmatch(name):
            with contextlib.suppress(IndexError):
                label[index] = labels.thread_marks[int(found[1])][int(found[2])]
    label = np.where(label < len(site), label, NONE)
    marks = recording.events.select(recording.named(_is_thread_mark))
    if not len(marks):
        return None
    return WorkerMarks(marks.lane, marks.start_ns, pick(site, label[marks.name]), pick(module, label[marks.name]))


def _is_thread_mark(name: str) -> bool:
    return name.startswith(layout.THREAD_MARK_PREFIX)


def _read_window(
    source: Source, window: StoredTrace, labels: StoredLabels, traced: bool, progress: Progress
) -> Recording:
    """Read one profiler window's trace, and turn its marks into steps and, if it was `traced`, into labels."""
    recording = read_trace(source, progress)
    recording.frames = None
    events = recording.events
    numbers = [
        name.removeprefix(layout.MARK_PREFIX) if name.startswith(layout.MARK_PREFIX) else "" for name in recording.names
    ]
    mark_of_name = np.array([int(text) if text.isdecimal() and len(text) < 12 else NONE for text in numbers])
    if traced and labels.census and len(marks_ns := np.sort(events.start_ns[mark_of_name[events.name] >= 0])):
        recording.census = read_census(labels.census, marks_ns, len(labels.modules))
    own_work = remove_own_work(recording)
    number = mark_of_name[events.name]
    marks = events.select(number >= 0)
    needed = max(len(labels.marks) if traced else 0, max(map(max, window.steps)) + 1)
    if len(marks) < needed or not np.array_equal(np.sort(number[number >= 0]), np.arange(len(marks))):
        raise InputError(f"The run file is damaged: {window.trace} lacks some of its marks.")
    time_ns = marks.start_ns[np.argsort(number[number >= 0])]
    first, last = np.array(window.steps).T
    if np.any(np.diff(time_ns) < 0) or np.any(last <= first) or np.any(first[1:] < last[:-1]):
        raise InputError(f"The run file is damaged: the steps of {window.trace} are out of order.")
    recording.steps = Steps(time_ns[first], time_ns[last], int(marks.lane[0]))
    if traced:
        _add_labels(recording, time_ns[: len(labels.marks)], labels)
    events.kind[recording.named(PASS_NAMES.__contains__)] = Kind.BACKWARD_PASS
    events.keep((number < 0) & ~recording.named(_is_thread_mark))
    if not len(recording.events):
        raise InputError("No PyTorch operation ran in the recorded steps.")
    if recording.marks:
        remove_tracing(recording, recording.marks, own_work)
    is_used = np.bincount(events.name, minlength=len(recording.names)) > 0
    kept, events.name = np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[events.name]
    real_names = {key: shortened(name) for key, name in labels.ranges.items()} | PASS_NAMES
    recording.names = [real_names.get(recording.names[index], recording.names[index]) for index in kept]
    return recording


def _marks(time_ns: Ints, labels: StoredLabels) -> tuple[Marks, Ints, Ints]:
    """Return the marks, and the site and the module of each label."""
    # A line gets one site, even if a lambda on it counts as another function.
    sites: dict[tuple[str, int], Site] = {}
    for label in labels.labels:
        if label.file is not None and (
            not label.function.startswith("<lambda") or (label.file, label.line) not in sites
        ):
            sites[label.file, label.line] = Site(shortened(label.file), label.line, shortened(label.function))
    callers = [label.caller for label in labels.labels]
    for at in filter(None, callers):
        sites.setdefault((at.file, at.line), Site(shortened(at.file), at.line, shortened(at.function)))
    index = {key: position for position, key in enumerate(sites)}
    site = np.array([index.get((label.file or "", label.line), NONE) for label in labels.labels], np.int64)
    module = np.array([NONE if label.module is None else label.module for label in labels.labels], np.int64)
    marks = np.array(labels.marks, np.int64)
    if marks.max(initial=NONE) >= len(site) or module.max(initial=NONE) >= len(labels.modules):
        raise InputError("The run file is damaged: its marks point to labels that it does not have.")
    modules = [ModuleName(*map(shortened, (one.root, one.path, one.type))) for one in labels.modules]
    caller = np.array([index[at.file, at.line] if at else NONE for at in callers], np.int64)
    places = pick(site, marks), pick(module, marks), list(sites.values()), modules
    return Marks(time_ns, *places, *_tracing(time_ns, labels), caller=pick(caller, marks)), site, module


def _tracing(time_ns: Ints, labels: StoredLabels) -> tuple[Ints, Ints]:
    """Earlier releases did not time the tracer, so there the first microseconds of each line count as slowed."""
    if len(labels.tracing_ns) == len(labels.trace_events) == len(time_ns):
        return np.array(labels.tracing_ns, np.int64), np.array(labels.trace_events, np.int64)
    return np.zeros(len(time_ns), np.int64), np.full(len(time_ns), _ASSUMED_EVENTS)
