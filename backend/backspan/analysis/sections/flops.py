"""Reports the FLOPs of products, convolutions, attention and recurrent layers, and the rate at which they ran."""

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.charges import Rest
from backspan.analysis.bounds.calls import Floats, find_calls
from backspan.analysis.bounds.formulas.table import MATRIX_FAMILIES, entry_of
from backspan.analysis.sections.coverage import lacks_its_device
from backspan.analysis.sums import ns_to_us, table_groups
from backspan.model.columns import NONE, Ints, Mask, pick
from backspan.model.report import FlopCount, FlopRow, Flops
from backspan.model.text import shortened

_ROLES: dict[int, str] = {Rest.RECOMPUTATION: "recomputation", Rest.OPTIMIZER: "optimizer", Rest.DATA: "data loading"}


def find_flops(attribution: Attribution) -> tuple[Flops | None, list[FlopRow]]:
    """Return the totals and a row for each op. The totals are None if no shapes were recorded."""
    attribution = attribution.detailed
    structure, labels = attribution.structure, attribution.labels
    recording = structure.recording
    events, steps = recording.events, recording.steps
    if not recording.shapes or recording.light:
        return None, []
    found_calls = find_calls(attribution)
    is_matrix = found_calls.of_family(*MATRIX_FAMILIES)
    chosen = np.flatnonzero(is_matrix & (found_calls.step != NONE))
    outermost = pick(np.where(is_matrix, found_calls.event, NONE), found_calls.of_event)
    rows, op, rest = found_calls.event[chosen], found_calls.op[chosen], found_calls.rest[chosen]
    is_backward = found_calls.is_backward[chosen]
    # Backward work joins the row of its forward op, if that op's FLOPs are counted too.
    subject = np.where(is_backward & (pick(outermost, op) != NONE), pick(outermost, op), rows)
    flops = pick(np.array([cost.flops for cost in found_calls.costs], np.float64), found_calls.cost[chosen], np.nan)
    time_ns = _time_ns(attribution, rows, outermost)
    role = np.where(np.isin(rest, list(_ROLES)), rest, NONE)
    is_backward &= role == NONE

    def work(group: Ints, count: int, these: Mask) -> list[FlopCount]:
        known = these & ~np.isnan(flops)
        rated = known & ~np.isnan(time_ns)
        calls, counted, total, timed_ns, rated_flops, rated_ns = (
            np.bincount(group[where], None if weights is None else weights[where], count) / len(steps)
            for where, weights in (
                (these, None),
                (known, None),
                (known, flops),
                (these & ~np.isnan(time_ns), time_ns),
                (rated, flops),
                (rated, time_ns),
            )
        )
        return [
            FlopCount(
                calls=round(float(calls[at]), 3),
                uncounted_calls=round(float(calls[at] - counted[at]), 3),
                flops=float(total[at]) if counted[at] or not calls[at] else None,
                us=ns_to_us(timed_ns[at]) if timed_ns[at] or not calls[at] else None,
                flops_per_s=float(rated_flops[at] / rated_ns[at] * 1e9) if rated_ns[at] else None,
            )
            for at in range(count)
        ]

    site = pick(labels.line, np.where(op != NONE, op, rows))
    group, keys = table_groups([events.name[subject], events.args[subject], events.shape[subject], site, role])
    found = []
    for key, forward, backward in zip(
        keys, work(group, len(keys), ~is_backward), work(group, len(keys), is_backward), strict=True
    ):
        name, args, shape, line, remainder = key
        types = recording.args[args].types if args != NONE else []
        found.append(
            FlopRow(
                op=recording.names[name],
                kind=entry.family.value if (entry := entry_of(recording.names[name])) else "",
                shape=recording.shapes[shape].text if shape != NONE else None,
                dtype=shortened(types[0]).removeprefix("c10::").lower()
                if types and isinstance(types[0], str)
                else None,
                file=labels.sites[line].file if line != NONE else None,
                line=labels.sites[line].line if line != NONE else None,
                role=_ROLES.get(remainder),
                forward=forward,
                backward=backward,
            )
        )
    whole = np.zeros(len(rows), np.int64)
    parts = (~is_backward & (role == NONE), is_backward, role == Rest.RECOMPUTATION)
    totals = Flops(*(work(whole, 1, these)[0] for these in parts))
    return totals, sorted(found, key=lambda row: -((row.forward.us or 0) + (row.backward.us or 0)))


def _time_ns(attribution: Attribution, rows: Ints, outermost: Ints) -> Floats:
    """Return each op's time. On the device's clock that is the work that it launched, or NaN if any is missing."""
    recording, links = attribution.structure.recording, attribution.structure.links
    events = recording.events
    if lacks_its_device(attribution):
        return np.full(len(rows), np.nan)
    if attribution.clock == "host":
        return (events.end_ns[rows] - events.start_ns[rows]).astype(np.float64)
    work = np.flatnonzero(pick(outermost, links.launch) != NONE)
    by_op = np.bincount(outermost[links.launch[work]], events.end_ns[work] - events.start_ns[work], len(events))
    by_op = by_op.astype(np.float64, copy=False)
    lost = outermost[links.lost_launches(recording)]
    by_op[lost[lost != NONE]] = 0
    return np.where(by_op[rows] > 0, by_op[rows], np.nan)
