"""Finds hand-written code that spends the step on copies and on passes over memory."""

from collections.abc import Iterator
from dataclasses import replace

from backspan.analysis.bounds.account import Spending
from backspan.analysis.bounds.formulas.table import Family
from backspan.findings.candidate import Advice
from backspan.findings.general.similarities import on_similarities
from backspan.findings.general.step_work import StepWork, costliest_site, op_names, split, total_us
from backspan.findings.general.suspect import Suspect
from backspan.model.columns import NONE
from backspan.model.units import size

_PASSES = Advice(
    "memory_passes",
    "Copies and passes over memory take much of the step",
    "Each op reads and writes whole tensors. Select or reduce before the elementwise work where you can, and use the "
    "built-in op where there is one, such as `F.cross_entropy`, `F.layer_norm` or `torch.logsumexp`. Otherwise fuse "
    "the code with `torch.compile`.",
    "loss = -(F.one_hot(target, logits.shape[1]) * logits.softmax(1).log()).sum(1).mean()",
    "loss = F.cross_entropy(logits, target)",
)
_COPIES = replace(
    _PASSES,
    cure="Most of it is copying and filling, which computes nothing. Use views in place of copies, write only the part "
    "that changes, and make constants and conversions once before the loop.",
    before="queue = torch.cat([queue[len(new) :], new])",
    after="queue[at : at + len(new)] = new",
)
_LISTED, _ALARM = 0.3, 0.3
_KEPT = 0.35
# Fusing does nothing for these ops.
_AS_THEY_ARE = (Family.SOFTMAX, Family.INDEXING, Family.SORTING)


def find(work: StepWork) -> Iterator[Suspect]:
    if not (work.has_lines and work.has_model):
        return
    passes = [one for one in work.groups if one.work in (Spending.MEMORY, Spending.COPY) and one.site != NONE]
    similarities = on_similarities(work)
    own = [one for one in passes if not one.is_layer and one.family not in _AS_THEY_ARE and one not in similarities]
    for groups in split(own, work.function_of).values():
        if work.share(groups) < _LISTED:
            return
        time_us = total_us(groups)
        advice = _COPIES if total_us(one for one in groups if one.work is Spending.COPY) > time_us / 2 else _PASSES
        facts = [f"Passes and copies, mostly for {op_names(groups)}, take {work.evidence.part(time_us)}."]
        if moved := sum((one.read_bytes or 0) + (one.written_bytes or 0) for one in groups):
            facts.append(f"They move at least {size(moved)} a step, in {sum(one.calls for one in groups):,.0f} ops.")
        on = f" on {groups[0].shape.text}" if groups[0].shape and not groups[0].is_backward else ""
        cure = f"Start with {groups[0].op_text}{on}. {advice.cure}"
        saved_us = work.unprofiled_us(time_us * (1 - _KEPT))
        yield Suspect(replace(advice, cure=cure), groups, costliest_site(groups), saved_us, facts, _ALARM)
