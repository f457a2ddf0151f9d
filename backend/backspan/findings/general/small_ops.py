"""Finds a Python loop whose ops are too small to be worth their calls."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.sums import group_by
from backspan.findings import calls
from backspan.findings.candidate import Advice
from backspan.findings.general.step_work import Group, StepWork, op_names, split, total_us
from backspan.findings.general.suspect import Suspect
from backspan.model.columns import NONE, rows_of
from backspan.model.op_kinds import OpKind
from backspan.model.units import duration

_ADVICE = Advice(
    "many_small_ops",
    "A loop runs many small ops",
    "If its rounds are independent, give the ops a batch dimension or use `torch.vmap`. If it goes over parameters, "
    "use `torch._foreach_add_` and its like. If each round needs the last, look for a built-in such as `cumsum` or "
    "`nn.LSTM`, or compile the loop's body with `torch.compile`.",
    "out = torch.stack([row @ w for row in rows])",
    "out = rows @ w",
)
_ON_SCALARS = replace(
    _ADVICE,
    cure="Each round works on single numbers, as when a `for` loop or one of Python's own functions goes over a "
    "tensor. Use the tensor's methods, such as `sum`, `max` and `any`.",
    before="total = sum(x)",
    after="total = x.sum(0)",
)
_LEAST_ROUNDS = 12
# The loop takes at least this multiple of its ops' least time, beyond the run's own slowdown.
_SLOW = 4
_ORDINARY = 2


def find(work: StepWork) -> Iterator[Suspect]:
    evidence = work.evidence
    if evidence.on_device or not work.has_lines:
        return
    rounds = _rounds(work)
    looped = [one for one in work.groups if rounds.get(one.site, 0) >= _LEAST_ROUNDS]
    for groups in split(looped, work.function_of).values():
        sites = sorted({one.site for one in groups})
        rows = {site: row for site in sites if (row := work.line(site))}
        time_us = sum(row.total_us for row in rows.values())
        python_us = sum(row.python_us or 0 for row in rows.values())
        if time_us < Suspect.LISTED_SHARE * work.report.steps.mean_us:
            continue
        if time_us < _SLOW * (least_us := work.slowdown(groups) * _least_us(groups)):
            continue
        site = max(rows, key=lambda one: rows[one].total_us)
        count = sum(one.calls for one in groups)
        facts = [
            f"The loop runs about {rounds[site]:,.0f} rounds a step, and takes {evidence.part(time_us)}.",
            f"Its {count:,.0f} ops, mostly {op_names(groups)}, compute for {duration(total_us(groups) / count)} each.",
        ]
        true_us = evidence.true_us(np.isin(evidence.site_of, sites)) + work.unprofiled_us(python_us)
        advice = _ADVICE if groups[0].input_elements or not groups[0].shape else _ON_SCALARS
        cure = f"Do the work of the {rounds[site]:,.0f} rounds in a few large ops. {advice.cure}"
        saved_us = max(true_us - _ORDINARY * work.unprofiled_us(least_us), 0)
        # Where the ops outweigh the Python around them, that Python is only the cost of calling them. A loop that
        # reads numbers out of a tensor has a better cure under that finding.
        reads = evidence.recording.of_kind(OpKind.READ_NUMBER) & np.isin(evidence.labels.site, sites)
        explains = ("python_time",) if python_us < time_us / 2 and evidence.count(reads) < _LEAST_ROUNDS else ()
        advice = replace(advice, cure=cure, explains=explains)
        yield Suspect(advice, groups, site, saved_us, facts, alarm_share=0.3, is_counted=True)


def _least_us(groups: list[Group]) -> float:
    """Return the least time of the same work in large ops, which would read shared weights only once."""
    return sum((one.least_us or 0) / (one.calls if _is_thin_product(one) else 1) for one in groups)


def _is_thin_product(group: Group) -> bool:
    """Tell whether a product does so little with each value that it is a matrix times a vector or two."""
    return group.is_matrix_work and (group.flops or 0) < (group.read_bytes or 0) + (group.written_bytes or 0)


def _rounds(work: StepWork) -> dict[int, float]:
    """Return how often each line repeats an op within one module, so that a stack of layers is no loop."""
    detailed = work.evidence.detailed
    ops = rows_of(calls.is_called(detailed) & (detailed.labels.site != NONE))
    group, keys = group_by([detailed.labels.site[ops], detailed.labels.module[ops], detailed.events.name[ops]])
    counts = np.bincount(group, minlength=len(keys)) / detailed.step_count / (work.report.gradient.micro_batches or 1)
    rounds: dict[int, float] = {}
    for (site, _, _), count in zip(keys, counts.tolist(), strict=True):
        rounds[site] = max(rounds.get(site, 0), count)
    return rounds
