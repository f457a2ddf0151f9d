"""Lays out a report's findings, and the cost of a gradient relative to its function."""

from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from backspan.model.report import Finding, Report
from backspan.model.units import duration
from backspan.render.terminal.text import plain

_COLOURS = {"high": "bold red", "medium": "bold yellow", "info": "dim"}
_MAX_IN_FULL = 3
_NO_GAIN = 0.005


def findings(report: Report) -> Iterator[Text | Table]:
    """Yield the diagnosis, the first few findings in full, and a short table of the others."""
    if report.diagnosis:
        yield Text(report.diagnosis.summary, "green" if report.diagnosis.verdict == "healthy" else "bold")
    yield from (Text(plain(one.text), "yellow") for one in report.notices if one.code == "disturbed")
    in_full = [one for one in report.findings if one.severity != "info"][:_MAX_IN_FULL]
    for one in in_full:
        table = _table()
        table.add_row(Text(one.severity, _COLOURS[one.severity]), _heading(one, report))
        if one.source:
            table.add_row("", Text(plain(one.source), "cyan"))
        table.add_row("Seen", plain(" ".join(one.evidence)))
        table.add_row("Change", one.advice)
        table.add_row("Code like", Text(one.before, "red"))
        table.add_row("becomes", Text(one.after, "green"))
        if one.caveats:
            table.add_row("Caveats", Text(" ".join(one.caveats), "dim"))
        yield table
    table = _table()
    for one in report.findings[len(in_full) :]:
        table.add_row(Text(one.severity, _COLOURS[one.severity]), _heading(one, report))
        table.add_row("", Text(plain(" ".join(one.evidence)), "dim"))
    yield table


def _table() -> Table:
    table = Table(box=None, pad_edge=False, show_header=False)
    table.add_column(style="dim", no_wrap=True, min_width=9)
    table.add_column(overflow="fold")
    return table


def _heading(one: Finding, report: Report) -> Text:
    place = f"{one.file}:{one.line}" if one.line else f"{one.function} in {one.file}" if one.file else None
    text = Text.assemble((one.title, "" if one.severity == "info" else "bold"))
    if place:
        text.append(", at ").append(plain(place), "cyan")
    if one.share is not None and report.sampling and not report.sampling.is_timed:
        text.append(f": about {one.share:.0%} of the samples")
    elif one.share is not None and one.share < _NO_GAIN:
        text.append(": no gain by itself")
    elif one.recoverable_us is not None:
        text.append(f": about {duration(one.recoverable_us)} to recover, {one.share:.0%} of the step")
    return text


def gradient_cost(report: Report) -> str:
    """Describe what the gradient costs. Return an empty string unless the run profiled a FILE:FUNCTION."""
    cost = report.gradient
    if cost.forward_us is None or cost.backward_us is None:
        return ""
    passes = f"forward {duration(cost.forward_us)}, backward {duration(cost.backward_us)}"
    if cost.multiple is None or cost.function_us is None:
        text = f"\nThe function does not run without a graph. With no profiler: {passes}"
    else:
        text = f"\nThe gradient costs {cost.multiple:,.1f}× the function, where 2 to 4 is usual"
        text += f"\n  With no profiler: function {duration(cost.function_us)}, {passes}"
    if cost.bookkeeping_share is not None:
        about = "About" if cost.nodes is None else f"{cost.nodes:,.0f} nodes; about"
        text += f"\n  {about} {cost.bookkeeping_share:.0%} is bookkeeping, not arithmetic"
    if report.sampling and report.sampling.compile_us is not None:
        text += f"\n  The first call took {duration(report.sampling.compile_us)} more, to compile"
    return text
