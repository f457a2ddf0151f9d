"""Prints reports in the terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from backspan.model.report import Report
from backspan.model.units import duration
from backspan.render.breakdown import breakdowns, share_of_step, why_missing
from backspan.render.step_text import profiled_text
from backspan.render.table_choice import DEFAULT_TABLE, By, TableChoice
from backspan.render.terminal import analyses, findings, memory, samples
from backspan.render.terminal.breakdown import tabulated
from backspan.render.terminal.console import plain_console, print_json, print_warnings
from backspan.render.terminal.text import plain
from backspan.render.terminal.what_if import path_tables

_MAX_FILES = 20
_BAR_WIDTH = 30
_COLOURS = {"data": "yellow", "forward": "blue", "backward": "red", "optimizer": "green", "other": "bright_black"}


def print_reports(reports: list[tuple[str, Report]], as_json: bool, choice: TableChoice = DEFAULT_TABLE) -> None:
    """Print each report under its title. In JSON, one report is an object and several are a list."""
    if choice.is_brief:
        _print_briefs(reports, as_json, choice.top)
        return
    if as_json:
        documents = [report for _, report in reports]
        print_json(documents[0] if len(documents) == 1 else documents)
        return
    console = plain_console()
    for title, report in reports:
        console.print()
        console.print(Text(plain(title), "bold"), Text(plain(report.provenance.hardware or ""), "dim"), sep="  ")
        blocks = _figures(report, choice, console.width)
        if report.ranks:
            blocks[:0] = [analyses.straggler(report), analyses.ranks(report)]
        blocks = [*findings.findings(report), *blocks, analyses.analyses(report)]
        for block in (block for block in blocks if isinstance(block, Text) or block.rows):
            console.print(block)
            console.print()
        _print_written_files(console, report.provenance.written_files)
        print_warnings(console, [one.text for one in report.notices if one.code != "disturbed"])


def _print_briefs(reports: list[tuple[str, Report]], as_json: bool, top: int) -> None:
    from backspan.render.brief.report import brief_report, report_text
    from backspan.render.brief.room import print_text

    briefs = [brief_report(title, report, top) for title, report in reports]
    if as_json:
        print_json(briefs[0] if len(briefs) == 1 else briefs)
    else:
        print_text("\n\n".join(map(report_text, briefs)))


def _figures(report: Report, choice: TableChoice, width: int) -> list[Text | Table]:
    """Where memory ran out, or is all that was recorded, its tables take the place of the times."""
    is_about_memory = not report.steps.count or (report.memory and report.memory[0].failure)
    if choice.by is By.memory or (is_about_memory and not (choice.by and report.steps.count)):
        return memory.tables(report, choice.top)
    if choice.by is By.path:
        return [_headline(report), *path_tables(report, choice.top)]
    return [_headline(report), _phases(report), *_tables(report, choice, width)]


def _print_written_files(console: Console, paths: list[str] | None) -> None:
    if paths:
        more = f", and {len(paths) - _MAX_FILES} more (--json lists them)" if len(paths) > _MAX_FILES else ""
        console.print(Text.assemble(("The script wrote: ", "yellow"), plain(", ".join(paths[:_MAX_FILES])), more))


def _headline(report: Report) -> Text:
    steps, ratio = report.steps, report.gradient.ratio
    profiled = profiled_text(steps)
    if report.sampling and not report.sampling.is_timed:
        return Text(f"{report.sampling.samples:,} samples. The times below are counts at an assumed rate", "bold")
    if steps.unprofiled_median_us is None:
        text = Text.assemble("Step: ", (profiled, "bold"), "; not measured without the profiler")
    else:
        text = Text.assemble("Step: ", (duration(steps.unprofiled_median_us), "bold"), f" with no profiler, {profiled}")
    if steps.disturbed:
        text.append(", disturbed by other load", "yellow")
    if steps.by_process:
        text.append(f", over {len(steps.by_process)} processes")
    if report.ranks:
        text = Text.assemble((f"Rank {report.rank}", "bold"), (" (--rank shows another)\n", "dim"), text)
    if cost := findings.gradient_cost(report):
        text.append(cost)
    elif ratio is not None:
        text.append(f"\nBackward takes {ratio:.1f}× the forward pass")
        text.append("" if report.gradient.nodes is None else f", in {report.gradient.nodes:,.0f} nodes")
        text.append(", communication included" if any(row.name == "Communication" for row in report.rest) else "")
    text.append(f"\nBelow: {report.clock} time per profiled step, of a mean {duration(steps.mean_us)}", "dim")
    if report.sampling:
        text.append(f", from {report.sampling.samples:,} samples. ± is half a 95% interval", "dim")
    if report.clock == "device":
        text.append(". Phases include the device's idle time; the rows do not", "dim")
    return text


def _tables(report: Report, choice: TableChoice, width: int) -> list[Text | Table]:
    missing = why_missing(report, choice.by)
    blocks: list[Text | Table] = [Text(missing, "yellow")] if missing else []
    if report.sampling:
        return [samples.work(report), *blocks, samples.costliest(report, choice)]
    return [*blocks, *(tabulated(report, breakdown, width) for breakdown in breakdowns(report, choice))]


def _phases(report: Report) -> Table:
    table = Table(box=None, pad_edge=False, show_header=False)
    for justify in ("left", "right", "right", "left"):
        table.add_column(justify=justify)
    # With no host ops the phases are unknown, and all time is "other".
    for phase in report.phases if report.totals.backward_host_us is not None else []:
        if report.sampling and not phase.us:
            continue
        bar = "█" * round(_BAR_WIDTH * phase.us / (report.steps.mean_us or 1))
        table.add_row(phase.name, duration(phase.us), share_of_step(report, phase.us), Text(bar, _COLOURS[phase.name]))
    return table
