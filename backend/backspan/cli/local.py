"""The commands that need no server."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backspan.capture.options import Options
from backspan.capture.request import Outcome, Request
from backspan.cli import parameters as p
from backspan.cli.progress import showing_progress
from backspan.cli.units import plain
from backspan.errors import InputError

if TYPE_CHECKING:
    from backspan.analysis.schema import Report


def run(
    script: p.Script,
    args: p.ScriptArgs = None,
    is_module: p.IsModule = False,
    out: Annotated[Path | None, typer.Option(help="The run file.", show_default="NAME-TIME.backspan")] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Run in another interpreter that has torch.")
    ] = None,
    as_json: p.AsJson = False,
    seed: p.Seed = 0,
    no_seed: p.NoSeed = False,
    warmup: p.Warmup = Options.warmup,
    baseline: p.Baseline = Options.baseline,
    steps: p.Steps = None,
    detail: p.Detail = None,
    step_on: p.StepOn = None,
) -> None:
    """Profile an unmodified script here, print its report and write a run file."""
    from backspan.cli.render import print_reports

    target = p.existing_target(script, args, is_module)
    out = out or _unused_name(target.default_name)
    if out.is_dir() or not out.parent.is_dir() or not os.access(out.parent, os.W_OK):
        raise InputError(f"Cannot write {out}: it must be a file in a folder that exists and can be written.")
    if out.exists() and Path(target.source).exists() and out.samefile(target.source):
        raise InputError(f"--out would overwrite the script {out}.")
    options = Options(warmup, baseline, steps, detail, step_on.value if step_on else None)
    outcome = _capture(Request(target, options, str(out.absolute()), None if no_seed else seed), python, as_json)
    if outcome.status == "refused":
        raise InputError(outcome.message)
    if outcome.status == "failed":
        kept = f"\nWhat it ran until then is in {out}." if outcome.wrote_run else ""
        print(f"backspan: {outcome.message}{kept}", file=sys.stderr)
        raise typer.Exit(1)
    print_reports([(target.default_name, _read_reports([out])[0])], as_json)
    print(f"Run file: {out}", file=sys.stderr)


def report(
    files: p.Files,
    as_json: p.AsJson = False,
    one_run: Annotated[
        bool | None,
        typer.Option(
            "--one-run/--separate",
            help="Take the files as the ranks of one run, or each by itself.",
            show_default="one run if they name different ranks of a job",
        ),
    ] = None,
    rank: Annotated[int | None, typer.Option(min=0, help="The rank to show.", show_default="the lowest")] = None,
) -> None:
    """Print the report of a run file, a trace, or the traces of several ranks. Needs no server and no torch."""
    # No linear algebra is done, and the threads that NumPy would start for it spin for a tenth of a second.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from backspan.cli.render import print_reports
    from backspan.importers import declared_ranks
    from backspan.reading import of_rank

    ranks = declared_ranks(files) if one_run is None else None
    if len(files) == 1 or not (one_run or ranks):
        print_reports([(_title([path]), of_rank(_read_reports([path]), rank)) for path in files], as_json)
        return
    reports = _read_reports(files)
    # Several files give a list in JSON, unless one run or one rank is asked for.
    shown = ranks if ranks and as_json and rank is None else [rank]
    print_reports([(_title(files), of_rank(reports, one)) for one in shown], as_json)


def _title(paths: list[Path]) -> str:
    return paths[0].absolute().name + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


def _read_reports(paths: list[Path]) -> list["Report"]:
    from backspan.reading import read_reports

    try:
        with showing_progress(f"Reading {plain(_title(paths))}") as progress:
            return read_reports(paths, progress)
    except InputError as error:
        raise InputError(plain(f"{paths[0]}: {error}" if len(paths) == 1 else str(error))) from error


def _unused_name(name: str) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    return Path(f"{stem}-{os.getpid()}.backspan" if Path(f"{stem}.backspan").exists() else f"{stem}.backspan")


def _capture(request: Request, python: str | None, quiet_stdout: bool) -> Outcome:
    from backspan import launch, process_tree

    process_tree.adopt_orphans()
    with tempfile.TemporaryDirectory(prefix="backspan-") as scratch:
        command = launch.capture_command(request, Path(scratch), python)
        try:
            process = subprocess.Popen(
                command, env=launch.capture_environment(), stdout=sys.stderr if quiet_stdout else None
            )
        except OSError as error:
            raise InputError(f"Cannot start {command[0]}: {error.strerror}.") from error
        # Ctrl-C reaches the script too, which then writes what it has.
        on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            returncode = process.wait()
        finally:
            signal.signal(signal.SIGINT, on_interrupt)
            process_tree.end_descendants()
        return launch.read_outcome(Path(scratch), returncode)
