"""Prints a comparison in the terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from backspan.comparison.schema import Comparison
from backspan.render import comparison_text as text
from backspan.render.terminal.console import plain_console, print_json, print_warnings
from backspan.render.terminal.text import plain

_STYLES = {"faster": "bold green", "slower": "bold red", "differ": "bold red"}


def print_comparison(comparison: Comparison, as_json: bool) -> None:
    if as_json:
        print_json(comparison)
        return
    console = plain_console()
    console.print(
        Text.assemble(
            "\n",
            (text.verdict(comparison), _STYLES.get(comparison.verdict, "bold")),
            f": {text.step_ratio(comparison)}",
        )
    )
    console.print(
        plain(f"{text.title(comparison.base)} -> {text.title(comparison.new)}: {text.step_times(comparison)}")
    )
    console.print(comparison.method, style="dim")
    for sentence in filter(None, (comparison.machine, comparison.advice)):
        console.print(plain(sentence))
    gradients = Text(comparison.gradients, _STYLES.get(comparison.gradients, "bold"))
    console.print(Text.assemble("\nGradients: ", gradients, ". ", plain(comparison.gradients_reason)))
    for line in (
        ", ".join(text.differing_gradients(comparison)),
        text.peak_memory(comparison),
        text.memory_lines(comparison),
        text.changed_phases(comparison),
    ):
        if line:
            console.print(plain(line))
    noun, rows = text.largest_changes(comparison)
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    headings = text.columns(comparison)
    for heading in headings:
        table.add_column(heading, justify="left" if heading == "why" else "right", no_wrap=True)
    table.add_column(f"{noun}, per profiled step", no_wrap=True, overflow="ellipsis", ratio=1)
    for row, place, source in rows:
        label = Text.assemble((plain(place), "cyan"), "  ", plain(source))
        table.add_row(*text.cells(row, headings), label, style=None if row.significant else "dim")
    if rows:
        console.print()
        console.print(table)
    _print_work(console, comparison)
    console.print()
    print_warnings(console, comparison.warnings)


def _print_work(console: Console, comparison: Comparison) -> None:
    rows, more = text.changed_work(comparison)
    if rows:
        console.print("\nWork in a step that changed, which is counted and not timed:", style="dim")
    for place, _, counts in rows:
        console.print(Text.assemble((plain(place), "cyan"), "  ", counts))
    if more:
        console.print(f"and in {more} more line{'s' * (more > 1)}", style="dim")
