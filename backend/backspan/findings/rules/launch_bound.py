from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.attribution.device_usage import IdleCause
from backspan.analysis.intervals import Intervals
from backspan.findings import device_waits, host_gaps
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.model.columns import pick
from backspan.model.op_kinds import FrameworkKind
from backspan.model.recording import Kind
from backspan.model.units import duration

_ADVICE = Advice(
    "launch_bound",
    "The host cannot launch kernels fast enough",
    "",
    "model = Model()",
    'model = torch.compile(Model(), mode="reduce-overhead")',
    ("A graph needs fixed shapes, and no synchronisation inside it.",),
)
_LEAST_KERNELS = 20
# A longer gap between kernels has some other cause than the cost of launching.
_LONGEST_GAP_NS = 2_000_000
_ALARM_SHARE = 0.15


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if not evidence.on_device:
        return
    is_kernel = pick(evidence.events.kind == Kind.KERNEL, evidence.pieces.work, False)
    is_kernel &= ~pick(evidence.attribution.structure.roles.is_graph_launch, evidence.pieces.event, False)
    if evidence.count(is_kernel) < _LEAST_KERNELS:
        return
    busy, starved_us = device_waits.busy(evidence), device_waits.idle_us(evidence, IdleCause.SLOW_LAUNCH)
    gap_ns = busy.start_ns[1:] - busy.end_ns[:-1]
    is_short = gap_ns <= _LONGEST_GAP_NS
    short_us = device_waits.by_step(evidence, busy.end_ns[:-1][is_short], gap_ns[is_short])
    paused_us = device_waits.idle_during_us(evidence, host_gaps.find_pauses(evidence))
    lost_us = np.minimum(short_us, starved_us - paused_us) - evidence.overhead.total_us
    kernel_us = float(evidence.pieces.duration_ns[is_kernel].mean()) / 1e3
    overhead = duration(evidence.overhead.total_us.mean())
    source = "as measured" if evidence.overhead.is_measured else "by a guess from the number of events"
    facts = [
        f"The device waits for the host's next launch for {evidence.part(float(starved_us.mean()))}.",
        f"A step launches {evidence.count(is_kernel):,.0f} kernels, which take {duration(kernel_us)} on average.",
        f"The estimate leaves out long pauses, and {overhead} for the profiler, {source}.",
    ]
    launches = evidence.pieces.event[is_kernel]
    name = evidence.commonest_name(launches[launches >= 0]) if (launches >= 0).any() else None
    is_compiled = evidence.recording.names_of_kind(FrameworkKind.COMPILED).any()
    advice = _advice(evidence.count(is_kernel), bool(is_compiled))
    us = evidence.overhead.typical_us(lost_us)
    fix = Fix(host=_launching(evidence))
    yield Candidate(advice, us, facts, name=name, alarm_share=_ALARM_SHARE, timed_by="host", fix=fix)


def _launching(evidence: Evidence) -> Intervals:
    """Return the host's time that a graph would replace: all but its pauses, its loader and its optimizer."""
    activities, steps = evidence.attribution.structure.activities, evidence.recording.steps
    kept = [host_gaps.find_pauses(evidence), activities.data, activities.optimizer]
    kept_ns = Intervals.union(
        np.concatenate([one.start_ns for one in kept]), np.concatenate([one.end_ns for one in kept])
    )
    return Intervals(
        np.append(min(steps.start_ns[0], 0), kept_ns.end_ns), np.append(kept_ns.start_ns, steps.end_ns[-1])
    )


def _advice(kernels: float, is_compiled: bool) -> Advice:
    why = f"The host launches {kernels:,.0f} kernels one by one, and many end before the next is launched."
    if is_compiled:
        cure = (
            f'{why} The model is already compiled, so add `mode="reduce-overhead"`, which replays them as a CUDA graph.'
        )
        return replace(_ADVICE, cure=cure, before="model = torch.compile(Model())")
    cure = f"{why} Let `torch.compile` fuse them and replay them as a CUDA graph, or use a larger batch."
    return replace(_ADVICE, cure=cure)
