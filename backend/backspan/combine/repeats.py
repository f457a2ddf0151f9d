"""Pools the reports of a run's repeats, which are fresh processes of the same code, into one over all their steps."""

import statistics
from dataclasses import fields, replace
from typing import Any

from backspan.analysis.attribution.phases import Phase
from backspan.analysis.limits.budget import limit_size
from backspan.analysis.limits.refusals import check_steps
from backspan.analysis.sections.backward_ratio import backward_ratio
from backspan.analysis.sections.flame_tree import pool_flames
from backspan.analysis.sections.load import any_disturbed
from backspan.analysis.sections.totals import add_totals
from backspan.combine.findings import pool_findings
from backspan.combine.rows import mean_row, pool_rows
from backspan.comparison.gradients import compare_gradients
from backspan.model.fingerprint import Fingerprint
from backspan.model.report import TABLES, DeviceTime, GradientCost, NamedTime, Report, Sampling, StepTimes
from backspan.model.tables import Table

# These keep the first process's value. Most are equal in all, a memory curve cannot be averaged, and the findings and
# warnings are pooled once the tables are.
_OF_FIRST_PROCESS = (
    *("clock", "attribution", "levels", "rank", "world_size", "straggler"),
    *("memory", "roofline", "findings", "diagnosis", "warnings", "warning_codes", "critical_notes"),
)
_DEVICE_PARTS = Table(is_sorted_by_cost=False)


def pool(reports: list[Report], numbered_backward_us: list[float]) -> Report:
    """Return one report for all the processes. `numbered_backward_us` weighs each one's `totals.linked_share`."""
    first = reports[0]
    if len(reports) == 1:
        return first
    step_counts = [report.steps.count for report in reports]
    check_steps(sum(step_counts))
    parts: dict[str, Any] = {name: getattr(first, name) for name in _OF_FIRST_PROCESS}
    for name, table in TABLES.items():
        parts[name] = pool_rows(table, [getattr(report, name) for report in reports], step_counts)
    flames = [report.flame for report in reports if report.flame]
    flops = {process: report.flops for process, report in enumerate(reports) if report.flops}
    accounts = {process: report.account for process, report in enumerate(reports)}
    flaw = next((report.provenance.flaw for report in reports if report.provenance.flaw), None)
    parts.update(
        provenance=replace(first.provenance, written_files=_written_files(reports), flaw=flaw),
        steps=_steps([report.steps for report in reports]),
        devices=_devices(reports, step_counts),
        gradient=_gradient_cost(reports, parts["phases"]),
        totals=add_totals([(report.totals, us) for report, us in zip(reports, numbered_backward_us, strict=True)]),
        flops=mean_row(flops, step_counts) if len(flops) == len(reports) else None,
        account=mean_row(accounts, step_counts) if all(accounts.values()) else None,
        fingerprint=_fingerprint(reports),
        sampling=_sampling(reports),
        flame=pool_flames(flames, step_counts) if len(flames) == len(reports) else None,
    )
    if forgotten := [field.name for field in fields(first) if field.name not in parts]:
        raise NotImplementedError(f"Declare {', '.join(forgotten)} as a table, or say here how it is pooled.")
    pooled = replace(first, **parts)
    # Warnings that differ only in their figures count as one.
    distinct = {"".join(filter(str.isalpha, it.text)): it for report in reversed(reports) for it in report.notices}
    pooled.notices = list(distinct.values())
    pool_findings(pooled, reports)
    limit_size(pooled)
    return pooled


def _steps(all_steps: list[StepTimes]) -> StepTimes:
    each_us = [us for steps in all_steps for us in steps.each_us]
    medians_us = [steps.unprofiled_median_us for steps in all_steps if steps.unprofiled_median_us]
    return StepTimes(
        count=len(each_us),
        mean_us=statistics.fmean(each_us),
        median_us=statistics.median(each_us),
        each_us=each_us,
        unprofiled_median_us=statistics.median(medians_us) if medians_us else None,
        unprofiled_us=[us for steps in all_steps for us in steps.unprofiled_us],
        traced=any(steps.traced for steps in all_steps),
        by_process=[steps.count for steps in all_steps],
        unprofiled_by_process=[len(steps.unprofiled_us) for steps in all_steps],
        disturbed=any_disturbed(all_steps),
        load=[load for steps in all_steps for load in steps.load],
    )


def _devices(reports: list[Report], step_counts: list[int]) -> list[DeviceTime]:
    return [
        DeviceTime(
            same[0].name,
            parts=pool_rows(_DEVICE_PARTS, [device.parts for device in same], step_counts),
            overlapped=pool_rows(_DEVICE_PARTS, [device.overlapped for device in same], step_counts),
            idle=pool_rows(_DEVICE_PARTS, [device.idle for device in same], step_counts),
        )
        for same in zip(*(report.devices for report in reports), strict=False)
    ]


def _gradient_cost(reports: list[Report], phases: list[NamedTime]) -> GradientCost:
    """Take the median process's figures, so that they agree with each other, with the ratio of the pooled phases."""
    costs = sorted((report.gradient for report in reports), key=lambda cost: cost.multiple or 0)
    ratio = backward_ratio(phases[Phase.FORWARD].steps_us, phases[Phase.BACKWARD].steps_us)
    return replace(costs[(len(costs) - 1) // 2], ratio=ratio if any(cost.ratio for cost in costs) else None)


def _fingerprint(reports: list[Report]) -> Fingerprint | None:
    first, *others = reports
    if first.fingerprint and any(compare_gradients(first, other).verdict != "match" for other in others):
        return replace(first.fingerprint, is_repeatable=False)
    return first.fingerprint


def _sampling(reports: list[Report]) -> Sampling | None:
    samples = sum(report.sampling.samples for report in reports if report.sampling)
    return reports[0].sampling and replace(reports[0].sampling, samples=samples)


def _written_files(reports: list[Report]) -> list[str] | None:
    """List the files that any process wrote. They are unknown only if no process was watched."""
    watched = [files for report in reports if (files := report.provenance.written_files) is not None]
    return list(dict.fromkeys(file for files in watched for file in files)) if watched else None
