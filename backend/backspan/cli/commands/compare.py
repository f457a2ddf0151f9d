"""The `backspan compare` command."""

from typing import Annotated

import typer

from backspan.cli import gate_parameters as gating
from backspan.cli import parameters as p


def compare(
    base: Annotated[
        str, typer.Argument(help="A file or folder, a stored run's id or link, `baseline`, or `branch:NAME`.")
    ],
    new: Annotated[str, typer.Argument(help="A file or folder, or a stored run's id or link.")],
    as_json: p.AsJson = False,
    brief: p.Brief = False,
    markdown: gating.Markdown = False,
    fail_slower: gating.FailSlower = None,
    fail_gradients: gating.FailGradients = False,
    fail_memory: gating.FailMemory = None,
    allow_undecided: gating.AllowUndecided = False,
    rank: Annotated[int | None, typer.Option(min=0, help="The rank to compare.", show_default="the lowest")] = None,
    server: p.Server = p.DEFAULT_SERVER,
    token: p.Token = None,
    project: Annotated[
        str | None,
        typer.Option(help="The project of `baseline` or `branch:NAME`.", show_default="NEW's, the token's, or default"),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The name of their series.", show_default="NEW's")] = None,
) -> None:
    """Tell whether NEW is faster or slower than BASE, where, and whether the gradients still agree."""
    from backspan.cli.gating import check_one_form, show_and_gate
    from backspan.cli.reading import read_run_with_progress
    from backspan.comparison.gate import Gate
    from backspan.lookup.comparing import compare_runs
    from backspan.lookup.service import Service

    check_one_form(as_json=as_json, markdown=markdown, brief=brief)
    gate = Gate(fail_slower, fail_gradients, allow_undecided, fail_memory)
    service = Service(server, token)
    comparison = compare_runs(base, new, service, read_run_with_progress, rank=rank, project=project, name=name)
    show_and_gate(comparison, gate, as_json=as_json, markdown=markdown, brief=brief)
