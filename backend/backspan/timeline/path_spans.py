"""Draws the critical path in two rows: its causes, and under them its lines or ops.

A path has a stretch for every op, so short ones are merged and take the label that has most of their time.
"""

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.charges import REST_NAMES, Rest
from backspan.analysis.replay.path_rows import cause_name
from backspan.analysis.schedule.build import RankSchedule
from backspan.model.columns import NONE, Ints, pick
from backspan.model.schedule import Cause, Floats
from backspan.timeline.event_spans import Texts
from backspan.timeline.model import Spans

# A run of one label that is shorter than this share of its step is merged with the short runs beside it.
_SHORTEST = 0.005


def path_spans(attribution: Attribution, own: RankSchedule, texts: Texts) -> Spans:
    """Return the spans, whose `row` is 0 or 1."""
    schedule, path, steps = own.schedule, own.path, attribution.ledger.steps
    parts, sites = schedule.parts, schedule.sites
    start_ns = steps.start_ns[path.step] + path.offset_ns.round().astype(np.int64)
    end_ns = steps.start_ns[path.step] + (path.offset_ns + path.duration_ns).round().astype(np.int64)
    least_ns = _SHORTEST * (steps.end_ns - steps.start_ns)[path.step]

    cause = texts.of([cause_name(one) for one in Cause])[path.cause]
    firsts, chosen = _merge(cause, path.step, path.offset_ns, path.duration_ns, least_ns)
    causes = Spans(
        np.zeros(len(firsts), np.int32), start_ns[firsts], end_ns[_lasts(firsts, len(path))], name=cause[chosen]
    )

    site, op = pick(parts.site, path.part), pick(texts.of(schedule.names), pick(parts.op, path.part))
    places = texts.of([f"{at.file}:{at.line}" if schedule.sites_are_lines else at.function for at in sites])
    rest = pick(
        texts.of([REST_NAMES[one] if one != Rest.PYTHON else "Python" for one in Rest]), pick(parts.rest, path.part)
    )
    kernel = pick(texts.of(schedule.names), pick(parts.kernel, path.part))
    is_collective = (path.cause == Cause.COMMUNICATION) & (kernel != NONE)
    name = np.select(
        [site != NONE, op != NONE, is_collective, rest != NONE], [pick(places, site), op, kernel, rest], cause
    )
    within = np.searchsorted(firsts, np.arange(len(path)), "right") - 1
    firsts, chosen = _merge(name, within, path.offset_ns, path.duration_ns, least_ns)
    line = site[chosen] if schedule.sites_are_lines else np.full(len(chosen), NONE)
    labels = Spans(
        np.ones(len(firsts), np.int32),
        start_ns[firsts],
        end_ns[_lasts(firsts, len(path))],
        name=name[chosen],
        parent_name=causes.name[within[firsts]],
        file=pick(texts.of([at.file for at in sites]), line),
        line=pick(np.array([at.line for at in sites], np.int32), line),
    )
    return Spans.join([causes, labels])


def _lasts(firsts: Ints, count: int) -> Ints:
    lasts: Ints = np.append(firsts[1:], count) - 1
    return lasts


def _merge(label: Ints, section: Ints, offset_ns: Floats, duration_ns: Floats, least_ns: Floats) -> tuple[Ints, Ints]:
    """Return the first stretch of each span, and one that has the span's label. No span crosses a section."""

    def changes(*columns: Ints) -> Ints:
        run: Ints = np.cumsum(np.logical_or.reduce([np.diff(one, prepend=one[0]) != 0 for one in columns]))
        return run

    run = changes(label, section)
    is_short = np.bincount(run, duration_ns)[run] < least_ns
    slot = (offset_ns // least_ns).astype(np.int64)
    chunk = changes(np.where(is_short, NONE, run), np.where(is_short, slot, NONE), section)
    _, first, pair = np.unique(chunk * (int(label.max()) + 1) + label, return_index=True, return_inverse=True)
    # Sorted so, the last pair of each chunk has most of its time.
    order = np.lexsort((np.bincount(pair, duration_ns), chunk[first]))
    chosen = first[order[np.diff(chunk[first][order], append=NONE) != 0]]
    firsts = np.flatnonzero(np.diff(chunk, prepend=NONE))
    kept = np.diff(changes(label[chosen], section[chosen]), prepend=NONE) != 0
    return firsts[kept], chosen[kept]
