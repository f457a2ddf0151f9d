"""Prints a what-if answer, and a report's critical path."""

from rich.table import Table
from rich.text import Text

from backspan.model.report import Report
from backspan.model.units import duration
from backspan.model.what_if import PathRow, WhatIf
from backspan.render.path_text import CAUSE_TITLES, causes_text, path_rows_of, row_name
from backspan.render.terminal.console import plain_console, print_json
from backspan.render.terminal.text import plain

# A smaller change of the step is called none.
_NO_CHANGE = 0.002


def print_what_if(answer: WhatIf, as_json: bool) -> None:
    if as_json:
        print_json(answer)
        return
    console = plain_console()
    step = "The" if answer.rank is None else f"Rank {answer.rank}'s"
    step += " typical step with no profiler" if answer.is_calibrated else " step"
    if abs(answer.ratio - 1) < _NO_CHANGE:
        console.print(Text(f"{step} would stay at {duration(answer.base_us)}.", "bold"))
    else:
        change = f"{abs(answer.ratio - 1):.1%} {'shorter' if answer.ratio < 1 else 'longer'}"
        console.print(
            Text(
                f"{step} would go from {duration(answer.base_us)} to {duration(answer.predicted_us)}: {change}.", "bold"
            ),
            "" if answer.halfway_us is None else f"Half the change gives {duration(answer.halfway_us)}.",
        )
    table = Table(box=None, pad_edge=False, show_header=False)
    table.add_column(style="dim", no_wrap=True)
    for index, one in enumerate(answer.scaled):
        how = "removed" if one.factor == 0 else f"× {one.factor:g}"
        table.add_row("" if index else "Changed", plain(f"{one.target} {how}, which takes {duration(one.us)} a step"))
    table.add_row("Critical path now", causes_text(answer.base_path))
    table.add_row("Afterwards", causes_text(answer.predicted_path))
    console.print("", table, "", sep="\n")
    if answer.predicted_us:
        console.print(Text(f"What limits it then: {CAUSE_TITLES[answer.limit]}", "bold"))
        console.print(_rows(answer.limiting, answer.predicted_us, "on the critical path"))
    for note in answer.notes:
        console.print(Text.assemble(("Note: ", "yellow"), plain(note)))


def path_tables(report: Report, top: int) -> list[Text | Table]:
    """Return what `--by path` prints."""
    notes = [Text(plain(note), "yellow") for note in report.critical_notes]
    if not report.critical_path:
        return [*notes]
    causes = Text.assemble(("Critical path: ", "bold"), causes_text(report.critical_path))
    if not (rows := path_rows_of(report)):
        return [causes, Text("Nothing ran beside the host, so every row of the other tables is on the path."), *notes]
    waits = _rows(report.synchronisations[:top], report.steps.mean_us, "where the host waits for a device")
    return [causes, _rows(rows[:top], report.steps.mean_us, "on the critical path"), waits, *notes]


def _rows(rows: list[PathRow], step_us: float, heading: str) -> Table:
    has_device = any(row.device_us for row in rows)
    table = Table(box=None, pad_edge=False, header_style="dim")
    for column in ("time", "step", *["on a device"] * has_device):
        table.add_column(column, justify="right", no_wrap=True)
    table.add_column(heading, overflow="fold")
    for row in rows:
        name = Text(plain(row_name(row)), "cyan" if row.target else "dim")
        table.add_row(duration(row.us), f"{row.us / (step_us or 1):.0%}", *[duration(row.device_us)] * has_device, name)
    return table
