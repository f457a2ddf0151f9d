"""The findings of a run that has several processes or ranks."""

from collections import defaultdict
from dataclasses import replace

from backspan.combine.replays import RankReplay
from backspan.findings.estimates import raise_masked
from backspan.findings.grading import finding_of, ranked
from backspan.findings.rank_evidence import RankEvidence
from backspan.findings.registry import run_rules
from backspan.findings.verdict import sum_up
from backspan.model.report import Finding, Report


def pool_findings(pooled: Report, reports: list[Report]) -> None:
    """Keep the findings that most processes have, each in the version of the process with the median share."""
    alike: defaultdict[object, list[Finding]] = defaultdict(list)
    for report in reports:
        scale = _step_us(pooled) / (_step_us(report) or 1)
        for one in report.findings:
            scaled = replace(one, recoverable_us=one.recoverable_us and one.recoverable_us * scale)
            alike[one.kind, one.file, one.line].append(scaled)
    half = len(reports) // 2
    kept = [sorted(found, key=lambda one: -(one.share or 0))[half] for found in alike.values() if len(found) > half]
    pooled.findings = ranked(kept)
    together = sorted(_together_us(report) / (_step_us(report) or 1) for report in reports)[half]
    _sum_up_again(pooled, None, together * _step_us(pooled) if together and len(kept) > 1 else None)


def add_rank_findings(report: Report, replay: RankReplay | None = None, index: int = 0) -> None:
    """Add the findings of the rules that compare ranks. With a replay of all ranks, all estimates come from that."""
    step_us = _step_us(report)
    if replay and step_us:
        replay.regrade(report, index, step_us)
    candidates, doubt = run_rules(RankEvidence(report, replay.straggler_us(step_us) if replay and step_us else None))
    found = (finding_of(candidate, step_us) for candidate in candidates if step_us)
    report.findings = ranked([*report.findings, *filter(None, found)])
    together_us = replay.together_us(report.findings, step_us) if replay and step_us else _together_us(report) or None
    if replay and not report.steps.disturbed:
        raise_masked(report.findings, replay.cures[index], together_us, step_us)
    _sum_up_again(report, doubt, together_us)


def _together_us(report: Report) -> float:
    return (report.diagnosis.together_us if report.diagnosis else None) or 0


def _step_us(report: Report) -> float:
    return report.steps.unprofiled_median_us or report.steps.mean_us


def _sum_up_again(report: Report, doubt: str | None, together_us: float | None) -> None:
    """Word the diagnosis for the joined figures."""
    report.diagnosis = sum_up(report, doubt or (report.diagnosis.unchecked if report.diagnosis else None), together_us)
