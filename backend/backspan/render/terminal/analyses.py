"""Summarises the account, device time, memory and arithmetic in a line each, and tabulates the ranks."""

from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from backspan.model.report import FlopCount, NamedTime, Report
from backspan.model.units import duration, flops
from backspan.render.hardware_text import hardware_lines
from backspan.render.memory_text import peak_sentence
from backspan.render.path_text import causes_text, path_rows_of
from backspan.render.terminal.text import plain

_MAX_RANKS = 16
_MAX_LINES, _LEAST_LINE_SHARE = 3, 0.05


def analyses(report: Report) -> Table:
    table = Table(box=None, pad_edge=False, show_header=False)
    table.add_column(style="dim", no_wrap=True)
    for heading, text in _lines(report):
        table.add_row(plain(heading), plain(text))
    return table


def _lines(report: Report) -> Iterator[tuple[str, str]]:
    def listed(times: list[NamedTime]) -> str:
        return ", ".join(f"{time.name} {duration(time.us)}" for time in times if time.us)

    if path_rows_of(report):
        yield (
            "Critical path",
            f"{causes_text(report.critical_path)}; `--by path` has its {'lines' if report.critical_lines else 'ops'}",
        )
    yield from hardware_lines(report)
    for device in report.devices:
        hidden = listed(device.overlapped)
        yield device.name, listed(device.parts) + (f"; overlapped: {hidden}" if hidden else "")
        if causes := listed(sorted(device.idle, key=lambda time: -time.us)):
            yield "  idle", causes
    for phase, heading in (("data", "Data loading"), ("optimizer", "Optimizer")):
        least_us = _LEAST_LINE_SHARE * report.steps.mean_us
        if costly := [row for row in report.phase_lines if row.name == phase and row.file and row.us >= least_us]:
            yield heading, ", ".join(f"{row.file}:{row.line} {duration(row.us)}" for row in costly[:_MAX_LINES])
    if report.roles:
        yield "Of the step", listed(report.roles)
    if (report.gradient.micro_batches or 0) > 1:
        yield "Accumulation", f"{report.gradient.micro_batches} backward passes for each optimizer step"
    for pool in report.memory:
        if pool.name != "Host" or len(report.memory) == 1:
            yield "Memory", peak_sentence(pool)
    if report.flops:
        parts = [f"{name} {_work(work)}" for name, work in vars(report.flops).items() if work.calls]
        if graphs := [time.us for time in report.roles if time.name == "graph launch"]:
            parts.append(f"not counting what {duration(graphs[0])} of graph launches do")
        if parts:
            yield "Arithmetic", "; ".join(parts)
    if missing := [level for level in report.levels if not level.recorded and level.how.endswith("=True`")]:
        yield "Not recorded", "; ".join(f"{level.name}: {level.how}" for level in missing)


def _work(work: FlopCount) -> str:
    if work.flops is None:
        return "unknown"
    rate = f" at {flops(work.flops_per_s)}/s" if work.flops_per_s else ""
    return f"{'at least ' if work.uncounted_calls else ''}{flops(work.flops)}{rate}"


def straggler(report: Report) -> Text:
    if found := report.straggler:
        return Text.assemble(
            (f"Rank {found.rank} is the straggler", "bold"),
            f": it reaches {found.came_last:,} of {found.collectives:,} collectives last, and the median rank spends "
            f"{duration(found.late_us)} a step longer in them",
            ". With one step, this can also be a late start of its profiler" if report.steps.count == 1 else "",
        )
    waits_us = [row.wait_us for row in report.ranks if row.wait_us is not None]
    if not waits_us:
        return Text("The straggler is unknown")
    return Text(f"No single rank holds the others up. A rank waits at most {duration(max(waits_us))} a step")


def ranks(report: Report) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("rank", "step", *(phase.name for phase in report.phases), "collectives", "waiting"):
        table.add_column(heading, justify="right", no_wrap=True)
    latest = sorted(report.ranks, key=lambda row: -(row.late_us or 0))[:_MAX_RANKS]
    for row in sorted(latest, key=lambda row: row.rank):
        times = (row.step_us, *(phase.us for phase in row.phases), row.collective_us, row.wait_us)
        style = "bold" if report.straggler and report.straggler.rank == row.rank else None
        table.add_row(str(row.rank), *("unknown" if us is None else duration(us) for us in times), style=style)
    if len(latest) < len(report.ranks):
        table.caption = f"The {len(latest)} latest of {len(report.ranks)} ranks; --json has all"
    return table
