from collections.abc import Iterator
from dataclasses import replace

from backspan.findings.candidate import Advice, Candidate
from backspan.findings.registry import rule
from backspan.findings.sampled_evidence import SampledEvidence
from backspan.model.op_kinds import OpKind

ADVICE = Advice(
    "slice_in_loop",
    "Indexing in a loop has a pullback of the full size",
    "the gradient of each index is an array as large as the whole, which is then added to the others. Index once "
    "with all the indices, or run over the slices with `map` or `foldl`: `foldl(step, eachcol(x); init = h)`.",
    "for i in 1:size(h, 1)\n    acc += h[i, i]\nend",
    "acc = sum(h[diagind(h)])",
    (
        "A `view` does not help, nor does `for` over `eachcol` or a vector, which indexes it in each turn.",
        "Samples do not count calls: one index into a very large array looks the same.",
    ),
    explains=("gc_pressure", "costly_rule"),
)
# The gradients of indexing must take this many times as long as their function's forward pass.
_LEAST_RATIO = 3
# Summing a weight's gradients takes at most this many times as long as the products that use it, in both passes.
_MOST_FOR_WEIGHTS = 4
# Summing the gradients of slices takes at most this many times as long as creating them.
_MOST_SUMMING = 2
_MOST_FUNCTIONS = 5


@rule(SampledEvidence)
def find(evidence: SampledEvidence) -> Iterator[Candidate]:
    making = evidence.is_indexing & evidence.is_backward
    left = (making | evidence.of_kind(OpKind.ADD)) & evidence.is_backward
    for site in evidence.sites(left)[:_MOST_FUNCTIONS]:
        function = evidence.in_function_of(site)
        here, left = left & function, left & ~function
        made, forward = evidence.share(here & making), evidence.share(function & ~evidence.is_backward)
        share = evidence.share(here)
        # The gradients of a weight that a loop reuses are summed too, and samples do not show whose gradient a sum is.
        if share < _MOST_FOR_WEIGHTS * evidence.share(function & evidence.of_kind(OpKind.PRODUCT)):
            share = min(share, (1 + _MOST_SUMMING) * made)
        if made and share > _LEAST_RATIO * forward:
            facts = [
                f"Making and summing the gradients of indices takes about {share:.0%} of the time. "
                f"The function's forward pass takes {f'{forward:.1%}' if forward >= 0.001 else 'under 0.1%'}.",
                *evidence.against_function(),
            ]
            caveats = ("Zygote sums them on a loop's first line, or where a closure is mapped or broadcast.",)
            advice = replace(ADVICE, cure=f"In `{evidence.samples.sites[site].function}`, {ADVICE.cure}")
            yield Candidate(
                advice, share * evidence.step_us, facts, site, caveats=caveats * evidence.samples.sites_are_lines
            )
