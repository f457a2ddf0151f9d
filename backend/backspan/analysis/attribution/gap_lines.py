"""Charges the gaps between ops to the lines that ran in them.

Only the detail steps have marks, and tracing slows their lines unevenly: a Python loop many times over, and a sleep not
at all. So a profiled gap is matched with the same gap of the detail steps. Each line first gets the time that tracing
did not affect there, and the lines that it slowed share what is left.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backspan.analysis.attribution.gaps import Gaps
from backspan.analysis.attribution.labels import Alignment
from backspan.analysis.attribution.structure import Structure
from backspan.analysis.intervals import Intervals
from backspan.model.captured import Marks
from backspan.model.columns import NONE, Columns, Ints, all_unknown, distinct, no_ints, pick

Floats = NDArray[np.floating[Any]]
# The tracer times its own work, but not the interpreter's calls of it. An event adds at most this much.
_EVENT_NS = 1500
# What a profiled gap takes beyond this multiple of its traced time is work that the detail steps did not show.
_MOST_STRETCH = 3
_MOST_DETAIL_STEPS = 5
# If the steps times their lines' gaps are more than this, the steps are charged together.
_MOST_ROWS = 5_000_000


@dataclass
class GapLines(Columns):
    """Parts of the gaps, each with the place that was running."""

    step: Ints  # It is -1 in all rows if the steps were charged together.
    rest: Ints
    site: Ints
    module: Ints
    call: Ints  # Indexes into `Callers.calls`.
    duration_ns: Floats
    # The part of the duration that may be due to tracing.
    slowed_ns: Floats

    @classmethod
    def none(cls) -> "GapLines":
        return cls(no_ints(), no_ints(), no_ints(), no_ints(), no_ints(), np.zeros(0), np.zeros(0))


def split_slowed(net_ns: Floats, events: Floats) -> tuple[Floats, Floats]:
    """Split traced time, less the tracer's own, into the part that tracing did not affect and the part it may have."""
    net_ns = np.maximum(net_ns, 0)
    slowed_ns = np.minimum(net_ns, _EVENT_NS * events)
    return net_ns - slowed_ns, slowed_ns


@dataclass
class Claims(Columns):
    """What lines or calls took in the detail steps, and so claim of a profiled time."""

    # The time that tracing did not affect: as much as every step had, and what one of them had on top of that.
    steady_ns: Floats
    varying_ns: Floats
    slowed_ns: Floats

    @staticmethod
    def of_steps(steady_ns: Floats, slowed_ns: Floats) -> "Claims":
        """Each argument has a column for each detail step."""
        return Claims(steady_ns.min(1), steady_ns.max(1) - steady_ns.min(1), slowed_ns.mean(1))

    def shares_of(self, total_ns: Floats | float, group: Ints | None = None) -> Floats:
        """Share out each group's total among its rows, meeting the surest claims first."""
        group = np.zeros(len(self), np.int64) if group is None else group
        given_ns, left_ns = np.zeros(len(self)), np.atleast_1d(total_ns)
        claims_ns = [self.steady_ns, self.slowed_ns, self.varying_ns]
        for claim_ns in (*claims_ns, (_MOST_STRETCH - 1) * np.sum(claims_ns, 0)):
            claimed_ns = np.bincount(group, claim_ns, len(left_ns))
            met_ns = np.minimum(left_ns, claimed_ns)
            given_ns += claim_ns * (met_ns / np.maximum(claimed_ns, 1e-9))[group]
            left_ns = left_ns - met_ns
        return given_ns


def marked_lines(gaps: Gaps, marks: Marks, hidden: Intervals | None) -> GapLines:
    """Charge the gaps of steps that have marks themselves. The tracer's own time belongs to no line."""
    gaps, mark, net_ns, events = _with_marks(gaps, marks)
    steady_ns, slowed_ns = split_slowed(net_ns, events)
    counted = gaps.counted_ns(hidden) / gaps.duration_ns
    site, module, call = (pick(column, mark) for column in (marks.site, marks.module, marks.call))
    return GapLines(gaps.step, gaps.rest, site, module, call, (steady_ns + slowed_ns) * counted, slowed_ns * counted)


class _Carried:
    """Shares out the gaps of the profiled steps. Those with the same key in the same step form a group."""

    def __init__(self, gaps: Gaps, profiled: Structure, traced: Gaps, detail: Structure, alignment: Alignment) -> None:
        shares = _traced_shares(traced, detail, alignment.detail)
        key, self.count = _keys(gaps, profiled, alignment.profiled), len(profiled.recording.steps)
        self.is_by_step = len(shares) * self.count <= _MOST_ROWS
        self.width = self.count if self.is_by_step else 1
        self.codes, self.group = np.unique(key * self.width + gaps.step * self.is_by_step, return_inverse=True)
        self.host_ns, groups = self.summed(gaps.duration_ns), len(self.codes)
        first, last = (np.searchsorted(shares.key, self.codes // self.width, side) for side in ("left", "right"))
        # A row is one line's share of one group. `gap` has each row's group, and `begins` each group's first row.
        self.gap = gap = np.repeat(np.arange(groups), last - first)
        self.begins = np.cumsum(last - first) - (last - first)
        self.rows = rows = shares.select(first[gap] + np.arange(len(gap)) - self.begins[gap])
        given_ns = rows.shares_of(self.host_ns, gap)
        # A gap that lies within one line is that line's, however long it lasted.
        is_shared = np.bincount(gap, rows.site != rows.site[self.begins[gap]], groups) > 0
        left_ns = (self.host_ns - np.bincount(gap, given_ns, groups)) * ~is_shared
        self.given_ns = given_ns + (left_ns / np.maximum(last - first, 1))[gap]

    def summed(self, each_ns: Ints) -> Floats:
        return np.bincount(self.group, each_ns, len(self.codes)) * (self.width / self.count)


def carried_lines(
    gaps: Gaps, profiled: Structure, traced: Gaps, detail: Structure, alignment: Alignment, hidden: Intervals | None
) -> GapLines:
    """Charge the gaps of the profiled steps by the marks of the detail steps."""
    carried = _Carried(gaps, profiled, traced, detail, alignment)
    gap, rows, given_ns, groups = carried.gap, carried.rows, carried.given_ns, len(carried.codes)
    rest = np.zeros(groups, np.int8)
    rest[carried.group] = gaps.rest
    if hidden:
        # Nothing is launched during a gap, so the device works through its queue first and idles at the end.
        until_ns = np.append(0, np.cumsum(given_ns))
        hidden_ns = np.bincount(gap, given_ns, groups) * (1 - carried.summed(gaps.counted_ns(hidden)) / carried.host_ns)
        given_ns = np.clip(until_ns[1:] - (until_ns[carried.begins] + hidden_ns)[gap], 0, given_ns)
    step = (carried.codes % carried.width)[gap] if carried.is_by_step else all_unknown(len(gap))
    given_ns = given_ns * (carried.count / carried.width)
    return GapLines(step, rest[gap], rows.site, rows.module, all_unknown(len(gap)), given_ns, np.zeros(len(gap)))


def carried_marks(
    gaps: Gaps, profiled: Structure, traced: Gaps, detail: Structure, alignment: Alignment
) -> Marks | None:
    """Place the lines' shares in the profiled gaps, in the order in which they ran. None if there are too many."""
    carried = _Carried(gaps, profiled, traced, detail, alignment)
    if not (carried.is_by_step and len(carried.gap)):
        return None
    # Lay the gaps end to end, group by group, and the shares along the same axis.
    gaps = gaps.select(np.argsort(carried.group, kind="stable"))
    gap_ns = np.cumsum(gaps.duration_ns) - gaps.duration_ns
    until_ns = np.append(0, np.cumsum(carried.given_ns))
    offset_ns = (np.cumsum(carried.host_ns) - carried.host_ns - until_ns[carried.begins])[carried.gap]
    start_ns, end_ns = (np.rint(edge_ns + offset_ns).astype(np.int64) for edge_ns in (until_ns[:-1], until_ns[1:]))
    at_ns = distinct(np.concatenate([gap_ns, start_ns, end_ns]))
    at_ns = at_ns[at_ns < gaps.duration_ns.sum()]
    gap, row = (np.searchsorted(edge_ns, at_ns, "right") - 1 for edge_ns in (gap_ns, start_ns))
    row = np.where(at_ns < pick(end_ns, row), row, NONE)
    time_ns = gaps.start_ns[gap] + at_ns - gap_ns[gap]
    order = np.argsort(time_ns, kind="stable")
    return Marks(time_ns[order], pick(carried.rows.site, row[order]), pick(carried.rows.module, row[order]), [], [])


@dataclass
class _Shares(Claims):
    """What each line took of each gap in the detail steps, sorted by gap and then in the order in which they ran."""

    key: Ints
    site: Ints
    module: Ints


def _traced_shares(gaps: Gaps, detail: Structure, place: Ints) -> _Shares:
    marks, count = detail.recording.marks, min(len(detail.recording.steps), _MOST_DETAIL_STEPS)
    assert marks is not None
    skipped = len(detail.recording.steps) - count
    gaps, mark, net_ns, events = _with_marks(gaps.select(gaps.step >= skipped), marks)
    key, site, module = _keys(gaps, detail, place), pick(marks.site, mark), pick(marks.module, mark)
    label = np.unique((site + 1) * (len(marks.modules) + 1) + module + 1, return_inverse=True)[1]
    _, first, share = np.unique(key * (len(label) + 1) + label, return_index=True, return_inverse=True)

    def by_step(values: NDArray[Any]) -> Floats:
        cell = share * count + gaps.step - skipped
        return np.bincount(cell, values, len(first) * count).astype(np.float64).reshape(-1, count)

    claims = Claims.of_steps(*split_slowed(by_step(net_ns), by_step(events)))
    shares = _Shares(**vars(claims), key=key[first], site=site[first], module=module[first])
    offset_ns = gaps.start_ns[first] - detail.recording.steps.start_ns[gaps.step[first]]
    return shares.select(np.lexsort((offset_ns, shares.key)))


def _with_marks(gaps: Gaps, marks: Marks) -> tuple[Gaps, Ints, Floats, Floats]:
    """Cut the gaps at the marks. Return the parts, and each one's mark, time without the tracer, and events."""
    gaps = gaps.cut_at(marks.time_ns)
    mark = marks.at(gaps.start_ns)
    share = gaps.duration_ns / np.bincount(mark + 1, gaps.duration_ns)[mark + 1]
    net_ns = gaps.duration_ns - share * pick(marks.tracing_ns, mark, 0)
    return gaps, mark, net_ns, share * pick(marks.trace_events, mark, 0)


def _keys(gaps: Gaps, structure: Structure, place: Ints) -> Ints:
    """Name each gap as it is named in every step: by its kind, and by the aligned op and the activity before it."""
    events, activities = structure.recording.events, structure.activities
    anchors = np.flatnonzero(place != NONE)
    anchors = anchors[np.argsort(events.start_ns[anchors], kind="stable")]
    before = pick(anchors, np.searchsorted(events.start_ns[anchors], gaps.start_ns, "right") - 1)
    step_ns = structure.recording.steps.start_ns[gaps.step]
    before = np.where(pick(events.start_ns, before) >= step_ns, before, NONE)
    latest_ns = [np.maximum(pick(events.start_ns, before), step_ns - 1)]
    for one in (activities.data, activities.backward, activities.optimizer):
        latest_ns.append(pick(one.start_ns, np.searchsorted(one.start_ns, gaps.start_ns, "right") - 1))
    activity = np.argmax(latest_ns, 0)
    key: Ints = (((pick(place, before).astype(np.int64) + 1) * len(latest_ns) + activity) << 8) + gaps.rest
    return key
