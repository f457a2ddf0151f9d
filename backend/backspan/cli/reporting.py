"""Prints the reports of runs. It does not import Typer, so that `main` can call it without the parser."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from backspan.cli.read_ahead import read_ahead
from backspan.cli.reading import read_and_write_html, read_run_with_progress, read_with_progress
from backspan.cli.startup import fast_imports, keep_freed_memory
from backspan.errors import InputError
from backspan.render.table_choice import DEFAULT_TABLE, TableChoice
from backspan.render.terminal.text import title_of

if TYPE_CHECKING:
    from backspan.lookup.service import Service


def show_reports(
    runs: Sequence[str | Path],
    as_json: bool,
    one_run: bool | None = None,
    rank: int | None = None,
    html: Path | None = None,
    *,
    keep_source: bool = True,
    peaks: str | None = None,
    table: TableChoice = DEFAULT_TABLE,
    service: "Service | None" = None,
) -> None:
    """Print one report for the ranks of a run, or one for each file. With `one_run=None` the files decide which."""
    # A report needs no linear algebra, and the threads that NumPy would start for it spin for a tenth of a second.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    keep_freed_memory()
    if not all(map(os.path.exists, runs)):
        from backspan.cli.stored_reporting import show_stored_reports

        show_stored_reports(
            runs, as_json, one_run, rank, html, keep_source=keep_source, peaks=peaks, table=table, service=service
        )
        return
    files = list(map(Path, runs))
    with fast_imports():
        decoding = None if html else read_ahead(files)
        from backspan.findings.registry import all_rules
        from backspan.importers.ranks import declared_ranks
        from backspan.pipeline import of_rank
        from backspan.render.terminal.report import print_reports

        all_rules()
    ranks = declared_ranks(files) if one_run is None else None
    if len(files) > 1 and not (one_run or ranks):
        if html:
            raise InputError("--html holds one run. Give one file, or --one-run if these are the ranks of a job.")
        print_reports(
            [
                (title_of([path]), of_rank(read_with_progress([path], keep_source=keep_source, peaks=peaks), rank))
                for path in files
            ],
            as_json,
            table,
        )
        return
    if html:
        reports = read_and_write_html(files, None, rank, html, keep_source=keep_source, peaks=peaks)
    else:
        decoded = decoding() if decoding else None
        reports = read_run_with_progress(files, keep_source=keep_source, peaks=peaks, decoded=decoded).reports
    # In JSON, several files give a list of reports, unless the user asked for one run, one rank or brevity.
    lists_ranks = len(files) > 1 and as_json and rank is None and not table.is_brief
    shown_ranks = ranks if ranks and lists_ranks else [rank]
    print_reports([(title_of(files), of_rank(reports, one)) for one in shown_ranks], as_json, table)
    if html:
        print(f"HTML file: {html}", file=sys.stderr)


def show_fit(
    runs: list[str],
    limit: str,
    as_json: bool,
    rank: int | None,
    *,
    keep_source: bool,
    peaks: str | None,
    service: "Service",
) -> None:
    """Print the plans of one run. Of several ranks, the default is the one with the highest peak."""
    from backspan.cli.fitting import fit_of
    from backspan.lookup.runs import find_run
    from backspan.pipeline import of_rank
    from backspan.render.terminal.fit import print_fit

    run = find_run(runs, service, read_run_with_progress)
    reports = run.reports(keep_source=keep_source, peaks=peaks)
    rank = run.rank if rank is None else rank
    highest = max(reports, key=lambda report: report.memory[0].peak_bytes if report.memory else 0)
    report = highest if rank is None else of_rank(reports, rank)
    print_fit(report, fit_of(report, limit), as_json)
