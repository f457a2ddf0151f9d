"""Turns files into reports. The CLI, the server and the Python API all take this one path."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from backspan.analysis.attribution.build import Attribution, attribute
from backspan.analysis.attribution.stalls import remove_stalls
from backspan.analysis.limits.budget import limit_size
from backspan.analysis.report import assemble_report
from backspan.combine.ranks import RankResult, join_ranks
from backspan.errors import InputError
from backspan.files.source import Progress, no_progress, part_of
from backspan.findings.diagnose import diagnose
from backspan.importers.identity import MergedRanksError, SeveralRunsError
from backspan.importers.runs import RankInput, RunInput, open_run, split_run
from backspan.model.given_peaks import PEAKS_VARIABLE, GivenPeaks
from backspan.model.notices import first_notices, notices
from backspan.model.recording import Recording
from backspan.model.report import Report
from backspan.model.schedule import Schedule
from backspan.render.notebook import NotebookReport

# Decoding takes about this much of a rank's time, and the analysis the rest.
_DECODING_SHARE = 0.8
# Called for each rank while its events are in memory.
OnRank = Callable[[Recording, Attribution], None]
# The ranks' schedules are held until all are read. Beyond this many parts in all, each rank is replayed by itself.
MOST_JOINED_PARTS = 4_000_000


@dataclass
class AnalysedRun:
    # Each rank's report, lowest first.
    reports: list[Report]
    # The schedule of all ranks, or else of the lowest. None if its report has no critical path.
    schedule: Schedule | None


class Profiler(Protocol):
    def export_chrome_trace(self, path: str, /) -> object: ...


def report(
    *sources: str | os.PathLike[str] | Profiler, rank: int | None = None, peaks: str | None = None
) -> NotebookReport:
    """Return the report of one run: a run file, a stopped torch profiler, or traces, folders and archives of its ranks.

    The tables are those of `rank`, or by default of the lowest rank. torch can export a profiler only once.
    `peaks` is what the option `--peaks` takes.
    """
    with tempfile.TemporaryDirectory(prefix="backspan-") as scratch:
        paths = []
        for source in sources:
            if isinstance(source, str | os.PathLike):
                paths.append(Path(source))
            else:
                paths.append(Path(scratch, f"{len(paths)}.json"))
                source.export_chrome_trace(str(paths[-1]))
        return NotebookReport(**vars(of_rank(read_reports(paths, peaks=peaks), rank)))


def read_reports(
    paths: Sequence[Path],
    progress: Progress = no_progress,
    on_rank: OnRank | None = None,
    *,
    keep_source: bool = True,
    peaks: str | None = None,
) -> list[Report]:
    """Like `read_run`, and return only the reports."""
    return read_run(paths, progress, on_rank, keep_source=keep_source, peaks=peaks).reports


def read_run(
    paths: Sequence[Path],
    progress: Progress = no_progress,
    on_rank: OnRank | None = None,
    *,
    keep_source: bool = True,
    peaks: str | None = None,
) -> AnalysedRun:
    """Read the files as one run, a rank at a time.

    `peaks` gives the hardware's peak rates, and defaults to the variable BACKSPAN_PEAKS.
    """
    peaks = peaks or os.environ.get(PEAKS_VARIABLE)
    given = GivenPeaks.parse(peaks) if peaks else None
    with open_run(paths) as run:
        if run.repeats:
            from backspan.combine.repeats import pool

            processes, width = [*run.ranks, *run.repeats], 1 / (1 + len(run.repeats))
            read = [
                _read_rank(one, part_of(progress, index * width, width), None if index else on_rank, keep_source, given)
                for index, one in enumerate(processes)
            ]
            pooled = pool([one.report for one in read], [one.numbered_backward_us for one in read])
            schedule = read[0].tasks.schedule if read[0].tasks else None
            if schedule and pooled.steps.unprofiled_median_us and not schedule.ranks[0].loader_ns:
                schedule.ranks[0].unprofiled_ns = pooled.steps.unprofiled_median_us * 1e3
            return AnalysedRun([pooled], schedule)
        read_rank = partial(_read_rank, on_rank=on_rank, keep_source=keep_source, peaks=given)
        try:
            return _read_ranks(run, read_rank, progress)
        except MergedRanksError as error:
            split = error.split
        width = (1 - _DECODING_SHARE) / 2
        run = split_run(run, split(part_of(progress, _DECODING_SHARE, width)))
        return _read_ranks(run, read_rank, part_of(progress, 1 - width, width))


def _read_ranks(run: RunInput, read: Callable[[RankInput, Progress], RankResult], progress: Progress) -> AnalysedRun:
    results: dict[int, RankResult] = {}
    warnings = list(run.warnings)
    done_bytes, all_bytes = 0, max(sum(rank.size_bytes for rank in run.ranks), 1)
    for rank in run.ranks:
        try:
            result = read(rank, part_of(progress, done_bytes / all_bytes, rank.size_bytes / all_bytes))
            if results and result.tasks and len(result.tasks.schedule.parts) * len(run.ranks) > MOST_JOINED_PARTS:
                result.tasks, result.cures = None, []
            results[result.report.rank or 0] = result
        except InputError as error:
            if len(run.ranks) == 1 or isinstance(error, SeveralRunsError):
                raise
            warnings.append(f"Rank {rank.number} was left out. {error}")
        done_bytes += rank.size_bytes
    if not results:
        raise InputError(f"No rank could be read. {warnings[-1]}")
    lowest = next(iter(results.values()))
    own = lowest.tasks.schedule if lowest.tasks else None
    if len(results) > 1:
        reports, joined = join_ranks(results, warnings, run.has_unread_files or len(results) < len(run.ranks))
        return AnalysedRun(reports, joined or own)
    lowest.report.notices = first_notices(notices("recording", warnings)) + lowest.report.notices
    return AnalysedRun([lowest.report], own)


def build_report(recording: Recording, attribution: Attribution | None = None) -> Report:
    """Analyse one recording. Pass `attribution` if it has already been computed."""
    return _analyse(recording, attribution or attribute(recording)).report


def _analyse(recording: Recording, attribution: Attribution) -> RankResult:
    built = assemble_report(recording, attribution)
    cures = diagnose(recording, attribution, built)
    limit_size(built, recording.processes)
    return RankResult.of(built, recording, attribution, cures)


def of_rank(reports: list[Report], rank: int | None) -> Report:
    found = [one for one in reports if rank is None or (one.rank or 0) == rank]
    if not found:
        raise InputError(f"The run has no rank {rank}. It has {', '.join(str(one.rank or 0) for one in reports)}.")
    return found[0]


def _read_rank(
    rank: RankInput, progress: Progress, on_rank: OnRank | None, keep_source: bool, peaks: GivenPeaks | None
) -> RankResult:
    recording = rank.read(part_of(progress, 0, _DECODING_SHARE))
    recording.given_peaks = peaks
    if recording.detail:
        recording.detail.given_peaks = peaks
    if rank.number is not None:
        recording.origin.rank = rank.number
    if not keep_source:
        recording.sources = {}
    if recording.origin.is_own_capture:
        # Only a run file has a command and source to mask. The import is late so that a stock trace does not pay for
        # it.
        from backspan.masking.runs import mask_recording

        mask_recording(recording)
    remove_stalls(recording, recording.load)
    attribution = attribute(recording)
    progress((1 + _DECODING_SHARE) / 2)
    if on_rank:
        on_rank(recording, attribution)
    result = _analyse(recording, attribution)
    progress(1)
    return result
