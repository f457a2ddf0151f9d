"""Finds a step that computes mostly in fp64, as one does whose data came from NumPy."""

from collections.abc import Iterator
from dataclasses import replace

from backspan.findings.candidate import Advice
from backspan.findings.general.step_work import StepWork, costliest_site, op_names, total_us
from backspan.findings.general.suspect import Suspect

_ADVICE = Advice(
    "double_precision",
    "Much of the step computes in fp64",
    "NumPy's arrays are fp64 by default, and one such tensor promotes all that it meets. Unless you need the "
    "precision, convert the data with `float`, and leave the model in fp32.",
    "x = torch.from_numpy(array)",
    "x = torch.from_numpy(array).float()",
    ("fp32 keeps about seven digits, and an ill-conditioned problem can need more.",),
)
_LISTED = 0.3


def find(work: StepWork) -> Iterator[Suspect]:
    groups = [one for one in work.groups if one.dtype == "fp64" and one.least_us and one.least_us > one.calls]
    if work.share(groups) >= _LISTED:
        time_us = total_us(groups)
        facts = [f"Ops in fp64, mostly {op_names(groups)}, take {work.evidence.part(time_us)}."]
        on = f" on {groups[0].shape.text}" if groups[0].shape else ""
        advice = replace(_ADVICE, cure=f"{groups[0].op_text}{on} runs in fp64. {_ADVICE.cure}")
        # fp32 moves half the bytes, and no hardware computes it more slowly.
        yield Suspect(advice, groups, costliest_site(groups), work.unprofiled_us(time_us / 2), facts, is_counted=True)
