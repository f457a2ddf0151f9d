"""Reads local run files and traces for a command, and shows the progress."""

from pathlib import Path
from typing import TYPE_CHECKING

from backspan.cli.progress import showing_progress
from backspan.errors import InputError
from backspan.render.terminal.text import plain, title_of

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from backspan.combine.ranks import RankResult
    from backspan.files.source import Progress
    from backspan.importers.runs import RunInput
    from backspan.model.recording import Recording
    from backspan.model.report import Report
    from backspan.pipeline import AnalysedRun, OnRank, Outcome, RankFiles


def read_with_progress(
    paths: list[Path], on_rank: "OnRank | None" = None, *, keep_source: bool = True, peaks: str | None = None
) -> list["Report"]:
    """Read the files as one run, and return a report for each rank."""
    return read_run_with_progress(paths, on_rank, keep_source=keep_source, peaks=peaks).reports


def read_run_with_progress(
    paths: list[Path],
    on_rank: "OnRank | None" = None,
    *,
    keep_source: bool = True,
    peaks: str | None = None,
    decoded: "Recording | None" = None,
) -> "AnalysedRun":
    """An error names the file if there is only one."""
    from backspan.pipeline import read_run

    try:
        with showing_progress(f"Reading {plain(title_of(paths))}") as progress:
            return read_run(
                paths, progress, on_rank, keep_source=keep_source, peaks=peaks, spread=_spread, decoded=decoded
            )
    except InputError as error:
        raise InputError(plain(f"{paths[0]}: {error}" if len(paths) == 1 else str(error))) from error


def _spread(
    run: "RunInput", read: "Callable[[RankFiles], RankResult]", progress: "Progress"
) -> "Iterable[Outcome] | None":
    # The import is late so that a single trace does not pay for it.
    from backspan.cli.rank_pool import spread

    return spread(run, read, progress)


def read_and_write_html(
    paths: list[Path], name: str | None, rank: int | None, html: Path, *, keep_source: bool, peaks: str | None
) -> list["Report"]:
    """Read the files as one run, write it as an HTML file that opens on `rank`, and return each rank's report.

    With no `name`, the run has the one that it was recorded under, or else its file's.
    """
    from backspan.pipeline import of_rank
    from backspan.render.html import RunDetails, check_html_path, write_html

    check_html_path(html)
    details = RunDetails(name)
    reports = read_with_progress(paths, details.collect, keep_source=keep_source, peaks=peaks)
    write_html(html, title_of(paths), reports, of_rank(reports, rank), details)
    return reports
