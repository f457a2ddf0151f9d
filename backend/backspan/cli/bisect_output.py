"""Prints the result of a bisection in the terminal."""

from dataclasses import dataclass

from rich.table import Table
from rich.text import Text

from backspan.gate.bisection import BisectResult
from backspan.render.brief.comparison import BriefComparison, comparison_text, comparison_within
from backspan.render.brief.room import Room, count_left_out, fitted, left_out_text, print_text
from backspan.render.terminal.comparison import print_comparison
from backspan.render.terminal.console import plain_console, print_json
from backspan.render.terminal.text import plain


@dataclass
class BriefBisection:
    status: str
    summary: str
    commit: str | None
    suspects: list[str]
    comparison: BriefComparison | None
    left_out: dict[str, int]


def print_brief_bisection(result: BisectResult, as_json: bool) -> None:
    def build(room: Room) -> BriefBisection:
        suspects = result.suspects[: room.rows]
        comparison = comparison_within(result.comparison, None, room) if result.comparison else None
        left_out = count_left_out(suspects=(result.suspects, suspects), trials=(result.trials, []))
        return BriefBisection(
            result.status, room.sentence(result.summary), result.commit, suspects, comparison, left_out
        )

    def as_text(brief: BriefBisection) -> str:
        comparison = comparison_text(brief.comparison) if brief.comparison else ""
        return "\n".join(filter(None, (brief.summary, left_out_text(brief.left_out), comparison)))

    brief = fitted(build, as_text)
    if as_json:
        print_json(brief)
    else:
        print_text(as_text(brief))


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
