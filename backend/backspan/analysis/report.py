"""Assembles the report of a recording."""

import statistics

import numpy as np

from backspan.analysis.attribution import Attribution, attribute
from backspan.analysis.charges import Rest
from backspan.analysis.phases import PHASE_NAMES, Phase
from backspan.analysis.schema import GradientCost, Provenance, Report, StepTimes, Summary
from backspan.analysis.sums import named_time, to_us
from backspan.analysis.tables import build_tables
from backspan.analysis.totals import find_totals
from backspan.recording import NONE, Kind, Recording


def build_report(recording: Recording, attribution: Attribution | None = None) -> Report:
    """Pass `attribution` where it is already at hand."""
    attribution = attribution or attribute(recording)
    ledger, origin = attribution.ledger, recording.origin
    each_us = to_us(ledger.steps.end_ns - ledger.steps.start_ns)
    summary = Summary(
        clock=attribution.clock,
        attribution="line" if attribution.detail else "op",
        steps=StepTimes(
            count=len(each_us),
            mean_us=statistics.fmean(each_us),
            median_us=statistics.median(each_us),
            each_us=each_us,
            unprofiled_median_us=statistics.median(recording.unprofiled_us) if recording.unprofiled_us else None,
            unprofiled_us=recording.unprofiled_us,
            traced=attribution.structure is attribution.detail,
        ),
        phases=[named_time(name, ledger.phase_ns[:, index]) for index, name in enumerate(PHASE_NAMES)],
        gradient=_gradient_cost(attribution),
        totals=find_totals(attribution.structure),
        provenance=Provenance(
            origin.command, origin.hardware, origin.environment, origin.git_commit, origin.git_dirty, origin.step_on
        ),
        warnings=[*attribution.warnings, *_gaps(attribution)],
    )
    summary.warnings += _overhead(summary.steps)
    return Report(**vars(summary), **vars(build_tables(attribution, recording.sources)))


def _overhead(steps: StepTimes) -> list[str]:
    if not steps.unprofiled_median_us or steps.median_us < 2 * steps.unprofiled_median_us:
        return []
    return [
        f"The profiled steps took {steps.median_us / steps.unprofiled_median_us:.1f} times as long as the earlier, "
        "unprofiled ones. Unless the step grows by itself that is the profiler's overhead, which inflates lines with "
        "many small ops the most. Use the rows to find a line, and the unprofiled step to judge a change."
    ]


def _gradient_cost(attribution: Attribution) -> GradientCost:
    recording = attribution.structure.recording
    if not (recording.events.kind == Kind.OP).any():
        return GradientCost(None, None)
    phase_ns = attribution.ledger.phase_ns.sum(0)
    forward_ns, backward_ns = int(phase_ns[Phase.FORWARD]), int(phase_ns[Phase.BACKWARD])
    in_steps = recording.steps.containing(recording.events.start_ns[attribution.structure.links.is_node]) != NONE
    return GradientCost(
        backward_ns / forward_ns if forward_ns and backward_ns else None,
        int(np.count_nonzero(in_steps)) / len(recording.steps),
    )


def _gaps(attribution: Attribution) -> list[str]:
    """What the recording lacks, and how to get it."""
    recording, charges = attribution.structure.recording, attribution.ledger.charges
    events = recording.events
    gaps = []
    if not (events.kind == Kind.OP).any():
        gaps.append("No host ops were recorded, so nothing is linked to an op or phase. Add ProfilerActivity.CPU.")
    elif attribution.detail is None:
        gaps.append(
            "This trace has no source lines or module paths. `backspan run` and `backspan.profile` record them."
        )
        if not recording.shapes:
            gaps.append("Input shapes were not recorded. Pass record_shapes=True to torch.profiler.")
    duration_ns = charges.pieces.duration_ns
    unlinked_ns = duration_ns[charges.rest == Rest.UNLINKED].sum()
    backward_ns = duration_ns[charges.is_backward & (charges.pieces.rest == NONE)].sum()
    if unlinked_ns > 0.01 * backward_ns:
        gaps.append(
            f"{unlinked_ns / backward_ns:.0%} of the backward time belongs to forward ops that the recording "
            "does not hold or does not number, and is listed apart."
        )
    launched = (events.kind == Kind.LAUNCH) & recording.named(lambda name: "LaunchKernel" in name)
    lost = np.count_nonzero(launched & ~np.isin(events.correlation, events.correlation[events.on_device]))
    if lost:
        gaps.append(
            f"{lost} of {np.count_nonzero(launched)} kernel launches have no kernel, so device time is too low."
        )
    return gaps
