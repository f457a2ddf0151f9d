"""Tabulates the costliest lines, modules, ops or ranges."""

from collections.abc import Callable

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from backspan.model.report import Report
from backspan.model.units import duration
from backspan.render.breakdown import Breakdown, Entry, headroom, share_of_step
from backspan.render.table_choice import By
from backspan.render.terminal.text import plain

# A narrower terminal gets no column of least times, and a line's source goes under its place.
_WIDE = 110
_PLACE_WIDTH, _NARROW_PLACE_WIDTH = 40, 32
_LEAST_REST_SHARE = 0.01


def tabulated(report: Report, breakdown: Breakdown, width: int) -> Table:
    """Lay out the entries, the sum of the others, and the remainders of 1% or more."""
    is_wide, entries = width >= _WIDE, breakdown.entries
    columns = _columns(report, entries, is_wide)
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for heading in columns:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(breakdown.heading, no_wrap=True, overflow="ellipsis", ratio=1)
    blank = dict.fromkeys(columns, "")
    by_line = breakdown.by is By.line
    places = [_shortened(plain(one.name), is_wide) for one in entries]
    place_width = max(map(len, places), default=0)
    for entry, place in zip(entries, places, strict=True):
        cells, detail = [cell(entry) for cell in columns.values()], plain(entry.detail)
        if not by_line:
            table.add_row(*cells, Text.assemble("  " * entry.depth, plain(entry.name), (f"  {detail}", "dim")))
        elif is_wide:
            table.add_row(*cells, Text.assemble((place.ljust(place_width), "cyan"), "  ", detail))
        else:
            table.add_row(*cells, Text(place, "cyan"))
            if detail:
                table.add_row(*blank.values(), Text(f"  {detail}"))
        for note in entry.notes:
            table.add_row(*blank.values(), Padding(_wrapping(note), (0, 0, 0, 2)))
    if others := breakdown.others:
        table.add_row(*(cell(others) for cell in columns.values()), others.name, style="dim")
    for name, us in breakdown.rest:
        if abs(us) >= _LEAST_REST_SHARE * report.steps.mean_us:
            cells = list((blank | {"step": share_of_step(report, us)}).values())
            table.add_row(*cells, _wrapping(f"{name}: {duration(us)}"), style="dim")
    return table


def _columns(report: Report, entries: list[Entry], is_wide: bool) -> dict[str, Callable[[Entry], str]]:
    columns: dict[str, Callable[[Entry], str]] = {
        "forward": lambda entry: duration(entry.forward_us),
        "backward": lambda entry: duration(entry.backward_us),
    }
    if any(entry.python_us is not None for entry in entries):
        columns["Python"] = lambda entry: "" if entry.python_us is None else duration(entry.python_us)
    columns["step"] = lambda entry: share_of_step(report, entry.total_us)
    if any(entry.critical_us is not None for entry in entries):
        columns["on path"] = lambda entry: "" if entry.critical_us is None else duration(entry.critical_us)
    if any(entry.least_us is not None for entry in entries):
        if is_wide:
            columns["least"] = lambda entry: "" if entry.least_us is None else duration(entry.least_us)
        columns["headroom"] = headroom
    return columns


def _wrapping(text: str) -> Text:
    return Text(plain(text), "dim", no_wrap=False, overflow="fold")


def _shortened(place: str, is_wide: bool) -> str:
    """Drop the middle of a long path, which would leave no room for the line's number or its source."""
    parts, width = place.split("/"), _PLACE_WIDTH if is_wide else _NARROW_PLACE_WIDTH
    if len(place) > width and len(parts) > 2:
        place = f"{parts[0]}/…/{parts[-1]}"
    return f"…{place[1 - width :]}" if len(place) > width and not is_wide else place
