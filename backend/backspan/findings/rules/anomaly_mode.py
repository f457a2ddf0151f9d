from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.intervals import Intervals
from backspan.findings import device_waits
from backspan.findings.candidate import GENERAL, Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.overhead import median
from backspan.findings.own_time import self_ns
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Ints, Mask, pick, rows_of
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.units import duration

ADVICE = Advice(
    "anomaly_mode",
    "Autograd's anomaly mode is on",
    "Anomaly mode stores a Python traceback with every node, and checks every gradient for NaN. Remove this switch, "
    "or turn it on only to replay a step that failed.",
    "torch.autograd.set_detect_anomaly(True)",
    "torch.autograd.set_detect_anomaly(args.debug)",
    ("A NaN then no longer raises an error. `clip_grad_norm_(..., error_if_nonfinite=True)` checks once a step.",),
    explains=(GENERAL, "hidden_sync", "launch_bound", "python_time", "slow_custom_backward"),
)
_NO_LINE = (
    "Anomaly mode stores a Python traceback with every node, and checks every gradient for NaN. Search the code for "
    "`detect_anomaly`, which is also an option of some trainers, and turn it off."
)
# What an op that makes a node takes by itself, and the most that a traceback is believed to take.
_OP_NS, _MOST_TRACEBACK_NS = 5_000, 2_000_000


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    switch = next((one for one in evidence.recording.observed.state.switches if one.name == "anomaly"), None)
    verdicts = evidence.recording.of_kind(FrameworkKind.ANOMALY_CHECK)
    if not (switch or verdicts.any()):
        return
    checks = _checks(evidence, verdicts)
    if not (switch or checks.any()):
        return
    makers = rows_of(evidence.links.is_maker)
    makers = makers[evidence.recording.steps.containing(evidence.events.start_ns[makers]) != NONE]
    each_ns = _traceback_ns(evidence, makers)
    tracebacks_us = device_waits.by_step(evidence, evidence.events.start_ns[makers], np.full(len(makers), each_ns))
    pieces = pick(evidence.links.ops.inside(checks), evidence.pieces.event, False)
    facts = []
    if checks.any():
        facts += [f"Checking gradients for NaN takes {evidence.part(evidence.mean_us(pieces))}."]
    if each_ns:
        facts += [
            f"Storing a traceback takes about {duration(each_ns / 1e3)} of the host's time for each of "
            f"{len(makers) / evidence.step_count:,.0f} nodes a step: {duration(float(tracebacks_us.mean()))} in all."
        ]
    if evidence.on_device:
        # Each check waits for the device, which then has nothing queued until the next node is launched.
        passes = evidence.attribution.structure.activities.backward
        start_ns = evidence.events.start_ns[makers]
        idle_us = device_waits.idle_during_us(evidence, Intervals.union(start_ns, start_ns + each_ns))
        idle_us += device_waits.idle_during_us(evidence, passes) if checks.any() else 0
        recoverable_us = evidence.true_us(pieces) + evidence.overhead.typical_us(idle_us)
        facts += [f"The device is idle for {duration(float(idle_us.mean()))} during the tracebacks and checked passes."]
    else:
        recoverable_us = evidence.true_us(pieces) + evidence.overhead.typical_us(tracebacks_us)
    at = switch.site if switch else None
    name = evidence.commonest_name(rows_of(verdicts & checks)) if (verdicts & checks).any() else None
    is_small = recoverable_us < 0.03 * evidence.step_us
    advice = ADVICE if at else replace(ADVICE, cure=_NO_LINE)
    tracebacks = Intervals.union(evidence.events.start_ns[makers] - each_ns, evidence.events.start_ns[makers] + each_ns)
    fix = Fix(pieces, host=tracebacks, share=1, syncs=evidence.links.ops.inside(checks)) if evidence.on_device else None
    yield Candidate(advice, None if is_small else recoverable_us, facts, name=name, alarm_share=0.05, at=at, fix=fix)


def _checks(evidence: Evidence, verdicts: Mask) -> Mask:
    """Return the ops with which the engine checks a node's results: each verdict, and the ops before and after it."""
    parent, lane = evidence.links.ops.parent, evidence.events.lane
    rows = rows_of(pick(evidence.recording.of_kind(FrameworkKind.NODE_WRAPPER), parent, False))
    rows = rows[np.lexsort((evidence.events.start_ns[rows], lane[rows]))]
    at = rows_of(verdicts[rows])
    at = at[(at > 0) & (at < len(rows) - 1)]
    checks = np.zeros(len(parent), np.bool_)
    checks[rows[np.concatenate([at - 1, at, at + 1])]] = True
    return checks


def _traceback_ns(evidence: Evidence, makers: Ints) -> int:
    """Estimate one traceback's time from the views that made a node, as those do no other work."""
    if not len(makers):
        return 0
    own_ns = self_ns(evidence)[makers]
    is_view = evidence.recording.of_kind(OpKind.VIEW)[makers]
    # If the mode is on for only some of the ops, the median may hide it. That errs towards too small a cost.
    typical_ns = median(own_ns[is_view].astype(np.float64)) if is_view.any() else float(own_ns.min())
    return int(min(max(typical_ns - _OP_NS, 0), _MOST_TRACEBACK_NS))
