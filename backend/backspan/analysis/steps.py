"""Settles which steps of a recording count."""

from dataclasses import replace

import numpy as np

from backspan.analysis.links import Links
from backspan.recording import NONE, Kind, Recording, Steps


def with_steps(recording: Recording, links: Links) -> Recording:
    """Give a trace with no steps one, and drop the stub that the profiler leaves when it stops."""
    events, steps = recording.events, recording.steps
    if not len(steps):
        forward = (events.kind == Kind.OP) & (links.node == NONE)
        lane = int(np.bincount(events.lane[forward if forward.any() else slice(None)]).argmax())
        whole = Steps(np.array([events.start_ns.min()]), np.array([events.end_ns.max() + 1]), lane)
        warning = (
            "The trace marks no steps, so all of it counts as one. "
            "Give torch.profiler a schedule and call its step() after each step."
        )
        return replace(recording, steps=whole, warnings=[*recording.warnings, warning])
    if len(steps) == 1 or len(recording.step_sequences):
        return recording
    step = steps.containing(events.start_ns)
    for work in (links.is_node, events.kind == Kind.OP):
        counts = np.bincount(step[work & (step != NONE)], minlength=len(steps))
        if counts[:-1].all() and not counts[-1]:
            kept = Steps(steps.start_ns[:-1], steps.end_ns[:-1], steps.lane)
            warning = "The last step was cut short when the profiler stopped, and is left out of the means."
            return replace(recording, steps=kept, warnings=[*recording.warnings, warning])
    return recording
