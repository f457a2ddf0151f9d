"""Finds steps that spend their time in Python's garbage collector."""

import statistics
from collections.abc import Iterator

import numpy as np

from backspan.findings import line_python
from backspan.findings.candidate import Advice, Candidate
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.model.observed.python_calls import COLLECTION

CALLED = Advice(
    "gc_pressure",
    "The step calls the garbage collector",
    "`gc.collect` visits every object of the process, and a tensor is freed without it as soon as nothing refers to "
    "it. Remove the call, or make it once an epoch.",
    "for batch in batches:\n    train(batch)\n    gc.collect()",
    "for batch in batches:\n    train(batch)\ngc.collect()",
    ("Tensors that are part of a reference cycle then stay until Python's next collection.",),
)
AUTOMATIC = Advice(
    "gc_pressure",
    "Garbage collection takes much of the step",
    "The step keeps many new Python objects, and each few hundred set off a collection. Hold the values in a tensor or "
    "an array instead. Or call `gc.freeze` after set-up, so that collections skip what exists by then, and raise the "
    "threshold with `gc.set_threshold`.",
    "for batch in batches:\n    train(batch)",
    "gc.freeze()\ngc.set_threshold(100_000)\nfor batch in batches:\n    train(batch)",
    ("The estimate is all the time in collections, and some of it will remain.",),
)
_LISTED_SHARE, _ALARM_SHARE = 0.1, 0.2
_UNEVEN = 1.2


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    parts = [part for part in line_python.parts(evidence) if part.work == "gc"]
    if not parts:
        return
    steps, each_us = evidence.report.steps, np.sum([part.each_us for part in parts], 0)
    true_us, step_us = line_python.true_us(evidence, each_us), evidence.step_us
    # A full collection comes only every few steps, so it shows in the mean step and not in the median.
    mean_us = statistics.fmean(steps.unprofiled_us or [step_us])
    if mean_us >= _UNEVEN * step_us and not (steps.traced or steps.disturbed):
        true_us, step_us = min(each_us.mean() / steps.mean_us * mean_us, true_us + mean_us - step_us), mean_us
    if true_us < _LISTED_SHARE * step_us:
        return
    main, table_us = max(parts, key=lambda part: part.table_us), sum(part.table_us for part in parts)
    spent = "leave the device idle for" if evidence.on_device else "take"
    facts = [f"Collections {spent} {evidence.part(table_us)}."]
    if main.table_us < 0.9 * table_us:
        facts.append(f"{main.table_us / table_us:.0%} of that is at {evidence.place(main.site)}.")
    advice = AUTOMATIC if main.cause and main.cause.name == COLLECTION else CALLED
    yield Candidate(advice, true_us, facts, main.site, None, _ALARM_SHARE, step_us=step_us, timed_by="host")
