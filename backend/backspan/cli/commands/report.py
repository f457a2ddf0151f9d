"""The `backspan report` command."""

from pathlib import Path
from typing import Annotated

import typer

from backspan.cli import parameters as p
from backspan.cli.reporting import show_fit, show_reports
from backspan.errors import InputError
from backspan.render.table_choice import TableChoice


def report(
    files: p.Files,
    as_json: p.AsJson = False,
    by: p.TableBy = None,
    top: p.Top = TableChoice.top,
    one_run: Annotated[
        bool | None,
        typer.Option(
            "--one-run/--separate",
            help="Take the files as the ranks of one run, or each by itself.",
            show_default="one run if they name different ranks of a job",
        ),
    ] = None,
    rank: Annotated[int | None, typer.Option(min=0, help="The rank to show.", show_default="the lowest")] = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the run, with its source, as one HTML file that opens offline."),
    ] = None,
    no_source: p.NoSource = False,
    peaks: p.Peaks = None,
    fit: p.FitTo = None,
) -> None:
    """Print the report of a run file, a trace, or the traces of several ranks. Needs no server and no torch."""
    if fit is not None:
        if html:
            raise InputError("Give either --fit or --html. The page has the plans under Memory.")
        show_fit(files, fit, as_json, rank, keep_source=not no_source, peaks=peaks)
        return
    show_reports(
        files, as_json, one_run, rank, html, keep_source=not no_source, peaks=peaks, table=TableChoice(by, top)
    )
