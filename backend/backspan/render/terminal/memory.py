"""Tabulates what is alive at the peak: by kind, by line and by module."""

from rich.table import Table
from rich.text import Text

from backspan.model.memory import KIND_TITLES, Alive, Held
from backspan.model.report import Report
from backspan.model.units import size
from backspan.render.memory_text import kinds_text
from backspan.render.terminal.text import plain

_BAR_WIDTH = 30
_NOT_RECORDED = "This run has no memory figures. They need `backspan run`, or `profile_memory=True` in a stock trace."


def tables(report: Report, top: int) -> list[Text | Table]:
    if not report.memory:
        return [Text(_NOT_RECORDED, "yellow")]
    pool = report.memory[0]
    failure = pool.failure if pool.failure and pool.failure.outcome != "survived" else None
    if (alive := failure.alive if failure else pool.at_peak) is None:
        return [Text("What was alive is unknown.", "yellow")]
    total_bytes = sum(alive.kinds.values())
    moment = "when it ran out" if failure else "at the peak"
    partial = "" if pool.includes_earlier else ", without what was allocated before the recording"
    heading = Text.assemble(f"{pool.name} memory {moment}: ", (size(total_bytes), "bold"), partial)
    finest = next(((name, rows) for name in ("lines", "functions", "ops") if (rows := getattr(alive, name))), None)
    groupings = [*filter(None, [finest]), *([("modules", alive.modules)] if alive.modules else [])]
    return [heading, _kinds(alive), *(_rows(name[:-1], rows, total_bytes, top) for name, rows in groupings)]


def _share(held_bytes: int, total_bytes: int) -> str:
    return f"{held_bytes / total_bytes:.0%}" if total_bytes else ""


def _kinds(alive: Alive) -> Table:
    table, total_bytes = Table(box=None, pad_edge=False, show_header=False), sum(alive.kinds.values())
    for justify in ("left", "right", "right", "left"):
        table.add_column(justify=justify)
    for kind, held_bytes in alive.kinds.items():
        bar = "█" * round(_BAR_WIDTH * min(held_bytes / (total_bytes or 1), 1))
        table.add_row(KIND_TITLES[kind], size(held_bytes), _share(held_bytes, total_bytes), Text(bar, "blue"))
    return table


def _rows(heading: str, rows: list[Held], total_bytes: int, top: int) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for title in ("alive", "share"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column(heading, overflow="fold", ratio=1)
    for row in rows[:top]:
        if row.file and row.line:
            detail = row.source or row.name
            name = Text.assemble(
                (plain(f"{row.file}:{row.line}"), "cyan"), "  ", plain(detail[:60] + "…" * (len(detail) > 60))
            )
        else:
            name = Text(plain(row.name), "dim" if row.is_rest else "")
        name.append(f"  ({kinds_text(row.kinds)})" * bool(row.kinds), "dim")
        table.add_row(size(row.bytes), _share(row.bytes, total_bytes), name)
    if others := rows[top:]:
        held_bytes = sum(row.bytes for row in others)
        table.add_row(size(held_bytes), _share(held_bytes, total_bytes), f"{len(others):,} more", style="dim")
    return table
