from collections.abc import Iterator
from dataclasses import replace

from backspan.analysis.attribution.charges import Rest
from backspan.findings.candidate import NEVER, Advice, Candidate, Fix
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.installed_packages import package_of
from backspan.findings.registry import rule
from backspan.model.columns import NONE, pick
from backspan.model.units import duration, size

_FEWER = Advice(
    "costly_recomputation",
    "Checkpoints repeat the forward pass",
    "",
    "for block in blocks:\n    x = checkpoint(block, x, use_reentrant=False)",
    "for i, block in enumerate(blocks):\n    x = checkpoint(block, x, use_reentrant=False) if i % 2 else block(x)",
    ("The estimate is for no checkpoints at all, whose activations may not fit.",),
)
# Recomputing the forward pass once is the purpose of a checkpoint. Beyond this multiple, work is being repeated.
_REPEATED = 1.5


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    again = evidence.charges.rest == Rest.RECOMPUTATION
    if not again.any():
        return
    again_us, forward_us = (
        evidence.mean_us(again),
        evidence.mean_us((evidence.charges.op != NONE) & ~evidence.charges.is_backward),
    )
    facts = [f"Recomputation takes {evidence.part(again_us)}. The forward ops themselves take {duration(forward_us)}."]
    facts += [f"{pool.name} memory peaks at {size(pool.peak_bytes)}." for pool in evidence.report.memory[:1]]
    # Leave out the Python time between the ops, because `forward_us` does not include it either.
    in_ops = again & pick(evidence.links.is_recomputed, evidence.pieces.event, False)
    ops = evidence.pieces.event[in_ops]
    site = commonest(pick(evidence.labels.site, ops), evidence.pieces.duration_ns[in_ops])
    # Inside an installed package, the costliest line does not show where checkpointing is switched on.
    package = package_of(evidence.recording.origin, evidence.labels.sites[site].file) if site != NONE else None
    if package:
        site = NONE
        facts.append(f"The repeated lines are in {package}, where checkpointing is usually an option to set.")
    name = evidence.commonest_name(evidence.links.node[ops]) if site == NONE else None
    is_repeated = 0 < _REPEATED * forward_us < evidence.mean_us(in_ops)
    advice = _advice(evidence.mean_us(in_ops) / forward_us if is_repeated else None, package)
    candidate = Candidate(advice, evidence.true_us(again), facts, site, name, NEVER, fix=Fix(again))
    yield replace(candidate, alarm_share=0.1, timed_by=evidence.attribution.clock) if is_repeated else candidate


def _advice(repeats: float | None, package: str | None) -> Advice:
    if repeats:
        return replace(
            _FEWER,
            cure=f"The repeated ops take {repeats:.1f} times as long as the forward ops, and one checkpoint "
            "repeats them "
            "once. Do not nest checkpoints, and run one backward pass over each.",
            before="def outer(x):\n    return checkpoint(block, x, use_reentrant=True)\n\n"
            "x = checkpoint(outer, x, use_reentrant=True)",
            after="x = checkpoint(block, x, use_reentrant=False)",
        )
    why = "Checkpointing trades time for memory."
    if package:
        return replace(_FEWER, cure=f"{why} If the activations fit, turn it off in {package}, or for some blocks.")
    return replace(_FEWER, cure=f"{why} If memory allows, checkpoint fewer blocks: every second one halves this time.")
