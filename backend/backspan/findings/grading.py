"""Turns candidates into findings and ranks them."""

from dataclasses import replace

from backspan.findings.candidate import FIRST_STEP, GENERAL, NEVER, Candidate
from backspan.findings.disturbance import certain_share, doubtful_share
from backspan.model.locations import Site
from backspan.model.memory import OUT_OF_MEMORY
from backspan.model.report import Finding, Severity, StepTimes

# The shares of the step from which a finding is listed, and from which its severity is `high`.
WORTH_LISTING, _HIGH = 0.03, 0.3
_MOST_OF_A_KIND = 3
_MAY_BE_LOAD = "Other load on the machine could explain these times. Profile again when it is quieter."


def allowing_for_load(candidate: Candidate, step_us: float, steps: StepTimes) -> Candidate | None:
    """Let a candidate that rests on times alone stand only if other load cannot explain it.

    Otherwise an alarm becomes a note with no estimate, and anything less is dropped.
    """
    doubtful = doubtful_share(steps, candidate.timed_by) if candidate.timed_by else 0
    if not doubtful or candidate.recoverable_us is None:
        return candidate
    share = min(candidate.recoverable_us / (candidate.step_us or step_us), 1)
    if share < candidate.alarm_share:
        return candidate if certain_share(share, doubtful) >= WORTH_LISTING else None
    if certain_share(share, doubtful) >= candidate.alarm_share:
        return candidate
    return replace(candidate, recoverable_us=None, alarm_share=NEVER, facts=[*candidate.facts, _MAY_BE_LOAD])


def finding_of(candidate: Candidate, step_us: float, at: Site | None = None, *, is_line: bool = True) -> Finding | None:
    """Grade a candidate. Return None if it would save too little to mention."""
    step_us = candidate.step_us or step_us
    us = None if candidate.recoverable_us is None else min(round(float(candidate.recoverable_us), 3), step_us)
    share = None if us is None else us / step_us
    if share is not None and share < WORTH_LISTING and not candidate.is_hidden:
        return None
    is_alarm = (share or 0) >= candidate.alarm_share
    severity: Severity = "info" if not is_alarm else "high" if (share or 0) >= _HIGH else "medium"
    advice = candidate.advice
    place = None if at is None else f"line:{at.file}:{at.line}" if is_line else f"function:{at.function}"
    return Finding(
        kind=advice.kind,
        severity=severity,
        title=advice.title,
        file=at.file if at else None,
        line=at.line if at and is_line else None,
        function=at.function or None if at else None,
        source=None,
        recoverable_us=us,
        share=share,
        evidence=candidate.facts,
        advice=advice.cure,
        before=advice.before,
        after=advice.after,
        caveats=[*candidate.caveats, *advice.caveats],
        find=f"name:{candidate.name}" if candidate.name else place or f"name:{FIRST_STEP}",
    )


def without_symptoms(graded: list[tuple[Candidate, Finding]]) -> list[Finding]:
    """Drop the general findings whose cause an alarm names, and then all that an alarm explains."""
    named = [pair for pair in graded if pair[1].severity != "info" and not pair[0].general_at]
    kept = [pair for pair in graded if not (pair[0].general_at and any(_names_cause(one, pair) for one in named))]
    explained = {kind for one, finding in kept if finding.severity != "info" for kind in one.advice.explains}
    return [finding for _, finding in kept if finding.kind not in explained]


def _names_cause(named: tuple[Candidate, Finding], general: tuple[Candidate, Finding]) -> bool:
    if named[1].kind in general[0].advice.explains:
        return False
    # Two findings that would together save more than the step are about the same work.
    overlap = (named[1].share or 0) + (general[1].share or 0) > 1
    return overlap or GENERAL in named[0].advice.explains or named[0].site in general[0].general_at


def ranked(findings: list[Finding]) -> list[Finding]:
    """Sort a lack of memory first, then alarms, then by recoverable time, and keep only a few of each kind."""
    kept: list[Finding] = []
    for one in sorted(
        findings, key=lambda one: (one.kind != OUT_OF_MEMORY, one.severity == "info", -(one.recoverable_us or 0))
    ):
        if sum(other.kind == one.kind for other in kept) < _MOST_OF_A_KIND:
            kept.append(one)
    return kept
