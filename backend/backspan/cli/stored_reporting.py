"""Prints reports where not every run is a local file."""

import sys
from collections.abc import Sequence
from pathlib import Path

from backspan.cli.reading import read_and_write_html, read_run_with_progress
from backspan.errors import InputError
from backspan.lookup.references import resolve
from backspan.lookup.runs import find_run
from backspan.lookup.service import Service
from backspan.pipeline import of_rank
from backspan.render.table_choice import TableChoice
from backspan.render.terminal.report import print_reports


def show_stored_reports(
    references: Sequence[str | Path],
    as_json: bool,
    one_run: bool | None,
    rank: int | None,
    html: Path | None,
    *,
    keep_source: bool,
    peaks: str | None,
    table: TableChoice,
    service: Service | None,
) -> None:
    # A mistyped name is refused before any run is read.
    for reference in references:
        resolve(reference)
    if html and len(references) > 1:
        raise InputError("--html holds one run. Give one stored run, or the files of one run.")
    groups = [references] if one_run else [[reference] for reference in references]
    runs = [find_run(group, service or Service(), read_run_with_progress) for group in groups]
    if html is None:
        reports = [(run.name, run.report(rank, keep_source=keep_source, peaks=peaks)) for run in runs]
        print_reports(reports, as_json, table)
        return
    (run,) = runs
    rank = run.rank if rank is None else rank
    with run.files() as paths:
        ranks = read_and_write_html(paths, run.name, rank, html, keep_source=keep_source, peaks=peaks)
    print_reports([(run.name, of_rank(ranks, rank))], as_json, table)
    print(f"HTML file: {html}", file=sys.stderr)
