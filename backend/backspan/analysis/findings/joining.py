"""The findings of a run that has several processes or ranks."""

from collections import defaultdict
from dataclasses import replace

from backspan.analysis.findings.grading import finding_of, ranked, sum_up
from backspan.analysis.findings.rules import straggler
from backspan.analysis.schema import Finding, Report


def pool_findings(pooled: Report, reports: list[Report]) -> None:
    """Keeps what most processes show, as the one with the median share has it."""
    alike: defaultdict[object, list[Finding]] = defaultdict(list)
    for one in (one for report in reports for one in report.findings):
        alike[one.kind, one.file, one.line].append(one)
    step_us, kept = pooled.steps.unprofiled_median_us or pooled.steps.mean_us, []
    for found in (found for found in alike.values() if len(found) > len(reports) // 2):
        one = sorted(found, key=lambda one: -(one.share or 0))[len(reports) // 2]
        kept.append(replace(one, recoverable_us=one.share and one.share * step_us))
    pooled.findings = ranked(kept)
    _sum_up_again(pooled)


def add_straggler(report: Report) -> None:
    step_us = report.steps.unprofiled_median_us or report.steps.mean_us
    found = (finding_of(lead, step_us) for lead in straggler.find(report) if step_us)
    report.findings = ranked([*report.findings, *filter(None, found)])
    _sum_up_again(report)


def _sum_up_again(report: Report) -> None:
    """What could not be checked before still cannot."""
    was_unknown = report.diagnosis and report.diagnosis.verdict == "unknown"
    if not was_unknown or any(one.severity != "info" for one in report.findings):
        report.diagnosis = sum_up(report)
