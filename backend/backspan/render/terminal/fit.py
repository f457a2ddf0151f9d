"""Prints the plans that bring a run's peak under a limit."""

import shlex
from collections.abc import Iterator

import msgspec
from rich.table import Table
from rich.text import Text

from backspan.model.fit import Fit, Trial, modules_to_try
from backspan.model.memory import HOST, MemoryPlan
from backspan.model.report import Report
from backspan.model.units import duration, size
from backspan.render.memory_text import kinds_text
from backspan.render.terminal.console import plain_console, print_json
from backspan.render.terminal.text import plain


def print_fit(report: Report, fit: Fit, as_json: bool) -> None:
    """In JSON, the report gains the key `fit`."""
    if as_json:
        print_json({**vars(report), "fit": msgspec.to_builtins(fit)})
        return
    console = plain_console()
    for block in _blocks(report, fit):
        console.print()
        # Code must be whole when it is copied.
        console.print(block, soft_wrap=isinstance(block, Text) and block.style == "green")


def _blocks(report: Report, fit: Fit) -> Iterator[Text | Table]:
    pool, limit = report.memory[0], size(fit.limit_bytes)
    kinds = f": {kinds_text(pool.at_peak.kinds, 8)}" if pool.at_peak else ""
    yield Text(f"{pool.name} peaks at {size(fit.peak_bytes)} in a step of {duration(fit.step_us)}{kinds}.")
    if fit.peak_bytes <= fit.limit_bytes:
        yield Text(f"That is within {limit} already.", "bold green")
    elif not fit.plans:
        lowest = " This one comes nearest." if fit.nearest else ""
        yield Text(f"No plan that Backspan knows reaches {limit}.{lowest}", "bold red")
    else:
        yield Text(f"To fit in {limit}, for the least time:", "bold")
    for number, plan in enumerate(fit.plans or filter(None, [fit.nearest]), 1):
        yield from _plan(report, fit, plan, number)
    if fit.failed_trial:
        yield Text(plain(fit.failed_trial), "bold red")
    if fit.trial:
        yield from _trial(fit, fit.trial)
    beside = "Python, libraries and the heap" if pool.name == HOST else "the allocator's reserve and the CUDA context"
    yield Text(f"The figures count tensors. Leave room for {beside}.", "dim")
    if pool.steps_vary:
        yield Text("The steps differ in size. Plan on a run with your largest batch.", "yellow")
    if report.steps.disturbed:
        yield Text("Other load disturbed this run, so the predicted times are rough.", "yellow")


def _step(fit: Fit, step_us: float) -> str:
    return f"{duration(step_us)} ({step_us / fit.step_us - 1:+.0%})"


def _plan(report: Report, fit: Fit, plan: MemoryPlan, number: int) -> Iterator[Text | Table]:
    peak = f"{size(plan.peak_bytes)} ({plan.peak_bytes / fit.peak_bytes:.0%})"
    yield Text(f"{number}. Predicted peak {peak}, step {_step(fit, plan.step_us)}", "bold")
    for change in plan.changes:
        yield Text.assemble((f"{plain(change.title)}. ", "cyan"), (" ".join(change.caveats), "dim"))
        yield Text("\n".join(map(plain, change.after.splitlines())), "green")
    if (modules := modules_to_try(plan)) and report.provenance.command and not fit.trial:
        words = ["backspan", "run", "--checkpoint", ",".join(modules), *report.provenance.command]
        yield Text(f"# To measure it with no edit:\n{plain(shlex.join(words))}", "green")


def _trial(fit: Fit, trial: Trial) -> Iterator[Text | Table]:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in (f"Plan {fit.plans.index(trial.plan) + 1}, tried", "predicted", "measured"):
        table.add_column(heading)
    peak = "unknown" if trial.peak_bytes is None else size(trial.peak_bytes)
    is_over = trial.peak_bytes is not None and trial.peak_bytes > fit.limit_bytes
    table.add_row("Peak", size(trial.plan.peak_bytes), Text.assemble(peak, (", over the limit" * is_over, "bold red")))
    interval = " to ".join(map(duration, trial.interval_us))
    table.add_row("Step", _step(fit, trial.plan.step_us), f"{_step(fit, trial.step_us)}, 95% interval {interval}")
    gradients = Text(trial.gradients, "bold red" if trial.gradients == "differ" else "")
    table.add_row("Gradients", "match", Text.assemble(gradients, (f". {plain(trial.gradients_reason)}", "dim")))
    yield table
