"""Turns files into reports. The CLI, the server and the Python API all take this one path."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from backspan.importers.runs import RankInput, RunInput, open_rank, open_run, split_run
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
# A rank's number, and its result or the reason why it could not be read.
Outcome = tuple[int | None, RankResult | InputError]


@dataclass
class AnalysedRun:
    # Each rank's report, lowest first.
    reports: list[Report]
    # The schedule of all ranks, or else of the lowest. None if its report has no critical path.
    schedule: Schedule | None


@dataclass
class RankFiles:
    """What a process needs to read one rank of a run by itself."""

    number: int
    # Each file's name in the run, and where it is.
    files: list[tuple[str, Path]]
    # How many ranks the run has, and whether this may be the lowest.
    processes: int
    is_lowest: bool


# Reads a run's ranks in other processes and returns their outcomes in order, or returns None to leave that to this one.
Spread = Callable[[RunInput, Callable[[RankFiles], RankResult], Progress], Iterable[Outcome] | None]


class Profiler(Protocol):
    def export_chrome_trace(self, path: str, /) -> object: ...


@contextlib.contextmanager
def exported(sources: Sequence[str | os.PathLike[str] | Profiler]) -> Iterator[list[str | os.PathLike[str]]]:
    """Put a trace, which lasts until the block ends, in the place of each stopped torch profiler."""
    with tempfile.TemporaryDirectory(prefix="backspan-") as scratch:
        named: list[str | os.PathLike[str]] = []
        for source in sources:
            if isinstance(source, str | os.PathLike):
                named.append(source)
            elif hasattr(source, "export_chrome_trace"):
                named.append(Path(scratch, f"profiler-{len(named)}.json"))
                source.export_chrome_trace(str(named[-1]))
            else:
                raise InputError(f"A run is a path, an id, a link or a torch profiler, not a {type(source).__name__}.")
        yield named


def report(*files: str | os.PathLike[str], rank: int | None = None, peaks: str | None = None) -> NotebookReport:
    """Return the report of one rank of the run in these files, by default the lowest."""
    return NotebookReport(**vars(of_rank(read_reports(list(map(Path, files)), peaks=peaks), rank)))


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
    spread: Spread | None = None,
    decoded: Recording | None = None,
) -> AnalysedRun:
    """Read the files as one run, a rank at a time unless `spread` takes them.

    `peaks` gives the hardware's peak rates, and defaults to the variable BACKSPAN_PEAKS. `decoded` is the recording
    of a single trace, if the caller has it already.
    """
    with open_run(paths) as run:
        if decoded:
            run.ranks[0].read = lambda _: decoded
        if spread and len(run.ranks) > 1 and not on_rank:
            _given_peaks(peaks)
            if outcomes := spread(run, partial(read_rank_files, keep_source=keep_source, peaks=peaks), progress):
                return join_outcomes(outcomes, len(run.ranks), run.warnings, run.has_unread_files)
        return read_opened(run, progress, on_rank, keep_source=keep_source, peaks=peaks)


def read_opened(
    run: RunInput, progress: Progress, on_rank: OnRank | None, *, keep_source: bool = True, peaks: str | None = None
) -> AnalysedRun:
    """Read all ranks of an open run in this process."""
    read_rank = partial(_read_rank, keep_source=keep_source, peaks=_given_peaks(peaks))
    if run.repeats:
        from backspan.combine.repeats import pool

        processes, width = [*run.ranks, *run.repeats], 1 / (1 + len(run.repeats))
        read = [
            read_rank(one, part_of(progress, index * width, width), None if index else on_rank)
            for index, one in enumerate(processes)
        ]
        pooled = pool([one.report for one in read], [one.numbered_backward_us for one in read])
        schedule = read[0].tasks.schedule if read[0].tasks else None
        if schedule and pooled.steps.unprofiled_median_us and not schedule.ranks[0].loader_ns:
            schedule.ranks[0].unprofiled_ns = pooled.steps.unprofiled_median_us * 1e3
        return AnalysedRun([pooled], schedule)

    def joined(run: RunInput, progress: Progress) -> AnalysedRun:
        outcomes = _in_turn(run, partial(read_rank, on_rank=on_rank), progress)
        return join_outcomes(outcomes, len(run.ranks), run.warnings, run.has_unread_files)

    try:
        return joined(run, progress)
    except MergedRanksError as error:
        split = error.split
    width = (1 - _DECODING_SHARE) / 2
    return joined(split_run(run, split(part_of(progress, _DECODING_SHARE, width))), part_of(progress, 1 - width, width))


def attribute_run(paths: Sequence[Path], progress: Progress, on_process: OnRank) -> list[str]:
    """Pass each rank and each repeat to `on_process`, and build no report. Return the warnings about the whole run."""
    with open_run(paths) as run:
        try:
            return _attribute_each(run, progress, on_process)
        except MergedRanksError as error:
            split = error.split
        return _attribute_each(split_run(run, split(no_progress)), no_progress, on_process)


def _attribute_each(run: RunInput, progress: Progress, on_process: OnRank) -> list[str]:
    processes, left_out = [*run.ranks, *run.repeats], []
    for index, process in enumerate(processes):
        try:
            own_progress = part_of(progress, index / len(processes), 1 / len(processes))
            on_process(*_attribute_rank(process, own_progress, keep_source=False, peaks=None))
        except InputError as error:
            if len(run.ranks) == 1 or isinstance(error, SeveralRunsError):
                raise
            left_out.append(f"Rank {process.number} was left out. {error}")
    if len(left_out) == len(processes):
        raise InputError(f"No rank could be read. {left_out[-1]}")
    return run.warnings + left_out


def read_rank_files(
    rank: RankFiles,
    progress: Progress = no_progress,
    on_rank: OnRank | None = None,
    *,
    keep_source: bool = True,
    peaks: str | None = None,
) -> RankResult:
    """Read one rank with no knowledge of the others. `join_outcomes` makes a run of the results."""
    with open_rank(rank.number, rank.files, rank.processes) as opened:
        result = _read_rank(opened, progress, on_rank, keep_source, _given_peaks(peaks))
    return result.lightened(is_lowest=rank.is_lowest)


def join_outcomes(outcomes: Iterable[Outcome], count: int, warnings: list[str], has_unread_files: bool) -> AnalysedRun:
    """Join the outcomes of a run's `count` ranks, lowest first. A rank that could not be read is left out."""
    results: dict[int, RankResult] = {}
    warnings = list(warnings)
    for number, outcome in outcomes:
        if isinstance(outcome, RankResult):
            results[outcome.report.rank or 0] = outcome.lightened(is_lowest=not results)
        elif count == 1 or isinstance(outcome, SeveralRunsError):
            raise outcome
        else:
            warnings.append(f"Rank {number} was left out. {outcome}")
    if not results:
        raise InputError(f"No rank could be read. {warnings[-1]}")
    lowest = next(iter(results.values()))
    own = lowest.tasks.schedule if lowest.tasks else None
    if len(results) > 1:
        reports, joined = join_ranks(results, warnings, has_unread_files or len(results) < count)
        return AnalysedRun(reports, joined or own)
    lowest.report.notices = first_notices(notices("recording", warnings)) + lowest.report.notices
    return AnalysedRun([lowest.report], own)


def _in_turn(run: RunInput, read: Callable[[RankInput, Progress], RankResult], progress: Progress) -> Iterator[Outcome]:
    done_bytes, all_bytes = 0, max(sum(rank.size_bytes for rank in run.ranks), 1)
    for rank in run.ranks:
        try:
            yield rank.number, read(rank, part_of(progress, done_bytes / all_bytes, rank.size_bytes / all_bytes))
        except InputError as error:
            yield rank.number, error
        done_bytes += rank.size_bytes


def _given_peaks(peaks: str | None) -> GivenPeaks | None:
    peaks = peaks or os.environ.get(PEAKS_VARIABLE)
    return GivenPeaks.parse(peaks) if peaks else None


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
    recording, attribution = _attribute_rank(rank, progress, keep_source, peaks)
    if on_rank:
        on_rank(recording, attribution)
    result = _analyse(recording, attribution)
    progress(1)
    return result


def _attribute_rank(
    rank: RankInput, progress: Progress, keep_source: bool, peaks: GivenPeaks | None
) -> tuple[Recording, Attribution]:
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
    return recording, attribution
