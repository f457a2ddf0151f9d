from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.attribution.charges import Rest
from backspan.analysis.intervals import Intervals
from backspan.findings import device_waits
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.optimizers import optimizer_name
from backspan.findings.registry import rule
from backspan.model.columns import NONE, pick
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.optimizers import can_fuse
from backspan.model.recording import Kind

_COMPILED = Advice(
    "unfused_optimizer",
    "An unfused optimizer takes much of the step",
    "",
    "optimizer.step()",
    "update = torch.compile(optimizer.step)  # once, before the loop\nupdate()",
    ("The estimate takes the update to become twice as fast.",),
)
HAVE_FOREACH = ("Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")
# The optimizer's share of the step from which this is listed, and from which it is an alarm on a device and on a CPU. A
# small model on a CPU often spends a third of its step in the optimizer.
_LEAST_SHARE, _DEVICE_ALARM, _HOST_ALARM = 0.15, 0.2, 0.7


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    events, steps = evidence.events, evidence.recording.steps
    is_update = evidence.recording.of_kind(FrameworkKind.OPTIMIZER_STEP) & (events.lane == steps.lane)
    is_update &= evidence.attribution.structure.activities.optimizer.cover(events.start_ns)
    if not is_update.any():
        return
    updates = Intervals.of(events, is_update)
    pieces = (evidence.charges.rest == Rest.OPTIMIZER) & updates.cover(evidence.pieces.time_ns)
    true_us, mean_us = evidence.true_us(pieces), evidence.mean_us(pieces)
    if evidence.on_device:
        true_us += evidence.overhead.typical_us(device_waits.idle_during_us(evidence, updates))
    if true_us < _LEAST_SHARE * evidence.step_us:
        return
    is_op = (events.kind == Kind.OP) & updates.cover(events.start_ns) & (steps.containing(events.start_ns) != NONE)
    is_fused = evidence.recording.of_kind(OpKind.FUSED)
    ops = is_op & (evidence.links.ops.parent == NONE) & evidence.recording.of_kind(OpKind.BASIC_MATH)
    # Plain SGD is one op for each parameter, and leaves nothing to fuse.
    kinds = np.count_nonzero(np.bincount(events.name[ops]))
    if (is_fused & is_op).any() or pick(is_fused, evidence.pieces.work[pieces], False).any() or kinds < 2:
        return
    name = evidence.commonest_name(np.flatnonzero(is_update))
    optimizer = optimizer_name(evidence) or ""
    facts = [f"{optimizer} runs {evidence.count(ops):,.0f} arithmetic ops a step."]
    facts.append(f"{'Their kernels take' if evidence.on_device else 'It takes'} {evidence.part(mean_us)}.")
    if evidence.on_device:
        host_us = device_waits.by_step(evidence, updates.start_ns, updates.end_ns - updates.start_ns)
        facts.append(f"Launching them takes the host {evidence.part(float(host_us.mean()))}.")
    detailed = evidence.detailed
    begins = detailed.recording.of_kind(FrameworkKind.OPTIMIZER_STEP)
    site = commonest(detailed.site_at(detailed.events.start_ns[begins]))
    is_foreach = bool((ops & evidence.recording.of_kind(OpKind.MULTI_TENSOR)).any())
    advice = _advice(optimizer, evidence.count(ops), evidence.on_device, is_foreach)
    alarm_share = (_DEVICE_ALARM if evidence.on_device else _HOST_ALARM) / 2
    fix = Fix(pieces, host=updates, share=0.5)
    # Nearly every optimizer is unfused, and on a device the estimate includes the waits for the host.
    yield Candidate(advice, true_us / 2, facts, site, name, alarm_share, timed_by="host", fix=fix)


def _advice(optimizer: str, ops: float, on_device: bool, is_foreach: bool) -> Advice:
    why = f"{optimizer}'s update runs as {ops:,.0f} ops, and goes over each parameter several times."
    made = f"optimizer = torch.optim.{optimizer}(model.parameters(), lr=lr"
    if can_fuse(optimizer, on_device=on_device):
        return replace(
            _COMPILED,
            cure=f"{why} With `fused=True` it goes over each once.",
            before=f"{made})",
            after=f"{made}, fused=True)",
            caveats=(*_COMPILED.caveats, "It needs torch's own class, and dense floating-point gradients."),
        )
    if optimizer in HAVE_FOREACH and on_device and not is_foreach:
        cure = f"{why} With `foreach=True` each op takes all the parameters, so there are far fewer kernels."
        return replace(_COMPILED, cure=cure, before=f"{made})", after=f"{made}, foreach=True)")
    return replace(
        _COMPILED,
        cure=f"{why} Torch has no fused version of it for this hardware, so compile its `step`.",
        caveats=(*_COMPILED.caveats, "With a scheduler, pass `lr` as a tensor, or each new rate compiles again."),
    )
