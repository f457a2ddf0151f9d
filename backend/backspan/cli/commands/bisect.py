"""The `backspan bisect` command."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from backspan.capture.options import Options, Target
from backspan.cli import capture_parameters as capture
from backspan.cli import gate_parameters as gating
from backspan.cli import parameters as p
from backspan.errors import CommandError
from backspan.launch.repeats import DEFAULT_BUDGET_S


def bisect(
    good: Annotated[str, typer.Argument(metavar="GOOD", help="A revision whose step is fast.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A later revision whose step is slow.")],
    script: capture.Script,
    args: capture.ScriptArgs = None,
    is_module: capture.IsModule = False,
    python: capture.LocalPython = None,
    as_json: p.AsJson = False,
    brief: p.Brief = False,
    out: Annotated[Path | None, typer.Option(help="Keep the run files of the last comparison.")] = None,
    restart: Annotated[bool, typer.Option("--restart", help="Forget an interrupted search.")] = False,
    time_budget: gating.TimeBudget = DEFAULT_BUDGET_S,
    together: gating.Together = True,
    seed: capture.Seed = 0,
    no_seed: capture.NoSeed = False,
    warmup: capture.Warmup = Options.warmup,
    baseline: capture.Baseline = Options.baseline,
    steps: capture.Steps = None,
    step_on: capture.StepOn = None,
    patience: capture.Patience = None,
    packages: capture.Packages = None,
) -> None:
    """Find the first commit that made the step slow, and its line. The working tree is left alone."""
    from backspan.cli.capture_status import CaptureStatus, say
    from backspan.cli.run_against import base_file_of, save_pairs
    from backspan.cli.run_output import check_replaceable, choose_out
    from backspan.cli.saved_search import SavedSearch
    from backspan.gate.bisection import Bisection, CommitError
    from backspan.gate.history import History
    from backspan.gate.pairs import PairSettings
    from backspan.launch.forking import ForkingGroups
    from backspan.launch.variants import repository_of

    # With `-m` after the revisions, the parser has already stopped looking for options.
    words = [script, *(args or [])]
    if script == "-m" and args:
        is_module, words = True, args
    target = Target.parse(words[0], words[1:], is_module=is_module)
    outs = [base_file_of(out), choose_out(out, target)] if out else []
    check_replaceable(outs)
    repository = repository_of(target, Path.cwd())
    history = History(repository, repository.resolve(good), repository.resolve(bad))
    options = Options(
        warmup,
        baseline,
        steps,
        step_on=step_on.value if step_on else None,
        packages=packages or None,
        patience_s=patience,
    )
    settings = PairSettings(options, None if no_seed else seed, time_budget, together=together)
    saved = SavedSearch(history, target, settings, python)
    if restart:
        saved.forget()
    if (search := saved.load()).trials:
        say(f"going on after {len(search.trials)} commits that were tried before (--restart forgets them)")
    run_group = ForkingGroups(python, stdout_to_stderr=as_json or brief, watcher=CaptureStatus())
    with run_group, tempfile.TemporaryDirectory(prefix="backspan-") as scratch:
        bisection = Bisection(history, target, Path.cwd(), settings, run_group, Path(scratch), say, saved.save, search)
        try:
            result = bisection.run()
        except KeyboardInterrupt:
            say("interrupted. The same command goes on from here.")
            raise
        except CommitError as error:
            raise CommandError("script", str(error), traceback=error.outcome.traceback) from error
        saved.forget()
        if outs and bisection.compared:
            files = save_pairs(bisection.compared, outs, keep_source=True)
            print(f"Run files: {files[0]} and {files[1]}", file=sys.stderr)
    from backspan.cli.bisect_output import print_bisection, print_brief_bisection

    (print_brief_bisection if brief else print_bisection)(result, as_json)
    raise typer.Exit(3 if result.status == "undecided" else 0)
