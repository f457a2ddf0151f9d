from collections.abc import Iterator
from dataclasses import replace

from backspan.findings.candidate import Advice, Candidate
from backspan.findings.registry import rule
from backspan.findings.sampled_evidence import SampledEvidence
from backspan.model.op_kinds import OpKind
from backspan.model.samples import Work
from backspan.model.units import size

ADVICE = Advice(
    "gc_pressure",
    "Garbage collection takes much of the gradient",
    "Zygote does not fuse broadcasts: each dot makes an array in the forward pass and more in the backward pass. "
    "Broadcast one scalar function instead, use `Float32`, or write an `rrule` that reuses its arrays.",
    "y = a .* exp.(-x .^ 2) .+ b",
    "bump(a, x, b) = a * exp(-x^2) + b\ny = bump.(a, x, b)",
    (
        "A collection lands on whichever allocation sets it off, so the line is where most bytes are likely made.",
        "The estimate is all the time in GC, and some of it will remain.",
    ),
)
_NOT_BROADCASTS = replace(
    ADVICE,
    cure="Make fewer or smaller arrays here: use `Float32`, move what does not change out of the gradient, or write "
    "an `rrule` that reuses its arrays.",
    before="x = rand(n)",
    after="x = rand(Float32, n)",
)
_ALARM_SHARE = 0.2
_MUCH = 0.3


@rule(SampledEvidence)
def find(evidence: SampledEvidence) -> Iterator[Candidate]:
    collecting = evidence.doing(Work.GC)
    facts = [f"{evidence.share(collecting):.0%} of the time is garbage collection."]
    if evidence.samples.allocated_bytes is not None:
        facts.append(f"One gradient allocates {size(evidence.samples.allocated_bytes)}.")
    if evidence.share(collecting) < _ALARM_SHARE / 2:
        return
    name, pieces = evidence.costliest_rule(collecting)
    if evidence.share(pieces) >= evidence.share(collecting) / 2:
        facts.append(f"Most of it is set off by `{name}`.")
    in_broadcasts = evidence.share(collecting & evidence.of_kind(OpKind.ELEMENTWISE)) / evidence.share(collecting)
    advice = ADVICE if in_broadcasts >= _MUCH else _NOT_BROADCASTS
    facts += evidence.other_sites(collecting)
    yield Candidate(
        advice, evidence.true_us(collecting), facts, evidence.costliest_site(collecting), None, _ALARM_SHARE
    )
