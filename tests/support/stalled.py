"""Adds to a modelled recording the stalls that a busy machine causes, at seeded places."""

import copy

import numpy as np

from backspan.analysis.attribution.stalls import remove_stalls
from backspan.model.step_load import SPOILED_SHARE, StepLoad
from support.modelled import report_of

_SLICE_NS = (3_000_000, 12_000_000)


def stalled(recording, seed=0, per_step=10, barriers=None, baseline_factor=1):
    """Return a copy with `per_step` stalls at random times, and the load that the capture would have measured.

    `barriers` maps names of ops to the share of their calls that also stall, as where threads wait for each other.
    """
    recording, random = copy.deepcopy(recording), np.random.default_rng(seed)
    load = [load_of("unprofiled", us * baseline_factor, us) for us in recording.unprofiled_us]
    recording.unprofiled_us = [step.wall_us for step in load]
    for stage, one in (("profiled", recording), ("detail", recording.detail)):
        steps, events = one.steps, one.events
        quiet_ns = steps.end_ns - steps.start_ns
        at_ns = [random.integers(steps.start_ns, steps.end_ns) for _ in range(per_step)]
        for name, share in (barriers or {}).items():
            at_ns.append(events.start_ns[one.named(name.__eq__) & (random.random(len(events)) < share)])
        at_ns = np.sort(np.concatenate([np.zeros(0, np.int64), *at_ns]))
        delay(one, at_ns, random.integers(*_SLICE_NS, len(at_ns)))
        for wall_us, cpu_us in zip((steps.end_ns - steps.start_ns) / 1e3, quiet_ns / 1e3, strict=True):
            load.append(load_of(stage, float(wall_us), float(cpu_us)))
    return recording, load


def load_of(stage, wall_us, cpu_us):
    """Return the load of a step on one thread that waited whenever it did not run."""
    waits_us = dict.fromkeys(("core_wait_us", "summed_wait_us", "lost_us"), wall_us - cpu_us)
    return StepLoad(stage, wall_us, cpu_us, is_spoiled=wall_us - cpu_us > SPOILED_SHARE * wall_us, **waits_us)


def disturbed_report(recording, load):
    recording.load = load
    remove_stalls(recording, load)
    report = report_of(recording)
    assert report.steps.disturbed
    return report


def delay(recording, at_ns, stall_ns):
    """Insert a stall just after each of these times."""
    delay_ns = np.append(0, np.cumsum(stall_ns))
    columns = [(table, name) for table in (recording.events, recording.steps) for name in ("start_ns", "end_ns")]
    columns += [(recording.flows, "node_ns"), (recording.marks, "time_ns"), (recording.allocations, "time_ns")]
    for table, name in columns:
        if table is not None:
            time_ns = getattr(table, name)
            setattr(table, name, time_ns + delay_ns[np.searchsorted(at_ns, time_ns)])
