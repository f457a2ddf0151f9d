from collections.abc import Iterator

import numpy as np

from backspan.findings.candidate import NEVER, Advice, Candidate
from backspan.findings.evidence import Evidence
from backspan.findings.own_time import self_ns
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Ints, rows_of
from backspan.model.recording import Kind

ADVICE = Advice(
    "growing_work",
    "Each step runs more ops than the one before",
    "Some work is repeated for every earlier step, as in a loop over a history, or with a callback that is added in "
    "each step. Keep a running result, or bound the collection.",
    "history.append(value)\nmean = sum(history) / len(history)",
    "total, count = total + value, count + 1\nmean = total / count",
    ("Work that grows on purpose up to a limit, such as a window that is still filling, looks the same.",),
)
_LEAST_STEPS = 4
# Growth is an alarm if it would double the step within this many steps.
_SOON = 1000


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if evidence.step_count < _LEAST_STEPS:
        return
    _, step = _ops(evidence)
    counts = np.bincount(step, minlength=evidence.step_count)
    # Inputs of varying size can rise a few times by chance, but not by the same amount.
    growth = np.diff(counts)
    if growth[0] <= 0 or (growth != growth[0]).any():
        return
    detailed, site, name = evidence.detailed, NONE, None
    rows, step = _ops(detailed)
    if detailed.step_count > 1:
        change = (step == detailed.step_count - 1).astype(np.int64) - (step == detailed.step_count - 2)
        if change.sum() <= 0:
            return
        marks = detailed.recording.marks
        sites = detailed.site_at(detailed.events.start_ns[rows]) if marks else detailed.labels.site[rows]
        site = int(np.bincount(sites + 1, change).argmax()) - 1
        by_name = np.bincount(detailed.events.name[rows], change * (detailed.links.ops.parent[rows] == NONE))
        name = detailed.recording.names[int(by_name.argmax())] if by_name.max() > 0 else None
    facts = [f"The profiled steps ran from {counts[0]:,} to {counts[-1]:,} ops: {growth[0]:,} more with each."]
    facts += [f"`{name}` grows the most."] if name else []
    doubling = counts[0] / growth[0] if evidence.on_device else evidence.step_us / max(_added_us(evidence), 1e-3)
    facts.append(f"If that goes on, the step takes twice as long after about {max(doubling, 1):,.0f} more steps.")
    is_trained = (np.diff(np.bincount(evidence.nodes.step, minlength=evidence.step_count)) > 0).all()
    if is_trained:
        facts.append("The added ops have a backward pass, so they may be meant, as when a curriculum unrolls further.")
    alarm_share = 0 if doubling <= _SOON and not is_trained else NEVER
    yield Candidate(ADVICE, None, facts, site, name if site == NONE else None, alarm_share)


def _added_us(evidence: Evidence) -> float:
    """Return the host time that each step adds. Counts and each op's mean give it more steadily than the steps do."""
    rows, step = _ops(evidence)
    name, last = evidence.events.name[rows], evidence.step_count - 1
    mean_ns = np.bincount(name, self_ns(evidence)[rows]) / np.maximum(np.bincount(name), 1)
    return float(mean_ns[name[step == last]].sum() - mean_ns[name[step == 0]].sum()) / last / 1e3


def _ops(evidence: Evidence) -> tuple[Ints, Ints]:
    """Return the ops in the steps, including those inside others, and the step of each."""
    rows = rows_of(evidence.events.kind == Kind.OP)
    step = evidence.recording.steps.containing(evidence.events.start_ns[rows])
    return rows[step != NONE], step[step != NONE]
