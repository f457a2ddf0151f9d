from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.intervals import Intervals
from backspan.findings import device_waits
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Ints, Mask, pick, rows_of
from backspan.model.op_kinds import DeviceKind, FrameworkKind
from backspan.model.recording import Kind
from backspan.model.units import duration

PAGEABLE = Advice(
    "host_device_copies",
    "Copies from pageable memory hold up the device",
    "A copy from pageable memory is slower, and blocks the host. Let the loader pin its batches, and copy without "
    "blocking. Send small types, and convert them on the device.",
    "loader = DataLoader(dataset, batch_size)\nx = x.to(device)",
    "loader = DataLoader(dataset, batch_size, pin_memory=True)\nx = x.to(device, non_blocking=True)",
    ("Pinning alone recovers a part. The estimate is for copies that also overlap with compute.",),
)
_WITHOUT_LOADER = replace(
    PAGEABLE,
    cure="A copy from pageable memory is slower, and blocks the host. Keep the source in pinned memory and "
    "copy without "
    "blocking, or move what does not change to the device once.",
    before="x = source.to(device)",
    after="source = source.pin_memory()  # once, before the loop\nx = source.to(device, non_blocking=True)",
)
PINNED = replace(
    PAGEABLE,
    title="Copies between host and device are not overlapped",
    cure="Start each ahead of time on a stream of its own, so that it overlaps with compute. Or keep "
    "tensors on the device, or send smaller types.",
    before="x = x.to(device, non_blocking=True)",
    after="with torch.cuda.stream(side):\n    following = following.to(device, non_blocking=True)\n"
    "train(x)\ntorch.cuda.current_stream().wait_stream(side)",
    caveats=("A tensor that crosses streams needs `record_stream`, or its memory may be reused too early.",),
)
_TO_THE_HOST = replace(
    PAGEABLE,
    title="Copies to the host hold up the device",
    cure="Reduce results on the device before you fetch them, or copy them into pinned memory without blocking, on a "
    "stream of their own.",
    before="result = out.cpu()",
    after="result = torch.empty(out.shape, dtype=out.dtype, pin_memory=True)\nresult.copy_(out, non_blocking=True)",
    caveats=("Synchronise before you read the result.", *PAGEABLE.caveats),
)
_BLOCKING_TITLE = "Copies that block the host hold up the device"
_MAY_BE_PINNED = "The trace does not say whether the memory is pinned. If it is, only `non_blocking=True` is missing."
# A shorter copy can be over before even an asynchronous call returns.
_LEAST_BLOCKING_NS = 50_000
# Pinning memory is so easy that a smaller gain is worth an alarm.
_PAGEABLE_ALARM = 0.05


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if not evidence.on_device:
        return
    events, pieces = evidence.events, evidence.pieces
    is_transfer = evidence.recording.of_kind(DeviceKind.COPY_TO_DEVICE, DeviceKind.COPY_TO_HOST)
    crossing = pick((events.kind == Kind.COPY) & is_transfer, pieces.work, False)
    if not crossing.any():
        return
    is_pageable = pick(evidence.recording.of_kind(DeviceKind.PAGEABLE_COPY), pieces.work, False)
    # ROCm's traces do not name the kind of host memory. A copy from pageable memory shows by holding up its call.
    blocks = crossing & ~is_pageable & _holds_its_call(evidence)
    kernels = Intervals.of(events, events.kind == Kind.KERNEL)
    for advice, these, is_inferred in (
        (PAGEABLE, crossing & is_pageable, False),
        (PAGEABLE, blocks, True),
        (PINNED, crossing & ~is_pageable & ~blocks & device_waits.delays_queue(evidence), False),
    ):
        rows = rows_of(these)
        if not len(rows):
            continue
        copies = pieces.work[rows]
        start_ns, end_ns = events.start_ns[copies], events.end_ns[copies]
        exposed_ns = end_ns - start_ns - kernels.covered_ns(start_ns, end_ns)
        exposed_us = np.bincount(pieces.step[rows], exposed_ns, evidence.step_count) / 1e3
        costliest = commonest(events.name[copies], exposed_ns)
        name = evidence.recording.names[costliest]
        facts = [
            f"Copies such as `{name}` run {evidence.how_often(these)}, "
            f"and take {evidence.part(evidence.mean_us(these))}.",
            f"No kernel runs during {duration(exposed_us.mean())} of that.",
        ]
        alarm_share = _PAGEABLE_ALARM if advice is PAGEABLE else 0.1
        is_to_host = evidence.recording.names_of_kind(DeviceKind.COPY_TO_HOST)[costliest]
        cure = _fitted(evidence, _TO_THE_HOST if is_to_host else advice, copies[events.name[copies] == costliest])
        if is_inferred and not is_to_host:
            cure = replace(cure, title=_BLOCKING_TITLE, caveats=(_MAY_BE_PINNED, *cure.caveats))
        us, site = evidence.overhead.typical_us(exposed_us), evidence.costliest_site(these)
        yield Candidate(cure, us, facts, site, name, alarm_share, fix=Fix(these, share=1, keeps_launches=True))


def _holds_its_call(evidence: Evidence) -> Mask:
    """Return the pieces whose work was at least half done when the call that launched it returned."""
    events, work, call = evidence.events, evidence.pieces.work, evidence.pieces.event
    duration_ns = pick(events.duration_ns, work, 0)
    done_ns = pick(events.end_ns, call, 0) - pick(events.start_ns, work, 0)
    found: Mask = (call != NONE) & (duration_ns >= _LEAST_BLOCKING_NS) & (2 * done_ns >= duration_ns)
    return found


def _fitted(evidence: Evidence, advice: Advice, copies: Ints) -> Advice:
    if advice is PAGEABLE and not evidence.recording.names_of_kind(FrameworkKind.LOADER_FETCH).any():
        advice = _WITHOUT_LOADER
    count, each = len(copies) / evidence.step_count, duration(evidence.events.duration_ns[copies].mean() / 1e3)
    seen = (
        f"A step makes {count:,.0f} such copies, of {each} on average." if count >= 1.5 else f"The copy takes {each}."
    )
    return replace(advice, cure=f"{seen} {advice.cure}")
