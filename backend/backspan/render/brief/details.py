"""Words a run's findings in full, and all that is known of one line, in under 4 kB each."""

from collections.abc import Callable, Iterator
from pathlib import PurePath

from backspan.errors import InputError
from backspan.model.report import Finding, LineRow, Report
from backspan.model.units import duration, size
from backspan.render.breakdown import share_of_step
from backspan.render.brief.report import brief_finding, doubts, finding_text, report_within
from backspan.render.brief.room import Room, count_left_out, fitted, left_out_text
from backspan.render.hardware_text import account_text
from backspan.render.line_notes import line_notes

_MOST_SUGGESTED = 5


def finding_details(run: str, report: Report, number: int) -> str:
    """Describe one finding, which counts from 1, with its example and its caveats."""
    if not 1 <= number <= len(report.findings):
        raise InputError(f"There is no finding {number}. The run has {len(report.findings)}.")
    one, is_timed = report.findings[number - 1], not report.sampling or report.sampling.is_timed

    def sentences(room: Room) -> Iterator[str]:
        yield f"This is finding {number} of {len(report.findings)}."
        yield from finding_text(brief_finding(one, room, True), is_timed)
        if one.source:
            yield f"  The line: {room.sentence(one.source)}"
        if one.caveats:
            yield f"  Caveats: {room.sentence(' '.join(one.caveats))}"
        for title, code in (("A general example. Code like", one.before), ("becomes", one.after)):
            yield f"{title}:\n{room.code(code)}" if code else ""

    return _answer(run, report, sentences)


def line_details(run: str, report: Report, file: str, line: int) -> str:
    row, is_timed = _find_line(report, file, line), not report.sampling or report.sampling.is_timed
    shapes = [one for one in report.shapes if (one.file, one.line) == (row.file, row.line)]
    shapes.sort(key=lambda one: -one.total_us)
    findings = [(number, one) for number, one in enumerate(report.findings, 1) if _is_at(one, row)]

    def sentences(room: Room) -> Iterator[str]:
        yield f"{room.name(row.file)}:{row.line} in {room.name(row.function)} | {room.sentence(row.source or '')}"
        yield from _costs(report, row)
        yield from (f"Note: {room.sentence(note)}." for note in line_notes(report, row))
        yield "Its ops, with their input shapes:" if shapes else "No ops were recorded for it."
        for one in shapes[: room.rows]:
            calls = "" if one.calls is None else f"{one.calls:,.10g} call{'s' * (one.calls != 1)}, "
            times = f"forward {duration(one.forward_us)}, backward {duration(one.backward_us)}"
            yield f"  {room.name(one.op)} {room.name(one.shape or '(shapes unknown)')}: {calls}{times}"
        for number, finding in findings[: room.findings]:
            heading, *_ = finding_text(brief_finding(finding, room, False), is_timed)
            yield f"{heading} It is number {number}."
        yield left_out_text(
            count_left_out(ops=(shapes, shapes[: room.rows]), findings=(findings, findings[: room.findings]))
        )

    return _answer(run, report, sentences)


def _answer(run: str, report: Report, sentences: Callable[[Room], Iterator[str]]) -> str:
    def build(room: Room) -> str:
        brief = report_within(run, report, 1, room)
        codes = f"The run's report has warnings with these codes: {', '.join(brief.warning_codes)}." * bool(
            brief.warning_codes
        )
        return "\n".join(filter(None, (*sentences(room), *doubts(brief), codes)))

    return fitted(build, str)


def _costs(report: Report, row: LineRow) -> Iterator[str]:
    python = "unknown" if row.python_us is None else duration(row.python_us)
    yield (
        f"Per profiled step, on the {report.clock} clock: forward {duration(row.forward_us)}, backward "
        f"{duration(row.backward_us)}, Python {python}. That is {share_of_step(report, row.total_us)} of the step."
    )
    if row.account and row.total_us:
        yield f"Spent on: {account_text(row.account, row.total_us)}."
    if row.least_us is None or row.bound is None:
        yield "The least time that the hardware allows is unknown."
    else:
        modelled = f"Its ops that have a cost model took {duration(row.bound.modelled_us)}"
        yield f"{modelled}, and the hardware allows {duration(row.least_us)}."
    if row.critical_us is not None:
        yield f"Of its time, {duration(row.critical_us)} is on the critical path."
    amounts = {
        "allocates": row.allocated_bytes,
        "saves for backward": row.saved_bytes,
        "holds at the peak": row.peak_bytes,
    }
    listed = (f"{what} {'an unknown amount' if held is None else size(held)}" for what, held in amounts.items())
    yield f"Memory: it {', '.join(listed)}."


def _is_at(finding: Finding, row: LineRow) -> bool:
    return (finding.file, finding.line) == (row.file, row.line)


def _find_line(report: Report, file: str, line: int) -> LineRow:
    """`file` is the report's name for it, or a longer or shorter path with the same end."""
    if not report.lines:
        raise InputError("This run has no lines. They need a capture by Backspan, and an op on a line of your own.")
    known = {row.file for row in report.lines}
    files = [file] if file in known else sorted(name for name in known if _end_alike(name, file))
    if len(files) > 1:
        raise InputError(f"{file} could be any of these files: {', '.join(files[:_MOST_SUGGESTED])}.")
    rows = [row for row in report.lines if row.file in files]
    if found := next((row for row in rows if row.line == line), None):
        return found
    costliest = sorted(rows or report.lines, key=lambda row: -row.total_us)[:_MOST_SUGGESTED]
    places = ", ".join(f"{row.file}:{row.line}" for row in costliest)
    raise InputError(
        f"The run has no row for {file}:{line}. Time is charged to the innermost line of yours that called an op, and "
        "a custom Function's backward to the line that calls `apply`. "
        f"The costliest lines{' of that file' * bool(rows)} are {places}."
    )


def _end_alike(one: str, other: str) -> bool:
    ends = (reversed(PurePath(path).parts) for path in (one, other))
    return all(ours == theirs for ours, theirs in zip(*ends, strict=False))
