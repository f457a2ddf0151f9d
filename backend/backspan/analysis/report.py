"""Assembles the report of a recording."""

import statistics
from dataclasses import fields, replace
from typing import Any

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.phases import PHASE_NAMES, Phase
from backspan.analysis.attribution.structure import Structure
from backspan.analysis.bounds.rows import add_bounds
from backspan.analysis.schedule.build import schedule_of, why_no_schedule
from backspan.analysis.sections.backward_ratio import backward_ratio
from backspan.analysis.sections.coverage import find_gaps, find_levels, is_ratio_known
from backspan.analysis.sections.critical_path import add_critical_path, synchronisation_rows
from backspan.analysis.sections.device_time import find_device_times
from backspan.analysis.sections.flame import build_flame
from backspan.analysis.sections.flops import find_flops
from backspan.analysis.sections.kernels import kernel_rows, role_times
from backspan.analysis.sections.load import add_load
from backspan.analysis.sections.memory import add_memory
from backspan.analysis.sections.sampled_timings import sampled_rows
from backspan.analysis.sections.sampling import add_sampling
from backspan.analysis.sections.self_times import self_time_rows
from backspan.analysis.sections.timings import RowFormat, build_tables, traced_rows
from backspan.analysis.sections.totals import find_totals
from backspan.analysis.sums import named_time, to_us
from backspan.model.columns import NONE
from backspan.model.notices import Notice, notices
from backspan.model.op_kinds import FrameworkKind
from backspan.model.recording import Kind, Recording
from backspan.model.report import TABLES, GradientCost, Provenance, Report, StepTimes, Summary


def assemble_report(recording: Recording, attribution: Attribution) -> Report:
    """Return the report with all its sections, before findings are added and size limits applied."""
    if samples := recording.samples:
        report = _assemble(recording, attribution, sampled_rows(attribution, samples), [])
        add_sampling(report, attribution, samples)
        _add_path(report, attribution)
        return report
    report = _assemble(recording, attribution, traced_rows(attribution), find_gaps(attribution))
    if not recording.light:
        add_bounds(report, attribution)
    add_memory(report, recording, attribution)
    _add_path(report, attribution)
    return report if recording.has_steps else _without_steps(report)


def _add_path(report: Report, attribution: Attribution) -> None:
    if own := schedule_of(attribution):
        own.schedule.ranks[0].is_disturbed = bool(report.steps.disturbed)
        add_critical_path(report, own.schedule, own.path)
        report.synchronisations = synchronisation_rows(own.schedule, own.recorded)
    else:
        report.critical_notes = [f"The critical path is unknown, since {why_no_schedule(attribution)}."]


def _without_steps(report: Report) -> Report:
    """Keep only what a recording of memory alone can tell."""
    empty: dict[str, Any] = {name: [] for name in TABLES}
    steps = StepTimes(0, 0, 0, [], None, [], traced=False)
    kept = replace(report, **empty, steps=steps, levels=[], account=None, roofline=None, flame=None, flops=None)
    kept.notices = [one for one in report.notices if one.code == "recording"]
    return kept


def _assemble(recording: Recording, attribution: Attribution, row_format: RowFormat, gaps: list[Notice]) -> Report:
    ledger, origin = attribution.ledger, recording.origin
    each_us = to_us(ledger.steps.end_ns - ledger.steps.start_ns)
    summary = Summary(
        clock=attribution.clock,
        attribution=attribution.level,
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
        provenance=Provenance(**{field.name: getattr(origin, field.name) for field in fields(Provenance)}),
        warnings=[],
        warning_codes=[],
    )
    disturbance = add_load(summary.steps, recording.load)
    summary.notices = [
        *disturbance,
        *notices("recording", attribution.warnings),
        *notices("page_faults", _page_faults(recording.page_fault_bytes)),
        *gaps,
        *notices("profiler_overhead", _overhead(summary.steps)),
    ]
    flops, flop_ops = find_flops(attribution)
    return Report(
        **vars(summary),
        **vars(build_tables(attribution, row_format, recording.sources)),
        levels=find_levels(attribution),
        roles=role_times(attribution),
        kernels=kernel_rows(attribution),
        self_times=self_time_rows(attribution),
        devices=find_device_times(attribution),
        flops=flops,
        flop_ops=flop_ops,
        collectives=sorted(attribution.collectives.rows, key=lambda row: -row.us),
        fingerprint=recording.fingerprint,
        flame=build_flame(attribution),
        rank=origin.rank,
        world_size=origin.world_size,
    )


def _page_faults(excess_bytes: int) -> list[str]:
    if not excess_bytes:
        return []
    return [
        f"Under the profiler the steps took {excess_bytes / 2**30:.1f} GiB more fresh memory than without it, which "
        "inflates ops that allocate large tensors and can cut the profiled steps short. The allocator has fragmented; "
        "another one, as with `LD_PRELOAD=libjemalloc.so.2`, avoids that."
    ]


def _overhead(steps: StepTimes) -> list[str]:
    if steps.disturbed or not steps.unprofiled_median_us or steps.median_us < 2 * steps.unprofiled_median_us:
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
    phase_ns = attribution.ledger.phase_ns
    in_steps = recording.steps.containing(recording.events.start_ns[attribution.structure.links.is_node]) != NONE
    ratio = backward_ratio(phase_ns[:, Phase.FORWARD].tolist(), phase_ns[:, Phase.BACKWARD].tolist())
    return GradientCost(
        ratio if is_ratio_known(attribution) else None,
        int(np.count_nonzero(in_steps)) / len(recording.steps),
        _micro_batches(attribution.structure),
    )


def _micro_batches(structure: Structure) -> int | None:
    """Return the median number of micro-batches in an optimizer step.

    A micro-batch is a forward pass whose backward pass added to `.grad`.
    """
    recording, links = structure.recording, structure.links
    events = recording.events
    updates_ns = np.sort(events.end_ns[recording.of_kind(FrameworkKind.OPTIMIZER_STEP)])
    adds = recording.of_kind(FrameworkKind.GRADIENT_ACCUMULATION) & ~recording.of_kind(FrameworkKind.NODE_WRAPPER)
    adds_ns = np.sort(events.start_ns[adds])
    is_forward = links.is_maker & (links.node == NONE) & (events.lane == recording.steps.lane)
    forward_before = np.searchsorted(events.start_ns[is_forward], adds_ns)
    firsts_ns = adds_ns[np.diff(forward_before, prepend=NONE) != 0]
    # A closure that runs once, as Lightning's does, is the last micro-batch. A closure that runs several times only
    # repeats a batch.
    in_closure, update = structure.activities.closures.cover(firsts_ns), np.searchsorted(updates_ns, firsts_ns)
    repeats = np.bincount(update[in_closure], minlength=len(updates_ns) + 1) > 1
    firsts_ns = firsts_ns[~(in_closure & repeats[update])]
    counts = np.diff(np.searchsorted(firsts_ns, updates_ns), prepend=0)
    counts = counts[counts > 0]
    return int(statistics.median_high(counts.tolist())) if len(counts) else None
