"""Joins the latest status of each rank into the summary of a job, and plans captures that all ranks can take."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from backspan.model.watch import (
    REPORT_INTERVAL_S,
    CaptureNote,
    CaptureReason,
    CaptureRequest,
    JobCapture,
    JobSummary,
    RankState,
    RankStatus,
    RankSummary,
    Slowdown,
    WatchFinding,
)
from backspan.trends.late_ranks import find_late_ranks, lags_us
from backspan.trends.observations import WAITING, activity_of

_LEAST_SILENCE_S = 10.0
_SEVERITIES = ("high", "medium", "info")
# The state of a job is the first of these that any rank has.
_STATES: tuple[RankState, ...] = ("silent", "lost", "running", "failed", "killed", "interrupted", "ended")
_REPORTS_A_SECOND = 25


@dataclass(frozen=True)
class SeenRank:
    status: RankStatus
    # The time since the status arrived.
    age_s: float = 0.0

    def state(self, world_size: int | None) -> RankState:
        status = self.status
        if status.ending:
            return status.ending
        if is_lost(self.age_s, world_size):
            return "lost"
        # A pause that the job has come back from before, such as an evaluation, is no silence.
        patience_s = max(_LEAST_SILENCE_S, 1.5 * status.longest_s, 5 * (status.recent_us or 0) / 1e6)
        return "silent" if status.stepless_s > patience_s else "running"


def report_interval_s(world_size: int | None) -> float:
    """A large job's ranks report less often, so that the server's load stays the same."""
    return max(REPORT_INTERVAL_S, (world_size or 1) / _REPORTS_A_SECOND)


def is_lost(age_s: float, world_size: int | None) -> bool:
    return age_s > _LEAST_SILENCE_S + 3 * report_interval_s(world_size)


def job_state(states: set[RankState]) -> RankState:
    return next(state for state in _STATES if state in states)


def summarise(name: str, world_size: int | None, seen: list[SeenRank]) -> JobSummary:
    seen = sorted(seen, key=lambda one: one.status.rank)
    statuses = [one.status for one in seen]
    lags, furthest = lags_us(statuses), max(statuses, key=lambda status: status.steps.count)
    ranks = [_rank_summary(one, world_size, lags.get(one.status.rank)) for one in seen]
    warnings = list(dict.fromkeys(text for status in statuses for text in status.warnings))[:5]
    if world_size and len(seen) < world_size:
        warnings.append(f"This covers {len(seen):,} of the job's {world_size:,} ranks.")
    state = job_state({rank.state for rank in ranks})
    elapsed_s = max(status.elapsed_s for status in statuses)
    findings, captures = _findings(statuses), _captures(statuses)
    return JobSummary(name, state, furthest.steps, elapsed_s, findings, _slowdowns(statuses), captures, ranks, warnings)


def is_pending(request: CaptureRequest | None, seen: list[SeenRank], world_size: int | None) -> bool:
    live = (one.status for one in seen if one.state(world_size) in ("running", "silent"))
    return request is not None and any(status.answered < request.number for status in live)


def plan_capture(
    last: CaptureRequest | None, reason: CaptureReason, seen: list[SeenRank], world_size: int | None
) -> CaptureRequest:
    """Choose a step that no rank will have reached before it hears of the request."""
    number = last.number + 1 if last else 1
    if world_size == 1:
        return CaptureRequest(number, None, reason)
    notice_s = 1.5 * report_interval_s(world_size) + 2

    def reach(one: SeenRank) -> int:
        # The steps to come may be somewhat quicker than the latest.
        step_us = max(0.75 * (one.status.recent_us or math.inf), 1)
        return one.status.steps.count + math.ceil((one.age_s + notice_s) * 1e6 / step_us) + 2

    live = [one for one in seen if one.state(world_size) in ("running", "silent")]
    return CaptureRequest(number, max(map(reach, live or seen)), reason)


def _rank_summary(seen: SeenRank, world_size: int | None, lag_us: float | None) -> RankSummary:
    status, state = seen.status, seen.state(world_size)
    return RankSummary(
        status.rank,
        status.host,
        status.pid,
        state,
        status.steps.count,
        status.recent_us,
        lag_us,
        status.stepless_s + (seen.age_s if state in ("silent", "lost") else 0),
        status.resident_bytes,
        status.device_bytes,
        status.stack if state in ("silent", "lost", "killed", "failed") else [],
        world_size != 1 and bool(status.stack) and activity_of(status.stack[-1].file) in WAITING,
    )


def _findings(statuses: list[RankStatus]) -> list[WatchFinding]:
    """Give a finding that several ranks share once, and drop those that only show ranks waiting for its cause."""
    alike: dict[object, list[WatchFinding]] = defaultdict(list)
    for status in statuses:
        for one in status.findings:
            alike[one.kind, one.file, one.line, one.may_be_waiting].append(replace(one, ranks=[status.rank]))
    found = [
        replace(max(group, key=lambda one: one.share or 0), ranks=sorted({one.ranks[0] for one in group}))
        for group in alike.values()
    ]
    causes = [one for one in found if one.line and not one.may_be_waiting]
    found = [
        one
        for one in found
        if not (one.may_be_waiting or one.line is None)
        or not any(cause.kind == one.kind and cause.ranks != one.ranks for cause in causes)
    ]
    places = {(one.file, one.line) for one in causes}
    found += [late for late in find_late_ranks(statuses) if (late.file, late.line) not in places]
    return sorted(found, key=lambda one: (_SEVERITIES.index(one.severity), -(one.share or 0)))


def _slowdowns(statuses: list[RankStatus]) -> list[Slowdown]:
    """All ranks slow down together. Take the word of one that has a line of its own to blame."""

    def weight(status: RankStatus) -> tuple[int, bool]:
        last = status.slowdowns[-1] if status.slowdowns else None
        return len(status.slowdowns), bool(last and last.place and not last.may_be_waiting)

    telling = max(statuses, key=weight)
    return [replace(one, rank=telling.rank) for one in telling.slowdowns]


def _captures(statuses: list[RankStatus]) -> list[JobCapture]:
    by_step: dict[int, list[CaptureNote]] = defaultdict(list)
    for status in statuses:
        for note in status.captures:
            by_step[note.step].append(note)
    return [
        JobCapture(
            step,
            notes[0].reason,
            sum(note.outcome == "taken" for note in notes),
            any(note.outcome == "running" for note in notes),
            next((note.problem for note in notes if note.problem), None),
            next((note.base_step for note in notes if note.base_step is not None), None),
        )
        for step, notes in sorted(by_step.items())
    ]
