"""The `backspan submit` command."""

import json
import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from backspan.bench.request import DEFAULT_BUDGET_S, BenchOptions
from backspan.capture.options import Options, package_names
from backspan.cli import capture_parameters as capture
from backspan.cli import gate_parameters as gating
from backspan.cli import parameters as p
from backspan.cli.bench_parameters import AsBench, Budget, Memory, Skip, Sweep
from backspan.errors import InputError
from backspan.launch.repeats import DEFAULT_BUDGET_S as DEFAULT_TIME_BUDGET_S
from backspan.render.table_choice import TableChoice


def submit(
    script: capture.Script,
    args: capture.ScriptArgs = None,
    is_module: capture.IsModule = False,
    folder: Annotated[
        Path | None,
        typer.Option(
            help="Send this folder, less credentials and what .gitignore names, and run in it.",
            show_default="the script alone",
        ),
    ] = None,
    include: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A file of the folder to send though it would be left out. Can be repeated."),
    ] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A variable. Can be repeated.")] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Stop the job after this long.", show_default="600, plus --time-budget"),
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show the log, then the report. Ctrl-C cancels.")] = False,
    as_json: p.AsJson = False,
    brief: p.Brief = False,
    by: p.TableBy = None,
    top: p.Top = TableChoice.top,
    server: p.Server = p.DEFAULT_SERVER,
    token: p.Token = None,
    project: p.Project = None,
    name: p.Name = None,
    tags: p.Tags = None,
    notes: p.Notes = "",
    seed: capture.Seed = 0,
    no_seed: capture.NoSeed = False,
    warmup: capture.Warmup = Options.warmup,
    baseline: capture.Baseline = Options.baseline,
    steps: capture.Steps = None,
    detail: capture.Detail = None,
    step_on: capture.StepOn = None,
    recording: capture.Recording = capture.RecordingChoice.auto,
    patience: capture.Patience = None,
    repeats: capture.Repeats = None,
    against: capture.Against = None,
    against_rev: gating.AgainstRev = None,
    fail_slower: gating.FailSlower = None,
    fail_gradients: gating.FailGradients = False,
    fail_memory: gating.FailMemory = None,
    allow_undecided: gating.AllowUndecided = False,
    time_budget: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="SECONDS",
            help="Start no further pair of processes after this long.",
            show_default=f"{DEFAULT_TIME_BUDGET_S:g}, or half the timeout",
            rich_help_panel="Comparing",
        ),
    ] = None,
    together: gating.Together = True,
    markdown: gating.Markdown = False,
    pool: Annotated[str | None, typer.Option(help="The pool of workers to run in.", show_default="default")] = None,
    gpus: Annotated[
        int | None, typer.Option(min=0, help="GPUs to hold.", show_default="one, on a worker that has any")
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="An interpreter on the worker.", show_default="the worker's")
    ] = None,
    git: Annotated[
        str | None, typer.Option(metavar="URL", help="Send nothing: the worker takes SCRIPT from this repository.")
    ] = None,
    revision: Annotated[str | None, typer.Option(help="With --git: a branch, tag or commit.")] = None,
    bench: AsBench = False,
    sweep: Sweep = None,
    skip: Skip = None,
    budget: Budget = DEFAULT_BUDGET_S,
    memory: Memory = None,
    packages: capture.Packages = None,
    checkpoint: capture.Checkpoint = None,
    compiled_lines: capture.CompiledLines = False,
    run_exit_handlers: capture.RunExitHandlers = False,
    no_source: p.NoSource = False,
) -> None:
    """Profile a script on a worker."""
    from backspan.cli.job_fields import bench_fields, code_fields, gate_fields, parse_variables
    from backspan.cli.remote import wait_and_print_result
    from backspan.comparison.gate import Gate
    from backspan.remote.client import Client

    for option, seconds in (("--timeout", timeout), ("--patience", patience), ("--time-budget", time_budget)):
        if not math.isfinite(seconds or 0):
            raise InputError(f"{option} must be a number of seconds.")
    if git and (folder or include):
        raise InputError(f"Give --git or {'--folder' if folder else '--include'}, not both.")
    if against is not None and against_rev is not None:
        raise InputError("Give either --against or --against-rev.")
    if markdown and (as_json or not wait or (against is None and against_rev is None)):
        raise InputError("--markdown prints a comparison in place of --json. It needs --wait and a base.")
    if brief and (markdown or bench or not wait):
        raise InputError("--brief prints a report or a comparison. It needs --wait, and no --markdown or --bench.")
    table = TableChoice(by, top, brief)
    gate = gate_fields(
        against_rev, Gate(fail_slower, fail_gradients, allow_undecided, fail_memory), time_budget, together
    )
    if gate and against is None and against_rev is None:
        raise InputError("A gate, --time-budget and --apart need a base. Name it with --against-rev or --against.")
    repository_fields = {"target": script, "is_module": is_module, "args": args or [], "git_url": git, "gate": gate}
    worker_fields = {"pool": pool, "gpus": gpus, "python": python, "git_revision": revision, "timeout_s": timeout}
    client = Client(server, token)
    job = client.post(
        "/jobs",
        {
            **(repository_fields if git else code_fields(script, args, is_module, folder, include or [], gate)),
            **{name: value for name, value in worker_fields.items() if value is not None},
            **bench_fields(bench, BenchOptions(sweep, skip or [], budget, memory)),
            "env": parse_variables(env or []),
            **({"project": project} if project else {}),
            "name": name,
            "tags": tags or [],
            "notes": notes,
            "capture": {
                "seed": None if no_seed else seed,
                "warmup": warmup,
                "baseline": baseline,
                "steps": steps,
                "detail": detail,
                "step_on": step_on.value if step_on else None,
                "recording": recording.value,
                "patience_s": patience,
                "repeats": repeats,
                "against": against,
                **({"packages": package_names(packages)} if packages else {}),
                **({"checkpoint": capture.module_names(checkpoint)} if checkpoint else {}),
                **({"compiled_lines": True} if compiled_lines else {}),
                **({"run_exit_handlers": True} if run_exit_handlers else {}),
                **({"keep_source": False} if no_source else {}),
            },
        },
    )
    print(f"Job: {client.url}/jobs/{job['id']}", file=sys.stderr if as_json or wait else sys.stdout)
    if wait:
        wait_and_print_result(client, job["id"], as_json, table, markdown=markdown)
    elif as_json:
        print(json.dumps(job))
    if not wait and (fail_slower is not None or fail_gradients or fail_memory is not None):
        print("backspan: The gate has not decided yet. With --wait, the exit status is its answer.", file=sys.stderr)
