"""Joins the reports of a run's ranks."""

import statistics
from dataclasses import dataclass, replace

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.collectives import Collectives
from backspan.analysis.attribution.device_usage import DevicePart
from backspan.analysis.schedule.build import schedule_of
from backspan.analysis.sections.device_time import part_us
from backspan.analysis.sections.load import any_disturbed
from backspan.analysis.sections.totals import add_totals, numbered_backward_us
from backspan.analysis.sums import ns_to_us
from backspan.combine.findings import add_rank_findings
from backspan.combine.matching import match_collectives
from backspan.combine.rank_warnings import absent_ranks, matching_warnings
from backspan.combine.replays import RankReplay
from backspan.combine.schedules import RankTasks, join_schedules
from backspan.combine.straggler import Lateness, find_lateness, time_in
from backspan.findings.estimates import Cure
from backspan.model.memory import OUT_OF_MEMORY
from backspan.model.notices import Notice, first_warnings, notices
from backspan.model.recording import Recording
from backspan.model.report import NamedTime, RankRow, Report, Straggler
from backspan.model.schedule import Schedule
from backspan.model.text import shortened

# A rank must hold the others up by this share of the step to be called a straggler.
_LEAST_LATENESS = 0.05
_MOST_LISTED = 12
# With more steps than this over all ranks, the table of ranks keeps only means.
_MOST_STEPS = 25_000
_HOST_CHARS = 255
# Beyond either limit each rank is replayed by itself. A joint replay costs a tenth of reading all ranks, holds all
# their schedules at once, and changes every rank's report.
MOST_JOINED_PARTS = 4_000_000
MOST_JOINED_RANKS = 128
_TOO_LARGE = (
    f"The run has over {MOST_JOINED_RANKS} ranks, or over {MOST_JOINED_PARTS:,} pieces of work in all, so its ranks "
    "are not replayed together. The critical path and the findings' estimates are this rank's own, and what-if "
    "replays only the lowest rank."
)


@dataclass
class RankResult:
    """What is kept of a rank after its events have been freed."""

    report: Report
    collectives: Collectives
    numbered_backward_us: float
    # The importer's warnings about what it repaired or dropped.
    damage: list[str]
    tasks: RankTasks | None
    cures: list[Cure]
    # Whether a run of such ranks is over the limits for replaying them together.
    is_too_large: bool = False

    @classmethod
    def of(cls, report: Report, recording: Recording, attribution: Attribution, cures: list[Cure]) -> "RankResult":
        numbered_us = numbered_backward_us(attribution.structure)
        damage = first_warnings(recording.warnings)
        own = schedule_of(attribution)
        tasks = RankTasks(own.schedule, attribution.collectives, own.collectives) if own else None
        parts, ranks = len(own.schedule.parts) if own else 0, recording.processes
        is_too_large = ranks > MOST_JOINED_RANKS or parts * ranks > MOST_JOINED_PARTS
        return cls(report, attribution.collectives, numbered_us, damage, tasks, cures, is_too_large)

    def lightened(self, *, is_lowest: bool) -> "RankResult":
        """Drop what only a joint replay needs, if there can be none. The lowest rank's schedule serves what-if."""
        return replace(self, tasks=self.tasks if is_lowest else None, cures=[]) if self.is_too_large else self


def join_ranks(
    results: dict[int, RankResult], warnings: list[str], has_unread_files: bool = False
) -> tuple[list[Report], Schedule | None]:
    """Return each rank's report, with the table of ranks, the straggler and the run's totals added.

    The schedule is that of all ranks, or None if they cannot be replayed together.
    """
    collectives = {rank: result.collectives for rank, result in results.items()}
    matches = match_collectives(collectives)
    # The rank that came last may be any that is absent, so only steps in which all ranks are matched can tell.
    absent = absent_ranks(collectives, matches, has_unread_files)
    lateness = {} if absent else find_lateness(collectives, matches, matches.unmatched)
    for rank, late in lateness.items():
        found = results[rank].collectives
        wait_ns = np.bincount(found.row[late.calls], late.wait_ns)
        for row in set(found.row[late.calls].tolist()):
            found.rows[row].wait_us = ns_to_us(wait_ns[row] / len(late.steps))
    rows = [_row(rank, result.report, result.collectives, lateness.get(rank)) for rank, result in results.items()]
    if sum(row.steps for row in rows) > _MOST_STEPS:
        for one in rows:
            one.phases, one.device_parts = _means(one.phases), _means(one.device_parts)
    world_size = next((result.report.world_size for result in results.values() if result.report.world_size), None)
    damage = [(warning, f"Rank {rank}: {warning}") for rank, result in results.items() for warning in result.damage]
    if len(damage) > _MOST_LISTED:
        more = f"There are {len(damage) - _MOST_LISTED} more like these, each in its rank's report."
        damage[_MOST_LISTED:] = [(more, more)]
    shared = notices("recording", first_warnings(warnings))
    shared += notices("ranks", matching_warnings(collectives, matches, absent))
    totals = add_totals([(result.report.totals, result.numbered_backward_us) for result in results.values()])
    straggler = _straggler(rows, lateness)
    # Ranks wait for each other, so load on one lengthens the steps of all.
    disturbed = any_disturbed([result.report.steps for result in results.values()])
    disturbances = [
        Notice("disturbed", f"Rank {rank}: {notice.text}")
        for rank, result in results.items()
        for notice in result.report.notices
        if notice.code == "disturbed"
    ]
    exhausted = [
        replace(finding, title=f"Rank {rank}: {finding.title}")
        for rank, result in results.items()
        for finding in result.report.findings[:1]
        if finding.kind == OUT_OF_MEMORY
    ]
    rounds = [calls for calls, step in zip(matches.rounds, matches.steps, strict=True) if step not in matches.unmatched]
    members = {rank: result.tasks for rank, result in results.items() if result.tasks}
    is_too_large = len(results) > MOST_JOINED_RANKS or any(result.is_too_large for result in results.values())
    can_join = rounds and not absent and not is_too_large and len(members) == len(results)
    joined = join_schedules(members, rounds) if can_join else None
    cures = [result.cures for result in results.values()]
    replay = RankReplay(joined, cures, straggler.rank if straggler else None) if joined else None
    reports = []
    for index, (rank, result) in enumerate(results.items()):
        report = replace(
            result.report, rank=rank, world_size=world_size, ranks=rows, straggler=straggler, totals=totals
        )
        of_others = [text for warning, text in damage if warning not in result.damage]
        report.notices = [*shared, *notices("recording", of_others), *report.notices]
        if not report.steps.disturbed:
            report.steps.disturbed, report.notices = disturbed, disturbances[:1] + report.notices
        if not any(finding.kind == OUT_OF_MEMORY for finding in report.findings):
            report.findings = exhausted[:1] + report.findings
        if replay:
            replay.add_path(report, index)
        elif is_too_large and report.critical_path:
            report.critical_notes = [_TOO_LARGE, *report.critical_notes]
        add_rank_findings(report, replay, index)
        reports.append(report)
    return reports, joined.schedule if joined else None


def _means(times: list[NamedTime]) -> list[NamedTime]:
    return [NamedTime(time.name, time.us, []) for time in times]


def _row(rank: int, report: Report, found: Collectives, late: Lateness | None) -> RankRow:
    host = report.provenance.environment.get("host")
    busiest = min(report.devices, key=lambda device: part_us(device, DevicePart.IDLE), default=None)
    return RankRow(
        rank=rank,
        host=host and shortened(host, _HOST_CHARS),
        clock=report.clock,
        steps=report.steps.count,
        step_us=report.steps.mean_us,
        phases=report.phases,
        device_parts=busiest.parts if busiest else [],
        peak_bytes=report.memory[0].peak_bytes if report.memory else None,
        totals=report.totals,
        collective_us=ns_to_us(time_in(found, slice(None)) / report.steps.count) if report.collectives else None,
        wait_us=ns_to_us(time_in(found, late.calls, np.array(late.wait_ns)) / len(late.steps)) if late else None,
        late_us=ns_to_us(late.late_ns) if late else None,
        is_whole_peak=report.memory[0].includes_earlier if report.memory else None,
    )


def _straggler(rows: list[RankRow], lateness: dict[int, Lateness]) -> Straggler | None:
    latest = max(rows, key=lambda row: row.late_us or 0)
    if not latest.late_us or latest.late_us < _LEAST_LATENESS * statistics.median(row.step_us for row in rows):
        return None
    return Straggler(latest.rank, latest.late_us, lateness[latest.rank].came_last, len(lateness[latest.rank].calls))
