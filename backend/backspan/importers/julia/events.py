"""Lays samples out in time, as the events of a Recording."""

from dataclasses import dataclass

import numpy as np

from backspan.errors import InputError
from backspan.importers.julia.profile import Profile
from backspan.importers.julia.sites import Sites, has_lines
from backspan.importers.julia.stacks import (
    ZYGOTE_KINDS,
    ClassifiedFrame,
    Pass,
    find_marker,
    is_indexing,
    rule_of,
    work_of,
)
from backspan.model.columns import NONE, Columns, Ints, pick, unset
from backspan.model.op_kinds import KindIndex
from backspan.model.origin import Origin
from backspan.model.recording import Events, Frames, Kind, Lane, Recording, Steps
from backspan.model.samples import WORK_NAMES, Samples, Work

_PHASES = {Pass.FORWARD: 0, Pass.BACKWARD: 1, None: NONE}
_NOT_SAMPLED = "Too short to be sampled"
# Two deep stacks that alternate would produce as many calls as their depth times the number of samples.
_MOST_CALLS = 5_000_000
_MOST_DEPTH = 2000
_TOO_MANY_CALLS = (
    f"The timeline leaves out your functions, as their calls nest over {_MOST_DEPTH:,} deep or number over "
    f"{_MOST_CALLS:,}. The tables have them."
)


@dataclass
class SampleIntervals(Columns):
    """Intervals of time that each show one stack, in order. A stack of NONE stands for a pass with no sample."""

    stack: Ints
    # 0 for forward, 1 for backward, and NONE where it is unknown.
    phase: Ints
    step: Ints
    start_ns: Ints
    end_ns: Ints


class ClassifiedStacks:
    """The phase, kind of work, rule and call path of each distinct stack of a profile, as columns."""

    def __init__(self, profile: Profile, sources: dict[str, str], outermost: str | None = None) -> None:
        """`outermost` is the recorder's file. Its last frame in a stack, and all frames above that, are ignored."""
        frames = list(map(ClassifiedFrame.of, profile.frames))
        stacks = [[frames[frame] for frame in stack] for stack in profile.stacks]
        markers = list(map(find_marker, stacks))
        self.profile = profile
        self.tells_work = any(frame.is_c for frame in profile.frames)
        self.phase = np.array(
            [NONE if at is None else _PHASES[stack[at].marks] for stack, at in zip(stacks, markers, strict=True)],
            np.int64,
        )
        self.work = np.array([work_of(stack, self.tells_work) for stack in stacks], np.int64)
        # Ignore the frames of the loop that calls the gradient.
        stacks = [_inside(stack, at, outermost) for stack, at in zip(stacks, markers, strict=True)]
        counts = np.bincount(profile.stack, profile.count, len(stacks)).astype(np.int64).tolist()
        self.are_lines = has_lines(stacks, counts, profile.version)
        self.sites = Sites(frames, sources, self.are_lines, profile.unreached)
        self.call = np.array([self.sites.fold(stack) for stack in stacks], np.int64)
        self.names: dict[str, int] = {}
        self.rule = self.numbered(
            [rule_of(stack, Work(work), self.are_lines) for stack, work in zip(stacks, self.work, strict=True)]
        )
        self.is_indexing = np.array(list(map(is_indexing, stacks)), np.bool_)

    def numbered(self, names: list[str]) -> Ints:
        return np.array([self.names.setdefault(name, len(self.names)) for name in names], np.int64)


def _inside(stack: list[ClassifiedFrame], marker: int | None, outermost: str | None) -> list[ClassifiedFrame]:
    if outermost is None:
        return stack[marker:]
    own = [place for place, one in enumerate(stack) if one.frame.file == outermost]
    return stack[own[-1] + 1 :] if own else stack


def counted(profile: Profile, interval_ns: int, is_in_order: bool) -> Recording:
    """Build the recording of a profile that has counts but no times.

    It has one step, in which each sample lasts `interval_ns`. Samples of idle threads are left out.
    """
    classified = ClassifiedStacks(profile, {})
    is_busy = (classified.work[profile.stack] != Work.IDLE) & (profile.count > 0)
    stack, count = profile.stack[is_busy], profile.count[is_busy]
    if not len(stack):
        raise InputError("The Julia profile has no samples of a thread that was working. Profile for longer.")
    phase = classified.phase[stack]
    if (phase == NONE).all():
        phase = np.zeros_like(phase)
        profile.warnings.append("No sample is inside a gradient of Zygote's, so all of them count as forward.")
    order = np.arange(len(stack)) if is_in_order else np.argsort(phase % 3, kind="stable")
    end_ns = np.cumsum(count[order]) * interval_ns
    intervals = SampleIntervals(stack[order], phase[order], np.zeros_like(stack), np.append(0, end_ns[:-1]), end_ns)
    profile.warnings.insert(
        0,
        f"This format has no times. The figures are {count.sum():,} samples at an assumed {interval_ns / 1e6:g} ms "
        "each, for all gradients together: trust their shares. `backspan run FILE.jl:FUNCTION` measures times."
        + ("" if is_in_order else " The timeline only sorts the samples, as their order is unknown."),
    )
    return lay_out(classified, intervals, int(count.sum()))


def lay_out(classified: ClassifiedStacks, intervals: SampleIntervals, count: int) -> Recording:
    """Build the recording.

    Consecutive samples of the same rule and call path become one event. Inside it, each run of work other than
    computing, such as GC, becomes a nested event.
    """
    intervals = intervals.select(intervals.end_ns > intervals.start_ns)
    stack, phase, step = intervals.stack, intervals.phase, intervals.step
    rule = pick(classified.rule, stack, classified.numbered([_NOT_SAMPLED])[0])
    call, work = pick(classified.call, stack), pick(classified.work, stack, Work.COMPUTE)
    indexing = pick(classified.is_indexing, stack, False)
    outer = _runs(step, phase, call, rule, indexing)
    inner = _runs(step, phase, call, rule, indexing, work)
    inner = inner[:, work[inner[0]] != Work.COMPUTE]
    titles = WORK_NAMES if classified.tells_work else [*WORK_NAMES[:2], "Julia's runtime", *WORK_NAMES[3:]]
    name = np.concatenate([rule[outer[0]], classified.numbered(titles)[work[inner[0]]]])
    order = np.argsort(np.concatenate([outer[0], inner[0]]), kind="stable")
    (first, last), is_inner, name = np.hstack([outer, inner])[:, order], order >= outer.shape[1], name[order]
    size = len(order)
    events = Events(
        np.full(size, Kind.OP, np.int8),
        name.astype(np.int32),
        np.zeros(size, np.int32),
        intervals.start_ns[first],
        intervals.end_ns[last],
        *(unset(size) for _ in range(4)),
    )
    samples = Samples(
        is_forward=phase[first] == 0,
        is_backward=phase[first] == 1,
        work=np.where(is_inner, work[first], Work.COMPUTE),
        is_indexing=indexing[first],
        call=call[first],
        calls=list(classified.sites.calls),
        sites=classified.sites.sites,
        sites_are_lines=classified.are_lines,
        count=count,
        tells_work=classified.tells_work,
    )
    frames = _frames(classified, intervals, call)
    first, last = _runs(step)
    steps = Steps(intervals.start_ns[first], intervals.end_ns[last], 0)
    return Recording(
        events,
        list(classified.names),
        [],
        [Lane("Sampled")],
        steps,
        origin=Origin("julia_profiler"),
        warnings=classified.profile.warnings,
        frames=frames,
        samples=samples,
        kind_index=KindIndex(ZYGOTE_KINDS),
        frames_title="functions",
    )


def _runs(*columns: Ints) -> Ints:
    """Return the first and the last row of each run of rows in which no column changes."""
    changes = np.flatnonzero(np.any([column[1:] != column[:-1] for column in columns], axis=0))
    return np.array([np.append(0, changes + 1), np.append(changes, len(columns[0]) - 1)])


def _frames(classified: ClassifiedStacks, intervals: SampleIntervals, call: Ints) -> Frames | None:
    """Return the calls of the user's functions as nested spans, or None if there are none or too many."""
    calls, sites = list(classified.sites.calls), classified.sites.sites
    if not calls:
        return None
    caller, site = np.array(calls).T
    depth = np.zeros(len(calls), np.int64)
    for number, (outer, _) in enumerate(calls):
        depth[number] = 0 if outer == NONE else depth[outer] + 1
    titles = classified.numbered([at.function for at in sites])[site]
    if depth.max() >= _MOST_DEPTH:
        classified.profile.warnings.append(_TOO_MANY_CALLS)
        return None
    parts, count = [], 0
    for level in range(int(depth.max()), NONE, -1):
        is_here = pick(depth, call) == level
        above = np.where(is_here, pick(caller, call), call)
        first, last = _runs(intervals.step, intervals.phase, above, np.where(is_here, pick(titles, call), NONE))
        first, last = first[is_here[first]], last[is_here[first]]
        if (count := count + len(first)) > _MOST_CALLS:
            classified.profile.warnings.append(_TOO_MANY_CALLS)
            return None
        lane = np.zeros(len(first), np.int32)
        parts.append(Frames(titles[call[first]], lane, intervals.start_ns[first], intervals.end_ns[last]))
        call = above
    frames = Frames.join(parts[::-1])
    return frames.select(np.argsort(frames.start_ns, kind="stable"))
