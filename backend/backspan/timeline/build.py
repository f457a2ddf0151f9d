"""Lays a recording out in tracks."""

from dataclasses import fields
from functools import cached_property

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.nesting import Forest
from backspan.analysis.attribution.phases import PHASE_NAMES, Phase
from backspan.analysis.schedule.build import schedule_of
from backspan.analysis.sections.memory import levels_by_pool
from backspan.model.columns import NONE, Ints, Mask, all_unknown, pick, row_numbers, rows_of, unset
from backspan.model.recording import Kind, Steps
from backspan.timeline.event_spans import Texts, event_spans
from backspan.timeline.limits import limit_rows, limit_texts
from backspan.timeline.model import BUCKETS_PER_TILE, ID_COLUMNS, Layout, Spans, Timeline, Track, TrackKind
from backspan.timeline.outlines import ancestors_of, runs_of
from backspan.timeline.path_spans import path_spans


def build_timeline(attribution: Attribution) -> Timeline:
    timeline = _Builder(attribution).build()
    limit_texts(timeline)
    limit_rows(timeline)
    return timeline


class _Builder:
    def __init__(self, attribution: Attribution) -> None:
        self._attribution, self._recording = attribution, attribution.structure.recording
        self._steps, self._texts = attribution.ledger.steps, Texts()
        self._tracks: list[Track] = []
        self._parts: list[Spans] = []
        self._events = event_spans(attribution, self._texts)
        frames = self._recording.frames
        ends = [self._events.end_ns, self._steps.end_ns, *([frames.end_ns] if frames else [])]
        self._duration_ns = max(int(end_ns.max()) for end_ns in ends)

    # These are cached because every thread uses them, and there may be thousands of threads.
    @cached_property
    def _module_titles(self) -> Ints:
        return self._texts.of([module.title for module in self._attribution.labels.modules])

    @cached_property
    def _ancestors(self) -> list[Ints]:
        return ancestors_of(self._attribution.labels.modules)

    @cached_property
    def _places(self) -> Ints:
        return self._texts.of([f"{site.file}:{site.line}" for site in self._attribution.labels.sites])

    @cached_property
    def _frame_names(self) -> Ints:
        return self._texts.of(self._recording.names)

    def build(self) -> Timeline:
        events, lanes, steps = self._recording.events, self._recording.lanes, self._steps
        self._add_steps_and_phases()
        self._add_path()
        self._add_memory()
        is_range = (events.kind == Kind.RANGE) | (events.kind == Kind.BACKWARD_PASS)
        depth = np.zeros(len(events), np.int32)
        self._events.parent_name = unset(len(events))
        for members in (is_range, ~is_range):
            forest = Forest(events, members)
            depth += forest.depth()
            self._events.parent_name[members] = pick(self._events.name, forest.parent[members])
        has_device_steps = False
        for lane in sorted(
            range(len(lanes)), key=lambda at: (at != steps.lane, bool(lanes[at].device), lanes[at].name)
        ):
            is_here, name = events.lane == lane, lanes[lane].name
            if lanes[lane].device and is_here.any() and not has_device_steps:
                self._add_steps(steps, "Steps on the device", "Step {} on the device")
                has_device_steps = True
            self._place_events(is_here & is_range, depth, f"{name} annotations", "annotations", lane)
            if lanes[lane].device is None:
                self._add_outlines(is_here & ~is_range & (depth == 0), lane)
                self._add_frames(lane)
            self._place_events(is_here & ~is_range, depth, name, "device" if lanes[lane].device else "ops", lane)
        spans = _in_order([*self._parts, self._events])
        step_ns = self._recording.steps.start_ns.tolist(), steps.end_ns.tolist()
        layout = Layout(self._duration_ns, self._tracks, *step_ns, BUCKETS_PER_TILE, len(spans))
        layout.has_source = self._attribution.detail is not None or bool(self._recording.sources)
        return Timeline(layout, spans, self._texts.all())

    def _add_track(self, name: str, kind: TrackKind, depth: Ints, thread: int = NONE) -> Ints:
        """Append a track, and return the row of each of its spans."""
        first_row = self._tracks[-1].first_row + self._tracks[-1].rows if self._tracks else 0
        self._tracks.append(Track(name, first_row, int(depth.max(initial=0)) + 1, kind, thread))
        return (first_row + depth).astype(np.int32)

    def _add_flat(self, title: str, kind: TrackKind, start_ns: Ints, end_ns: Ints, **columns: Ints) -> None:
        row = self._add_track(title, kind, np.zeros(len(start_ns), np.int32))
        self._parts.append(Spans(row, start_ns, end_ns, **columns))

    def _add_steps(self, steps: Steps, title: str, pattern: str) -> None:
        names = self._texts.of([pattern.format(index + 1) for index in range(len(steps))])
        self._add_flat(title, "steps", steps.start_ns, steps.end_ns, name=names)

    def _add_path(self) -> None:
        if (own := schedule_of(self._attribution)) and own.schedule.is_parallel and len(own.path):
            spans = path_spans(self._attribution, own, self._texts)
            spans.row = self._add_track("Critical path", "path", spans.row)
            self._parts.append(spans)

    def _add_steps_and_phases(self) -> None:
        """Both are on the host's clock. A device may lag, so its own steps are drawn above its streams."""
        phases = self._attribution.phases
        self._add_steps(self._recording.steps, "Steps", "Step {}")
        start_ns, end_ns = np.maximum(phases.start_ns, 0), np.append(phases.start_ns[1:], self._duration_ns)
        lasts = start_ns < end_ns
        phase = phases.phase[lasts]
        names = self._texts.of(PHASE_NAMES)[phase]
        self._add_flat("Phases", "phases", start_ns[lasts], end_ns[lasts], phase=phase, name=names)

    def _add_memory(self) -> None:
        """Add a track for each memory pool, with a span for each level that lasts until the next.

        Of the levels from before the first op, only the last is shown.
        """
        for pool, time_ns, level in levels_by_pool(self._attribution):
            end_ns = np.minimum(np.append(time_ns[1:], self._duration_ns), self._duration_ns)
            shown = (time_ns <= self._duration_ns) & ((end_ns > 0) | (time_ns >= 0))
            if shown.any():
                name = np.repeat(self._texts.of([pool]), np.count_nonzero(shown))
                self._add_flat(
                    pool, "memory", np.maximum(time_ns[shown], 0), end_ns[shown], name=name, value=level[shown]
                )
                self._tracks[-1].peak_bytes = int(level[shown].max())

    def _place_events(self, members: Mask, depth: Ints, name: str, kind: TrackKind, lane: int) -> None:
        if members.any():
            thread = NONE if self._recording.lanes[lane].device else lane
            self._events.row[members] = self._add_track(name, kind, depth[members], thread)

    def _add_outlines(self, is_outermost: Mask, lane: int) -> None:
        events, labels = self._events, self._attribution.labels
        # Gradient accumulation runs between a module's nodes, and must not split the module's span.
        is_aside = (events.phase == Phase.BACKWARD) & (events.op == NONE)
        rows = rows_of(is_outermost & ~is_aside & (self._recording.events.kind == Kind.OP))
        links = self._attribution.structure.links
        op = np.where(links.is_node[rows], links.origin[rows], rows)
        stretch = self._steps.containing(events.start_ns[rows]).astype(np.int64) * len(Phase) + events.phase[rows]

        def outline(label: Ints, depth: int, names: Ints, parents: Ints, *copied: str) -> Spans:
            runs = runs_of(label, stretch)
            first = rows[runs.first]
            return Spans(
                np.full(len(first), depth, np.int32),
                events.start_ns[first],
                events.end_ns[rows[runs.last]],
                events.phase[first],
                names[runs.label],
                parent_name=pick(names, parents[runs.first]),
                **{name: getattr(events, name)[first] for name in copied},
            )

        module, titles = pick(labels.module, op), self._module_titles
        by_depth = [all_unknown(len(rows)), *(pick(ancestor, module) for ancestor in self._ancestors)]
        if (module != NONE).any():
            modules = Spans.join(
                [outline(label, depth, titles, by_depth[depth]) for depth, label in enumerate(by_depth[1:])]
            )
            modules.module = modules.name
            self._add_nested(modules, "modules", lane)
        if ((line := pick(labels.line, op)) != NONE).any():
            self._add_nested(outline(line, 0, self._places, by_depth[0], "file", "line", "function"), "lines", lane)

    def _add_frames(self, lane: int) -> None:
        frames = self._recording.frames
        if frames is None or not len(frames := frames.select((frames.lane == lane) & (frames.end_ns > 0))):
            return
        forest, name = Forest(frames, np.ones(len(frames), np.bool_)), self._frame_names[frames.name]
        spans = Spans(forest.depth(), frames.start_ns, frames.end_ns, name=name, parent_name=pick(name, forest.parent))
        self._add_nested(spans, "python", lane)

    def _add_nested(self, spans: Spans, kind: TrackKind, lane: int) -> None:
        """Add a track for spans whose `row` column still holds their nesting depth."""
        frames = self._recording.frames_title
        title = f"{self._recording.lanes[lane].name} {frames if kind == 'python' else kind}"
        spans.row = self._add_track(title, kind, spans.row, lane)
        self._parts.append(spans)


def _in_order(parts: list[Spans]) -> Spans:
    """Join the parts and sort them by start, one column at a time to save memory.

    The last part holds the events. Its id columns are indexes into that part, and become span ids here.
    """

    def taken(name: str) -> Ints:
        columns = [vars(part).pop(name) for part in parts]
        if all(column.strides == (0,) or not len(column) for column in columns):
            return all_unknown(sum(map(len, columns)))
        return np.concatenate(columns)

    event_count = len(parts[-1])
    start_ns = taken("start_ns")
    order = np.argsort(start_ns, kind="stable").astype(np.int32)
    event_id = np.empty(len(order), np.int32)
    event_id[order] = row_numbers(len(order))
    event_id = event_id[len(order) - event_count :]
    columns = {"start_ns": start_ns[order]}
    del start_ns
    for name in (column.name for column in fields(Spans) if column.name != "start_ns"):
        if (column := taken(name)).strides != (0,):
            column = pick(event_id, column[order]) if name in ID_COLUMNS else column[order]
        columns[name] = column
    spans = Spans(**columns)
    if len(work := rows_of(spans.launch != NONE)):
        spans.first_work, spans.last_work = np.full(len(spans), len(spans), np.int32), unset(len(spans))
        np.minimum.at(spans.first_work, spans.launch[work], work)
        np.maximum.at(spans.last_work, spans.launch[work], work)
        spans.first_work[spans.last_work == NONE] = NONE
    return spans
