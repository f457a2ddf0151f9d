"""Prints the result of a bisection in the terminal."""

from rich.table import Table
from rich.text import Text

from backspan.gate.bisection import BisectResult
from backspan.render.terminal.comparison import print_comparison
from backspan.render.terminal.console import plain_console, print_json
from backspan.render.terminal.text import plain


def print_bisection(result: BisectResult, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    console = plain_console()
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("commit", "step", "against GOOD", "subject"):
        table.add_column(heading, no_wrap=True, overflow="ellipsis")
    for trial in result.trials:
        ratio = f"{trial.ratio:#.3g}×" if trial.ratio else ""
        is_named = trial.commit in (result.commit, *result.suspects)
        table.add_row(trial.commit[:8], trial.finding, ratio, plain(trial.subject), style="bold" if is_named else None)
    if result.trials:
        console.print()
        console.print(table)
    console.print()
    for line in result.summary.splitlines():
        console.print(Text(plain(line), "bold"))
    if result.comparison:
        print_comparison(result.comparison, as_json=False)
