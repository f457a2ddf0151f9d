from collections.abc import Iterator

import numpy as np

from backspan.findings.candidate import GENERAL, Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.model.columns import NONE
from backspan.model.recording import Kind

ADVICE = Advice(
    "growing_graph",
    "The graph grows from step to step",
    "A tensor that is carried into the next step is still attached to its graph, so each backward pass goes through "
    "all the earlier steps again. Detach it, and drop `retain_graph=True`.",
    "state = model(batch, state)\nloss(state).backward(retain_graph=True)",
    "state = model(batch, state)\nloss(state).backward()\nstate = state.detach()",
    (
        "Gradients then stop at the start of the step, so they change.",
        "The estimate is for the measured steps. Later steps lose more.",
    ),
    explains=(GENERAL, "growing_memory", "growing_work", "kept_graph", "launch_bound", "scalar_graph"),
)


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    events, nodes, steps = evidence.events, evidence.nodes, evidence.recording.steps
    counts = np.bincount(nodes.step, minlength=evidence.step_count)
    if evidence.step_count < 2 or (np.diff(counts) <= 0).any():
        return
    is_forward = (events.kind == Kind.OP) & (events.lane == steps.lane) & (evidence.links.node == NONE)
    is_forward &= events.sequence != NONE
    # The autograd sequence number at the start of each step. A node with a lower one was created in an earlier step.
    firsts = np.searchsorted(events.start_ns[is_forward], steps.start_ns)
    began = np.append(events.sequence[is_forward], NONE)[firsts]
    sequence = events.sequence[nodes.event]
    old = (sequence != NONE) & (sequence < began[nodes.step])
    old_counts = np.bincount(nodes.step[old], minlength=evidence.step_count)
    if (np.diff(old_counts) <= 0).any():
        return
    backward, carried = evidence.in_nodes(old), int(np.where(old, sequence, NONE).argmax())
    facts = [
        f"The backward pass ran {counts[0]:,} nodes in the first profiled step, and {counts[-1]:,} in the last: "
        f"{(counts[-1] - counts[0]) / (len(counts) - 1):,.0f} more with each.",
        f"{old_counts[-1]:,} of the last step's were made in earlier steps. "
        f"Such nodes take {evidence.part(evidence.mean_us(backward))}.",
    ]
    # The engine's time between nodes grows with their number, so the old nodes' share of it is recoverable too.
    passes_us = evidence.true_us(evidence.charges.is_backward & (evidence.node_of == NONE)) * float(old.mean())
    recoverable_us = evidence.true_us(backward) + passes_us
    site = int(nodes.site[carried])
    name = evidence.commonest_name(nodes.event[old]) if site == NONE else None
    # The cost keeps growing, so this is an alarm even while it is too small to estimate.
    is_small = recoverable_us < 0.05 * evidence.step_us
    yield Candidate(ADVICE, None if is_small else recoverable_us, facts, site, name, alarm_share=0, fix=Fix(backward))
