"""The `backspan what-if` command."""

from typing import Annotated

import typer

from backspan.cli import parameters as p


def what_if(
    run: p.OneRun,
    scale: Annotated[
        list[str],
        typer.Option(
            metavar="WHAT=FACTOR",
            help="Multiply the time of WHAT by FACTOR, where 0 removes it. Can be repeated. WHAT is kernels, copies, "
            "host, data, collectives, sync, sync:PLACE, FILE:LINE, function:NAME, module:PATH, op:NAME, range:NAME, "
            "kernel:TEXT or rank:N.",
        ),
    ],
    as_json: p.AsJson = False,
    rank: Annotated[
        int | None, typer.Option(min=0, help="The rank whose step to predict.", show_default="the lowest not removed")
    ] = None,
    server: p.Server = p.DEFAULT_SERVER,
    token: p.Token = None,
) -> None:
    """Replay the steps with a line, module, op or more made faster, and predict what the step gains."""
    from backspan.analysis.replay.targets import parse_scales
    from backspan.cli.reading import read_run_with_progress
    from backspan.lookup.runs import find_run
    from backspan.lookup.service import Service
    from backspan.render.terminal.what_if import print_what_if

    # A mistake is refused before any service is asked.
    parse_scales(scale)
    print_what_if(find_run(run, Service(server, token), read_run_with_progress).what_if(scale, rank), as_json)
