"""Lays a recording out in rows, and cuts the rows into tiles whose size does not depend on the number of events."""

from dataclasses import dataclass, field

import numpy as np

from backspan.analysis.attribution import Attribution
from backspan.analysis.charges import classify, label
from backspan.analysis.nesting import Forest
from backspan.analysis.phases import PHASE_NAMES, Phase
from backspan.analysis.roles import ROLE_NAMES
from backspan.recording import NODE_WRAPPER_PREFIX, NONE, Columns, Ints, Kind, no_ints, pick, row_numbers, unset

BUCKETS_PER_TILE = 512


@dataclass
class Track:
    name: str
    first_row: int
    rows: int


@dataclass
class Layout:
    duration_ns: int
    tracks: list[Track]
    step_start_ns: list[int]
    step_end_ns: list[int]
    buckets_per_tile: int


@dataclass
class Spans(Columns):
    """Parallel columns, sorted by row and start. `phase` indexes the phase names; the rest index `texts`."""

    row: Ints
    start_ns: Ints
    end_ns: Ints
    phase: Ints
    name: Ints
    # For backward and device work, these describe the forward op that it is charged to.
    op: Ints
    file: Ints
    line: Ints
    module: Ints
    shape: Ints
    role: Ints = field(default_factory=no_ints)


@dataclass
class Timeline:
    layout: Layout
    spans: Spans
    texts: list[str]


@dataclass
class Buckets:
    """For each row and bucket in which spans start: the longest of them, their number, and their summed time."""

    span: Ints
    count: Ints
    busy_ns: Ints


def build_timeline(attribution: Attribution) -> Timeline:
    structure, labels, phases = attribution.structure, attribution.labels, attribution.phases
    recording, links, steps = structure.recording, structure.links, attribution.ledger.steps
    events = recording.events
    duration_ns = int(max(events.end_ns.max(), steps.end_ns.max()))
    texts: dict[str, int] = {}

    def intern(values: list[str]) -> Ints:
        return np.array([texts.setdefault(value, len(texts)) for value in values], np.int32)

    def bare(row: int, start_ns: Ints, end_ns: Ints, phase: Ints, name: Ints) -> Spans:
        return Spans(np.full(len(name), row, np.int32), start_ns, end_ns, phase, name, *[unset(len(name))] * 6)

    step_names = intern([f"Step {index + 1}" for index in range(len(steps))])
    phase_end_ns = np.append(phases.start_ns[1:], duration_ns)
    parts = [
        bare(0, steps.start_ns, steps.end_ns, np.full(len(steps), NONE, np.int8), step_names),
        bare(1, phases.start_ns, phase_end_ns, phases.phase, intern(PHASE_NAMES)[phases.phase]),
    ]
    tracks = [Track("Steps", 0, 1), Track("Phases", 1, 1)]

    is_range = (events.kind == Kind.RANGE) | (events.kind == Kind.BACKWARD_PASS)
    depth = Forest(events, is_range).depth() + Forest(events, ~is_range).depth()
    row = np.zeros(len(events), np.int32)
    lanes = recording.lanes
    for lane in sorted(
        range(len(lanes)), key=lambda at: (at != steps.lane, lanes[at].device is not None, lanes[at].name)
    ):
        for members, suffix in ((is_range, " ranges"), (~is_range, "")):
            rows = members & (events.lane == lane)
            if rows.any():
                first_row = tracks[-1].first_row + tracks[-1].rows
                row[rows] = first_row + depth[rows]
                tracks.append(Track(lanes[lane].name + suffix, first_row, int(depth[rows].max()) + 1))

    host = np.where(events.on_device, links.launch, np.where(is_range, NONE, row_numbers(len(events))))
    time_ns = np.where(host != NONE, pick(events.start_ns, host), events.start_ns)
    op, rest, is_backward = classify(structure, phases, host, time_ns)
    phase = np.where(is_backward, np.int8(Phase.BACKWARD), phases.at(time_ns))
    phase[host == NONE] = NONE
    owner, site = pick(links.owner, op), pick(labels.line, op)
    name = intern([text.removeprefix(NODE_WRAPPER_PREFIX) for text in recording.names])[events.name]
    modules = intern([".".join(filter(None, (module.root, module.path))) for module in labels.modules])
    parts.append(
        Spans(
            row=row,
            start_ns=events.start_ns,
            end_ns=events.end_ns,
            phase=phase,
            name=name,
            op=pick(name, owner),
            file=pick(intern([at.file for at in labels.sites]), site),
            line=pick(np.array([at.line for at in labels.sites], np.int32), site),
            module=pick(modules, pick(labels.module, op)),
            shape=pick(intern(labels.shapes), pick(labels.shape, owner)),
            role=pick(intern(ROLE_NAMES), label(structure, host, row_numbers(len(events)), rest)),
        )
    )
    spans = Spans.join(parts)
    parts.clear()
    spans.keep(np.argsort(spans.row, kind="stable"))
    layout = Layout(duration_ns, tracks, steps.start_ns.tolist(), steps.end_ns.tolist(), BUCKETS_PER_TILE)
    return Timeline(layout, spans, list(texts))


class TileCutter:
    """At `level` a bucket is 2**level nanoseconds wide, and tile `index` holds the index-th run of buckets."""

    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._bounds = np.flatnonzero(np.diff(spans.row, prepend=NONE, append=NONE)).tolist()
        self._reach_ns = spans.end_ns.copy()
        for first, last in zip(self._bounds, self._bounds[1:], strict=False):
            np.maximum.accumulate(spans.end_ns[first:last], out=self._reach_ns[first:last])

    def cut(self, level: int, index: int) -> Buckets:
        """Spans that start before the tile and reach into it count towards its first bucket."""
        spans = self._spans
        from_ns, to_ns = (index * BUCKETS_PER_TILE) << level, ((index + 1) * BUCKETS_PER_TILE) << level
        found = [np.empty(0, np.int64)]
        for first, last in zip(self._bounds, self._bounds[1:], strict=False):
            begin = first + np.searchsorted(self._reach_ns[first:last], from_ns)
            found.append(np.arange(begin, first + np.searchsorted(spans.start_ns[first:last], to_ns)))
        rows = np.concatenate(found)
        rows = rows[(spans.end_ns[rows] > from_ns) | (spans.start_ns[rows] >= from_ns)]
        if not len(rows):
            return Buckets(rows, rows, rows)
        duration_ns = spans.end_ns[rows] - spans.start_ns[rows]
        cell = spans.row[rows].astype(np.int64) * BUCKETS_PER_TILE + (
            np.maximum(spans.start_ns[rows] - from_ns, 0) >> level
        )
        firsts = np.flatnonzero(np.diff(cell, prepend=NONE))
        count = np.diff(firsts, append=len(rows))
        is_longest = duration_ns == np.repeat(np.maximum.reduceat(duration_ns, firsts), count)
        longest = np.minimum.reduceat(np.where(is_longest, rows, len(spans.row)), firsts)
        return Buckets(longest, count, np.add.reduceat(duration_ns, firsts))
