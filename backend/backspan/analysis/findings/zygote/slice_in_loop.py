from collections.abc import Iterator

from backspan.analysis.findings.lead import Advice, Lead
from backspan.analysis.findings.zygote.case import SampledCase
from backspan.recording import SUMMING, Work

ADVICE = Advice(
    "slice_in_loop",
    "Indexing in a loop has a pullback of the full size",
    "The gradient of each index is an array as large as the whole, which is then added to the others. Index once "
    "with all the indices, or cut the array once with `eachcol` or `eachslice`.",
    "for i in 1:size(h, 1)\n    acc += h[i, i]\nend",
    "acc = sum(h[diagind(h)])",
    (
        "A `view` has the same pullback, and does not help.",
        "Samples do not count calls: one index into a very large array looks the same.",
    ),
    explains=("gc_pressure",),
)
# Of the function's backward pass to its forward pass.
_LOPSIDED = 3
_MOST_FUNCTIONS = 5


def find(case: SampledCase) -> Iterator[Lead]:
    indexing = case.is_indexing & case.is_backward
    whole_size = (indexing | case.in_rule(SUMMING)) & case.is_backward & ~case.doing(Work.DISPATCH)
    left = whole_size.copy()
    for site in case.sites(whole_size)[:_MOST_FUNCTIONS]:
        function = case.in_function_of(site)
        here, forward = left & function, case.share(function & ~case.is_backward)
        left &= ~function
        if case.share(indexing & function) and case.share(here) > _LOPSIDED * forward:
            evidence = [
                f"Making and summing the gradients of indices takes {case.share(here):.0%} of the time. "
                f"The function's forward pass takes {f'{forward:.1%}' if forward >= 0.001 else 'under 0.1%'}.",
                *case.against_function(),
            ]
            caveats = ("Zygote sums them on a loop's first line, or where a closure is mapped or broadcast.",)
            yield Lead(ADVICE, case.true_us(here), evidence, site, caveats=caveats * case.samples.sites_are_lines)
