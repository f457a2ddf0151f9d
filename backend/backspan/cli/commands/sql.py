"""The `backspan sql` command."""

import sys
from typing import Annotated

import typer

from backspan.cli import parameters as p


def sql(
    query: Annotated[str, typer.Argument(help="DuckDB's SQL. Start with `show tables` and `describe events`.")],
    run: p.OneRun,
    as_json: p.AsJson = False,
    server: p.Server = p.DEFAULT_SERVER,
    token: p.Token = None,
) -> None:
    """Query a run's events and tables with SQL, on this machine."""
    from backspan.cli.progress import showing_progress
    from backspan.cli.reading import read_run_with_progress
    from backspan.cli.sql_output import print_as_json, print_as_text
    from backspan.lookup.runs import find_run
    from backspan.lookup.service import Service
    from backspan.tabular.sql import answer

    found = find_run(run, Service(server, token), read_run_with_progress)
    answer(query, found, _warn, print_as_json if as_json else print_as_text, showing_progress)


def _warn(warnings: list[str]) -> None:
    from backspan.render.terminal.text import plain

    for warning in warnings:
        print(f"Warning: {plain(warning)}", file=sys.stderr)
