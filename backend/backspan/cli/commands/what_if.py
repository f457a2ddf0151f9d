"""The `backspan what-if` command."""

from pathlib import Path
from typing import Annotated

import typer

from backspan.cli import parameters as p
from backspan.errors import InputError


def what_if(
    run: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...", help="A run file, the traces or folder of one run, or a stored run's id or link."
        ),
    ],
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
    import msgspec

    from backspan.analysis.replay import what_if as replaying
    from backspan.analysis.replay.targets import parse_scales
    from backspan.cli.reading import read_run_with_progress, stored_run_id
    from backspan.model.what_if import WhatIf
    from backspan.render.terminal.what_if import print_what_if

    scales = parse_scales(scale)
    if run_id := stored_run_id(run[0]):
        from backspan.remote.client import Client

        if len(run) > 1:
            raise InputError("Give one stored run, or the files of one run.")
        (client := Client(server, token)).wait_for_run(run_id)
        asked = client.get(f"/runs/{run_id}/what-if", scale=scale, **({} if rank is None else {"rank": rank}))
        answer = msgspec.convert(asked, WhatIf)
    else:
        read = read_run_with_progress(list(map(Path, run)), keep_source=False)
        if read.schedule is None:
            raise replaying.cannot_replay(read.reports[0])
        answer = replaying.what_if(read.schedule, scales, rank)
    print_what_if(answer, as_json)
