"""Imports Backspan's own run files. docs/formats.md describes the layout."""

from typing import Annotated, TypeVar

import msgspec
import numpy as np
from msgspec.structs import astuple

from backspan import run_format
from backspan.errors import InputError, LimitError
from backspan.fingerprint import Fingerprint
from backspan.importers.kineto import read_trace
from backspan.importers.source import Content, Progress, Source, no_progress, part_of
from backspan.recording import (
    GRAPH_MAKING_PASS,
    NONE,
    Ints,
    Kind,
    Loading,
    Marks,
    ModuleName,
    Origin,
    Passes,
    Recording,
    Saved,
    Site,
    Steps,
    Unused,
    pick,
)

Members = dict[str, Source]
# These come first in the archive, so they tell a run file that is cut off.
TRACES = {"rank0/profiled.json", "rank0/detail.json"}
_Model = TypeVar("_Model")
_LARGEST_TABLE_BYTES = 1 << 30
_Index = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
_Duration = Annotated[float, msgspec.Meta(ge=1e-3, lt=1e15)]
_PASS_NAMES = {run_format.BACKWARD_PASS: "backward", run_format.GRAPH_MAKING_BACKWARD_PASS: GRAPH_MAKING_PASS}


class _Header(msgspec.Struct):
    format: str = ""
    version: int = 0


class _Take(msgspec.Struct):
    trace: str
    steps: Annotated[list[tuple[_Index, _Index]], msgspec.Meta(min_length=1)]


class _Passes(msgspec.Struct):
    function_us: _Duration | None
    forward_us: _Duration
    backward_us: _Duration


class _Loading(msgspec.Struct):
    workers: _Index
    steps: _Index
    step_us: _Duration
    wait_us: Annotated[float, msgspec.Meta(ge=0, lt=1e15)]


class _Unused(msgspec.Struct):
    tensors: _Index
    elements: _Index
    all_elements: _Index
    nodes: list[tuple[Annotated[int, msgspec.Meta(ge=0)], Annotated[float, msgspec.Meta(ge=0, le=1)]]]


class _Rank(msgspec.Struct):
    profiled: _Take | None
    detail: _Take | None
    labels: str
    unprofiled_us: list[float]
    sequences: list[_Index]
    passes: _Passes | None = None
    loading: _Loading | None = None


class _Git(msgspec.Struct):
    commit: str | None
    dirty: bool


class _Manifest(msgspec.Struct):
    name: str
    command: list[str]
    step_on: str | None
    hardware: str
    environment: dict[str, str]
    git: _Git | None
    ranks: Annotated[list[_Rank], msgspec.Meta(min_length=1, max_length=1)]
    sources: dict[str, str]
    warnings: list[str]
    branch: str | None = None
    seed: int | None = None
    fingerprint: Fingerprint | None = None
    repeats: Annotated[list[str], msgspec.Meta(max_length=1000)] = []
    pairing: str | None = None


class _Label(msgspec.Struct):
    module: _Index | None
    file: str | None = None
    line: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    function: str = ""


class _Labels(msgspec.Struct):
    labels: list[_Label]
    modules: list[ModuleName]
    marks: list[Annotated[int, msgspec.Meta(ge=-1, lt=2**62)]]
    ranges: dict[str, str]
    saved: list[tuple[_Index, Annotated[int, msgspec.Meta(ge=NONE, lt=2**50)], bool]] | None = None
    unused: _Unused | None = None


def detect(members: Members) -> bool:
    """Other archives can have a manifest too."""
    return run_format.MANIFEST in members and (
        "rank0/labels.json" in members or run_format.FORMAT.encode() in members[run_format.MANIFEST].head()
    )


def _manifest(members: Members) -> _Manifest:
    header = _member(members, run_format.MANIFEST, _Header)
    if header.format != run_format.FORMAT:
        raise InputError("This zip archive is not a Backspan run file.")
    if header.version > run_format.VERSION:
        raise InputError(
            f"The run file has format version {header.version}, and this Backspan reads up to "
            f"{run_format.VERSION}. Upgrade Backspan."
        )
    return _member(members, run_format.MANIFEST, _Manifest)


def read(members: Members, progress: Progress = no_progress) -> Recording:
    manifest = _manifest(members)
    rank = manifest.ranks[0]
    labels = _member(members, rank.labels, _Labels)
    takes = [
        _read_take(_source(members, take.trace), take, labels, take is rank.detail, part_of(progress, index / 2, 1 / 2))
        for index, take in enumerate((rank.profiled, rank.detail))
        if take
    ]
    if not takes:
        raise InputError("The run file is damaged: it lists no trace.")
    for take in takes:
        take.step_sequences = np.array(rank.sequences, np.int64)
        take.loading = Loading(*astuple(rank.loading)) if rank.loading else None
    recording = takes[0]
    recording.detail = takes[1] if len(takes) > 1 else None
    recording.unprofiled_us = rank.unprofiled_us
    recording.passes = Passes(*astuple(rank.passes)) if rank.passes else None
    recording.warnings += manifest.warnings
    recording.sources = {
        name: _bytes(members, member).decode(errors="replace") for name, member in manifest.sources.items()
    }
    git = manifest.git
    recording.origin = Origin(
        name=manifest.name,
        command=manifest.command,
        hardware=manifest.hardware,
        environment=manifest.environment,
        git_commit=git.commit if git else None,
        git_dirty=git.dirty if git else None,
        step_on=manifest.step_on,
        git_branch=manifest.branch,
        seed=manifest.seed,
        pairing=manifest.pairing,
    )
    recording.fingerprint = manifest.fingerprint
    return recording


def repeats(members: Members) -> list[Source]:
    """The run files of the further processes."""
    return [_source(members, name) for name in _manifest(members).repeats]


def _source(members: Members, name: str) -> Source:
    if name not in members:
        raise InputError(f"The archive is incomplete: it has no {name}.")
    return members[name]


def _bytes(members: Members, name: str) -> bytes:
    content, held = Content(_source(members, name)), bytearray()
    for chunk in content.decompressed():
        held += chunk
        if len(held) > _LARGEST_TABLE_BYTES:
            raise LimitError(f"The run file's {name} is over the limit of {_LARGEST_TABLE_BYTES >> 30} GiB.")
    if content.damage:
        raise InputError(f"The run file's {name} is damaged: {content.damage}.")
    return bytes(held)


def _member(members: Members, name: str, model: type[_Model]) -> _Model:
    try:
        return msgspec.json.decode(_bytes(members, name), type=model)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"The run file's {name} is damaged: {error}.") from error


def _read_take(source: Source, take: _Take, labels: _Labels, traced: bool, progress: Progress) -> Recording:
    recording = read_trace(source, progress)
    recording.frames = None
    events = recording.events
    numbers = [
        name.removeprefix(run_format.MARK_PREFIX) if name.startswith(run_format.MARK_PREFIX) else ""
        for name in recording.names
    ]
    number = np.array([int(text) if text.isdecimal() and len(text) < 12 else NONE for text in numbers])[events.name]
    marks = events.select(number >= 0)
    needed = max(len(labels.marks) if traced else 0, max(map(max, take.steps)) + 1)
    if len(marks) < needed or not np.array_equal(np.sort(number[number >= 0]), np.arange(len(marks))):
        raise InputError(f"The run file is damaged: {take.trace} lacks some of its marks.")
    time_ns = marks.start_ns[np.argsort(number[number >= 0])]
    first, last = np.array(take.steps).T
    if np.any(np.diff(time_ns) < 0) or np.any(last <= first) or np.any(first[1:] < last[:-1]):
        raise InputError(f"The run file is damaged: the steps of {take.trace} are out of order.")
    recording.steps = Steps(time_ns[first], time_ns[last], int(marks.lane[0]))
    if traced:
        recording.marks = _marks(time_ns[: len(labels.marks)], labels)
        recording.unused = Unused(*astuple(labels.unused)) if labels.unused else None
        if labels.saved is not None:
            sequence, size_bytes, on_device = np.array(labels.saved, np.int64).reshape(-1, 3).T
            recording.saved = Saved(sequence, size_bytes, on_device != 0)
    events.kind[recording.named(_PASS_NAMES.__contains__)] = Kind.BACKWARD_PASS
    events.keep(number < 0)
    if not len(recording.events):
        raise InputError("No PyTorch operation ran in the recorded steps.")
    is_used = np.bincount(events.name, minlength=len(recording.names)) > 0
    kept, events.name = np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[events.name]
    real_names = {**labels.ranges, **_PASS_NAMES}
    recording.names = [real_names.get(recording.names[index], recording.names[index]) for index in kept]
    return recording


def _marks(time_ns: Ints, labels: _Labels) -> Marks:
    # One row for a line, though a lambda on it is another function.
    sites: dict[tuple[str, int], Site] = {}
    for label in labels.labels:
        if label.file is not None and (
            not label.function.startswith("<lambda") or (label.file, label.line) not in sites
        ):
            sites[label.file, label.line] = Site(label.file, label.line, label.function)
    index = {key: position for position, key in enumerate(sites)}
    site = np.array([index.get((label.file or "", label.line), NONE) for label in labels.labels], np.int64)
    module = np.array([NONE if label.module is None else label.module for label in labels.labels], np.int64)
    marks = np.array(labels.marks, np.int64)
    if marks.max(initial=NONE) >= len(site) or module.max(initial=NONE) >= len(labels.modules):
        raise InputError("The run file is damaged: its marks point to labels that it does not have.")
    return Marks(time_ns, pick(site, marks), pick(module, marks), list(sites.values()), labels.modules)
