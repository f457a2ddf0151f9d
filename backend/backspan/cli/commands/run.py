"""The `backspan run` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from backspan.capture.options import COMPILED_LINES_VARIABLES, Options
from backspan.capture.request import Request
from backspan.cli import capture_parameters as capture
from backspan.cli import gate_parameters as gating
from backspan.cli import parameters as p
from backspan.cli.reading import read_with_progress
from backspan.errors import InputError
from backspan.launch.repeats import DEFAULT_BUDGET_S
from backspan.render.table_choice import TableChoice


def run(
    script: capture.Script,
    args: capture.ScriptArgs = None,
    is_module: capture.IsModule = False,
    out: Annotated[Path | None, typer.Option(help="The run file.", show_default="NAME-TIME.backspan")] = None,
    python: capture.LocalPython = None,
    as_json: p.AsJson = False,
    brief: p.Brief = False,
    by: p.TableBy = None,
    top: p.Top = TableChoice.top,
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
    time_budget: gating.TimeBudget = DEFAULT_BUDGET_S,
    together: gating.Together = True,
    markdown: gating.Markdown = False,
    packages: capture.Packages = None,
    compiled_lines: capture.CompiledLines = False,
    run_exit_handlers: capture.RunExitHandlers = False,
    no_source: p.NoSource = False,
    peaks: p.Peaks = None,
    fit: p.FitTo = None,
    checkpoint: capture.Checkpoint = None,
) -> None:
    """Profile an unmodified script here, print its report and write a run file. Or compare it with another version."""
    from backspan.cli.capture_status import CaptureStatus
    from backspan.cli.run_alone import capture_alone, import_analysis
    from backspan.cli.run_output import check_replaceable, choose_out
    from backspan.launch.forking import ForkingGroups

    target = capture.existing_target(script, args, is_module)
    out, table = choose_out(out, target), TableChoice(by, top, brief)
    if brief and fit is not None:
        raise InputError("Give either --brief or --fit.")
    options = Options(
        *(warmup, baseline, steps, detail, step_on.value if step_on else None, packages or None, run_exit_handlers),
        recording=recording.value,
        patience_s=patience,
        checkpoint=capture.module_names(checkpoint),
    )
    first_seed, keep_source = None if no_seed else seed, not no_source
    run_group = ForkingGroups(
        python, stdout_to_stderr=as_json or markdown or brief, watcher=CaptureStatus(import_analysis)
    )
    run_group.environment |= COMPILED_LINES_VARIABLES if compiled_lines else {}
    if against is None and against_rev is None:
        if fail_slower is not None or fail_memory is not None or fail_gradients or markdown:
            raise InputError(
                "A gate and --markdown need a base to compare with. Name it with --against-rev or --against."
            )
        check_replaceable([out])
        saved, failure = capture_alone(
            lambda path: Request(target, options, str(path), first_seed),
            repeats,
            run_group,
            out,
            keep_source=keep_source,
        )
        from backspan.render.terminal.report import print_reports

        report = read_with_progress([saved], peaks=peaks)[0]
        if fit is None or failure:
            print_reports([(str(saved) if brief else target.default_name, report)], as_json, table)
        print(f"Run file: {saved}", file=sys.stderr)
        if failure:
            print(f"backspan: {failure}", file=sys.stderr)
            raise typer.Exit(1)
        if fit is not None:
            from backspan.cli.fitting import plan_and_try
            from backspan.gate.pairs import PairSettings

            trial = PairSettings(options, first_seed, time_budget, None, together, keep_source)
            plan_and_try(report, fit, target, trial, run_group, as_json=as_json)
        return
    if fit is not None:
        raise InputError("--fit plans for one run. Give it without --against and --against-rev.")
    if against is not None and against_rev is not None:
        raise InputError("Give either --against or --against-rev.")
    import_analysis()
    from backspan.cli.gating import check_one_form, show_and_gate
    from backspan.cli.run_against import compare_variants, open_variants
    from backspan.comparison.gate import Gate
    from backspan.gate.pairs import PairSettings

    check_one_form(as_json=as_json, markdown=markdown, brief=brief)
    gate = Gate(fail_slower, fail_gradients, allow_undecided, fail_memory)
    settings = PairSettings(options, first_seed, time_budget, repeats, together, keep_source)
    with run_group, open_variants(target, against, against_rev) as variants:
        comparison = compare_variants(variants, settings, gate, run_group, out)
    show_and_gate(comparison, gate, as_json=as_json, markdown=markdown, brief=brief)
