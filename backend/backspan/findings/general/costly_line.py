"""Finds a hand-written line that takes much of the step and many times its least time, for any mix of causes."""

from collections.abc import Iterator
from dataclasses import replace

from backspan.analysis.bounds.formulas.table import Family
from backspan.findings.candidate import Advice
from backspan.findings.general.similarities import on_similarities
from backspan.findings.general.step_work import StepWork, op_names, split, total_us
from backspan.findings.general.suspect import Suspect
from backspan.model.units import size

_ADVICE = Advice(
    "above_bound",
    "A line takes many times as long as the hardware needs",
    "Look for a built-in op that does all of the line's work, and move what does not change out of the loop. "
    "Otherwise fuse the line with `torch.compile`.",
    "out = (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()",
    "out = F.layer_norm(x, x.shape[-1:])",
)
_LISTED = 0.4
# The line takes at least the first multiple of its least time, and a rewrite is assumed to take the second. Both are
# beyond the run's own slowdown.
_SLOW, _ORDINARY = 4, 2
_LEAST_KEPT = 0.25


def find(work: StepWork) -> Iterator[Suspect]:
    if not (work.has_lines and work.has_model and work.has_true_rates):
        return
    similarities = on_similarities(work)
    own = [one for one in work.groups if not one.is_layer and one not in similarities]
    for site, groups in split(own, lambda one: one.site).items():
        if work.share(groups) < _LISTED:
            return
        row, time_us = work.line(site), total_us(groups)
        # Random access and sorting never come near the memory roof.
        if total_us(one for one in groups if one.family in (Family.INDEXING, Family.SORTING)) > time_us / 3:
            continue
        if not (row and row.bound and row.least_us) or any(one.varies for one in groups):
            continue
        modelled_us, least_us = min(row.bound.modelled_us, time_us), work.slowdown(groups) * row.least_us
        if modelled_us < max(_SLOW * least_us, time_us / 2):
            continue
        factor = row.bound.modelled_us / row.least_us
        facts = [f"Its ops, mostly {op_names(groups)}, take {factor:,.0f} times their least time."]
        if (row.bound.temporary_bytes or 0) > row.bound.forward.bytes:
            temporary, needed = size(row.bound.temporary_bytes or 0), size(row.bound.forward.bytes)
            facts.append(f"It writes {temporary} of temporaries for {needed} of inputs and outputs.")
        saved_us = work.unprofiled_us(modelled_us - max(_ORDINARY * least_us, _LEAST_KEPT * modelled_us))
        advice = replace(_ADVICE, cure=f"Most of its time is in {op_names(groups)}. {_ADVICE.cure}")
        yield Suspect(advice, groups, site, saved_us, facts, alarm_share=0.3)
