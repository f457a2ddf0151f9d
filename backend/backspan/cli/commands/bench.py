"""The `backspan bench` command."""

from typing import Annotated

import typer

from backspan.bench.request import DEFAULT_BUDGET_S, BenchOptions, BenchRequest
from backspan.capture.options import Target
from backspan.cli import capture_parameters as capture
from backspan.cli import parameters as p
from backspan.cli.bench_parameters import Budget, Memory, Skip, Sweep
from backspan.errors import CommandError, InputError
from backspan.render.terminal.text import plain


def bench(
    function: Annotated[
        str, typer.Argument(metavar="FILE:FUNCTION", help="Returns a function and the tuple of its arguments.")
    ],
    args: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS...]", help="Passed to FILE.")] = None,
    as_json: p.AsJson = False,
    python: capture.LocalPython = None,
    seed: capture.Seed = 0,
    sweep: Sweep = None,
    skip: Skip = None,
    budget: Budget = DEFAULT_BUDGET_S,
    memory: Memory = None,
) -> None:
    """Time one gradient or Jacobian in reverse mode, in forward mode, under bf16 autocast and compiled."""
    from backspan.cli.local_bench import run_bench
    from backspan.render.terminal.bench import print_bench

    target, options = Target.parse(function, args or []), BenchOptions(sweep, skip or [], budget, memory)
    options.check(target)
    outcome, result = run_bench(BenchRequest(capture.require_source(target), options, seed), python)
    if outcome.status == "refused":
        raise InputError(outcome.message)
    if outcome.status == "failed":
        raise CommandError("script", plain(outcome.message), traceback=outcome.traceback)
    print_bench(result, as_json)
