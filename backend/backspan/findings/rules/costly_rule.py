from collections.abc import Iterator
from dataclasses import replace

from backspan.findings.candidate import NEVER, Advice, Candidate
from backspan.findings.registry import rule
from backspan.findings.sampled_evidence import SUSPICIOUS_MULTIPLE, USUAL_MULTIPLE, SampledEvidence
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.samples import Work

ADVICE = Advice(
    "costly_rule",
    "One rule takes most of the gradient",
    "Call it less often or on less data, or write this part with operations on whole arrays. Or put the part into a "
    "function with an `rrule` of its own.",
    "total = sum(map(t -> a * t * t, points))",
    "total = a * sum(abs2, points)",
    ("The estimate assumes that the gradient comes down to its usual multiple of the function.",),
)
_JOINING = Advice(
    "repeated_concatenation",
    "Joining arrays takes much of the gradient",
    "An array that grows by `vcat`, `hcat` or `cat` is copied whole in every round, in both passes. Write the parts "
    "into a `Zygote.Buffer`. If they do not depend on each other, make them with `map` and join them once with "
    "`reduce(vcat, parts)`.",
    "for t in 1:n\n    u = step(u)\n    out = vcat(out, u)\nend",
    "parts = Zygote.Buffer(u, length(u), n)\nfor t in 1:n\n    u = step(u)\n    parts[:, t] = u\nend\n"
    "out = vec(copy(parts))",
    ("Samples do not count calls: one join of very large arrays looks the same.",),
    explains=("gc_pressure",),
)
_MOST, _MUCH_JOINING = 0.5, 0.25


@rule(SampledEvidence)
def find(evidence: SampledEvidence) -> Iterator[Candidate]:
    joining = evidence.of_kind(OpKind.CONCATENATE)
    is_joining = evidence.share(joining) >= _MUCH_JOINING
    # Other findings name the causes of dispatch and of indexing, and BLAS is work that is needed.
    plain = ~evidence.doing(Work.BLAS, Work.DISPATCH) & ~evidence.is_indexing & ~evidence.of_kind(OpKind.PRODUCT)
    name, pieces = evidence.costliest_rule(joining if is_joining else plain)
    share, site = evidence.share(pieces), evidence.costliest_site(pieces)
    backward = evidence.share(pieces & evidence.is_backward)
    facts = [f"`{name}` takes {share:.0%} of the time, with its GC, and {backward:.0%} in the backward pass alone."]
    facts += [*evidence.other_sites(pieces), *evidence.against_function()]
    if is_joining:
        yield Candidate(_JOINING, evidence.true_us(joining), facts, site)
    elif share >= _MOST:
        advice = replace(ADVICE, title=f"`{name}` takes most of the gradient")
        multiple = evidence.report.gradient.multiple or 0
        # A pullback for each element costs many times the function even at its best.
        if multiple >= SUSPICIOUS_MULTIPLE and not (pieces & evidence.of_kind(FrameworkKind.MAPPING_RULE)).any():
            yield Candidate(advice, min(share, 1 - USUAL_MULTIPLE / multiple) * evidence.step_us, facts, site)
        else:
            yield Candidate(replace(advice, caveats=()), None, facts, site, alarm_share=NEVER)
