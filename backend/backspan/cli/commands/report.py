"""The `backspan report` command."""

from pathlib import Path
from typing import Annotated

import typer

from backspan.cli import parameters as p
from backspan.cli.reporting import show_fit, show_reports
from backspan.errors import InputError
from backspan.lookup.service import Service
from backspan.render.table_choice import TableChoice


def report(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="Run files, traces, or stored runs' ids or links. A folder or archive of traces is one run.",
        ),
    ],
    as_json: p.AsJson = False,
    brief: p.Brief = False,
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
    server: p.Server = p.DEFAULT_SERVER,
    token: p.Token = None,
) -> None:
    """Print the report of a run file, the traces of one or several ranks, or a stored run. Needs no torch."""
    service, keep_source = Service(server, token), not no_source
    if fit is not None:
        if brief:
            raise InputError("Give either --brief or --fit.")
        if html:
            raise InputError("Give either --fit or --html. The page has the plans under Memory.")
        show_fit(runs, fit, as_json, rank, keep_source=keep_source, peaks=peaks, service=service)
        return
    table = TableChoice(by, top, brief)
    show_reports(runs, as_json, one_run, rank, html, keep_source=keep_source, peaks=peaks, table=table, service=service)
