"""Runs the checks of `findings/general`, so that each piece of work is blamed once, by the most specific of them."""

from collections.abc import Iterator
from dataclasses import replace

from backspan.findings.candidate import Candidate
from backspan.findings.evidence import Evidence
from backspan.findings.general import (
    costly_line,
    double_precision,
    large_temporary,
    memory_passes,
    side_work,
    slow_op,
    small_ops,
    weight_work,
)
from backspan.findings.general.account_facts import account_facts
from backspan.findings.general.step_work import Group, StepWork, step_work, total_us
from backspan.findings.general.suspect import Suspect
from backspan.findings.registry import rule
from backspan.model.columns import NONE

_CHECKS = (small_ops, large_temporary, side_work, slow_op, weight_work, double_precision, memory_passes, costly_line)
_CAVEAT = "No rule names this cause. The advice lists the usual cures, and the estimate assumes that one of them fits."


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    work = step_work(evidence)
    suspects = [suspect for check in _CHECKS for suspect in check.find(work)]
    blamed: set[Group] = set()
    for suspect in sorted(suspects, key=lambda one: one.recoverable_us < one.alarm_share * evidence.step_us):
        if total_us(one for one in suspect.groups if one in blamed) <= total_us(suspect.groups) / 4:
            blamed.update(suspect.groups)
            yield _candidate(work, suspect)


def _candidate(work: StepWork, suspect: Suspect) -> Candidate:
    site, least_us = suspect.site, total_us(suspect.groups) / 10
    facts = [
        *suspect.facts,
        *work.other_lines(suspect.groups, site),
        *account_facts(work, site, with_bound=not suspect.states_bound),
    ]
    sites = {one.site for one in suspect.groups}
    costly = {one for one in sites if total_us(group for group in suspect.groups if group.site == one) >= least_us}
    return Candidate(
        replace(suspect.advice, caveats=(_CAVEAT, *suspect.advice.caveats)),
        suspect.recoverable_us,
        facts,
        site,
        suspect.groups[0].op if site == NONE else None,
        suspect.alarm_share,
        general_at=frozenset({site, *costly}),
        timed_by=None if suspect.is_counted else work.evidence.attribution.clock,
    )
