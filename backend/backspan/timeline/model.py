"""The types of a timeline: its tracks, which consist of rows, and the spans in those rows."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from backspan.model.columns import NONE, Columns, Ints, Mask, no_ints

BUCKETS_PER_TILE = 512
TEXT_COLUMNS = ("name", "op", "file", "function", "module", "shape", "role")
TrackKind = Literal["steps", "phases", "path", "memory", "annotations", "modules", "lines", "python", "ops", "device"]


@dataclass
class Track:
    name: str
    first_row: int
    rows: int
    kind: TrackKind = "ops"
    # The host thread, which several tracks can share, or -1.
    thread: int = NONE
    # Only a memory track has a peak.
    peak_bytes: int | None = None


@dataclass
class Layout:
    duration_ns: int
    tracks: list[Track]
    # From the host's start of each step to the end of its work. Where a device lags, they overlap.
    step_start_ns: list[int]
    step_end_ns: list[int]
    buckets_per_tile: int
    span_count: int = 0
    # Whether the run has a second timeline, of the steps that were traced for lines and memory.
    has_traced: bool = False
    has_source: bool = False
    ranks: list[int] = field(default_factory=list)

    def track_of_row(self) -> Ints:
        return np.repeat(np.arange(len(self.tracks)), [track.rows for track in self.tracks])

    def rows_of(self, *kinds: TrackKind, thread: int | None = None) -> Mask:
        wanted = [track.kind in kinds and thread in (None, track.thread) for track in self.tracks]
        return np.array(wanted, np.bool_)[self.track_of_row()]


@dataclass
class Spans(Columns):
    """Spans sorted by start, with each before those that it contains. A span's id is its index in that order.

    `phase` indexes into the phase names. The text columns and `parent_name` index into the timeline's `texts`.
    """

    row: Ints
    start_ns: Ints = field(default_factory=no_ints)
    end_ns: Ints = field(default_factory=no_ints)
    phase: Ints = field(default_factory=no_ints)
    name: Ints = field(default_factory=no_ints)
    # For backward and device work, these describe the forward op that it is charged to.
    op: Ints = field(default_factory=no_ints)
    file: Ints = field(default_factory=no_ints)
    line: Ints = field(default_factory=no_ints)
    module: Ints = field(default_factory=no_ints)
    shape: Ints = field(default_factory=no_ints)
    role: Ints = field(default_factory=no_ints)
    function: Ints = field(default_factory=no_ints)
    parent_name: Ints = field(default_factory=no_ints)
    # For a span of a memory track, the bytes in use.
    value: Ints = field(default_factory=no_ints)
    # These hold span ids. `unit` is the forward op or backward node that the span is, lies in or was launched by, and
    # `pair` is the unit's counterpart in the other pass. Device work has its `launch`, and a launch has its
    # `first_work` and `last_work`.
    unit: Ints = field(default_factory=no_ints)
    pair: Ints = field(default_factory=no_ints)
    launch: Ints = field(default_factory=no_ints)
    first_work: Ints = field(default_factory=no_ints)
    last_work: Ints = field(default_factory=no_ints)


ID_COLUMNS = ("unit", "pair", "launch")


@dataclass
class Entries(Spans):
    """Spans that each represent `count` spans. `busy_ns` is their summed time, and `peak` their highest value."""

    id: Ints = field(default_factory=no_ints)
    count: Ints = field(default_factory=no_ints)
    busy_ns: Ints = field(default_factory=no_ints)
    peak: Ints = field(default_factory=no_ints)

    @classmethod
    def of(cls, spans: Spans, ids: Ints) -> "Entries":
        own = spans.select(ids)
        return cls(
            **vars(own), id=ids, count=np.ones(len(ids), np.int32), busy_ns=own.end_ns - own.start_ns, peak=own.value
        )


@dataclass
class Timeline:
    layout: Layout
    spans: Spans
    texts: list[str]
