"""Finds `torch.tensor` on a list, which allocates its result and then stores one number at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from backspan.analysis.attribution.charges import Rest
from backspan.analysis.intervals import Intervals
from backspan.findings import calls, device_waits
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Columns, Ints, Mask, distinct, pick, rows_of
from backspan.model.shapes import dims_text

_FROM_ARRAYS = Advice(
    "tensor_from_list",
    "A tensor is filled from a list, one number at a time",
    "",
    "x = torch.tensor(items)",
    "x = torch.from_numpy(np.stack(items))",
    (
        "The trace does not show whether the items are arrays or lists.",
        "The result keeps the arrays' type.",
    ),
)
# These torch ops are the steps of `torch.tensor`: it allocates, reads any item that is a tensor, converts and finishes.
_ALLOCATE, _READ, _CONVERT, _FINISH = "aten::empty", "aten::item", "aten::to", "aten::lift_fresh"
# A list of fewer numbers, such as a batch's labels, is an ordinary way to make a tensor.
_LEAST_ELEMENTS, _LEAST_READS = 1024, 32
_ALARM_SHARE = 0.15


@dataclass
class _Fills(Columns):
    """Each call of `torch.tensor` on a list."""

    finish: Ints  # Its last op, whose input is the result.
    start_ns: Ints
    end_ns: Ints
    reads: Ints  # How many of the items were tensors.
    site: Ints


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if not evidence.recording.names_that(_FINISH.__eq__).any():
        return
    detailed = evidence.detailed
    fills, profiled = _fills(detailed), _fills(evidence)
    length_ns = fills.end_ns - fills.start_ns
    is_small = detailed.shapes.first[detailed.events.shape[fills.finish]] < _LEAST_ELEMENTS
    is_long = ~is_small | (fills.reads >= _LEAST_READS)
    if not (is_long.any() and len(profiled) and length_ns.sum()):
        return
    site = commonest(fills.site[is_long], length_ns[is_long])
    here = is_long & (fills.site == site)
    # Profiled steps have no shapes, and no lines inside a loader. So they take the share of the detail steps.
    share, spans = float(length_ns[is_long].sum() / length_ns.sum()), Intervals(profiled.start_ns, profiled.end_ns)
    each_us = share * device_waits.by_step(evidence, spans.start_ns, spans.end_ns - spans.start_ns)
    if evidence.on_device:
        lost_us = share * device_waits.idle_during_us(evidence, spans)
    else:
        lost_us = each_us - share * evidence.overhead.within_us(rows_of(spans.cover(evidence.pieces.time_ns)))
    longest = int(np.where(here, length_ns, 0).argmax())
    dims, reads = calls.first_input(detailed, fills.finish[longest]), int(fills.reads[longest])
    result = f", such as one of {dims_text(dims)}," if dims else ","
    facts = [
        f"Tensors are filled from lists {detailed.how_often(is_long)}{result} which takes "
        f"{evidence.part(float(each_us.mean()))}."
    ]
    others = [detailed.place(at) for at in distinct(fills.site[is_long & ~here]).tolist() if at != NONE]
    facts += [f"More of it is at {', '.join(others[:3])}."] * bool(others)
    facts += [f"{reads:,} of the items are tensors, and each is read back as a Python number."] * bool(reads)
    waiting = np.isin(evidence.charges.rest, (Rest.PYTHON, Rest.DATA, Rest.DEVICE_IDLE))
    is_most = each_us.mean() > evidence.mean_us(waiting) / 2
    advice = replace(_advice(dims, reads), explains=("python_time", "data_loading") if is_most else ())
    us = evidence.overhead.typical_us(lost_us)
    yield Candidate(
        advice, us, facts, site, _FINISH if site == NONE else None, _ALARM_SHARE, fix=Fix(host=spans, share=share)
    )


def _fills(evidence: Evidence) -> _Fills:
    events, recording = evidence.events, evidence.recording
    ops = rows_of(calls.is_called(evidence) & (events.lane == recording.steps.lane))

    def named(name: str, rows: Ints) -> Mask:
        return pick(recording.names_that(name.__eq__), pick(events.name, rows), False)

    place = rows_of(~named(_READ, ops))
    rows = ops[place]
    at = rows_of(named(_ALLOCATE, rows[:-2]) & named(_CONVERT, rows[1:-1]) & named(_FINISH, rows[2:]))
    finish = rows[at + 2]
    site = evidence.site_at(events.start_ns[finish]) if recording.marks else evidence.labels.site[finish]
    return _Fills(finish, events.end_ns[rows[at]], events.start_ns[rows[at + 1]], place[at + 1] - place[at] - 1, site)


def _advice(dims: tuple[int, ...] | None, reads: int) -> Advice:
    if reads:
        return replace(
            _FROM_ARRAYS,
            cure=f"Join the {reads:,} tensors with `torch.stack`, which copies them in one op and on their own device.",
            after="x = torch.stack(items).flatten().detach()",
            caveats=("`torch.tensor` drops the items' gradients. Leave out `detach` if they were meant to flow.",),
        )
    if dims and len(dims) == 1:
        return replace(
            _FROM_ARRAYS,
            cure=f"Keep these {dims[0]:,} numbers in a NumPy array from the start, and share its memory with "
            "`torch.from_numpy`. If they never change, make the tensor once, before the loop.",
            after="x = torch.from_numpy(array)",
            caveats=("The tensor and the array then change together.",),
        )
    items = f"the {dims[0]:,} items of {dims_text(dims[1:])} numbers" if dims else "the items"
    return replace(
        _FROM_ARRAYS,
        cure=f"If {items} are arrays, join them with `np.stack`, which copies each whole, and pass the result to "
        "`torch.from_numpy`. If they are lists, make each an array once, where it is stored, or build the tensor with "
        "torch's ops.",
    )
