"""Renders a report as HTML for a notebook, with no script and no style sheet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from backspan.errors import InputError
from backspan.model.report import Finding, Report
from backspan.model.units import duration, size
from backspan.render.breakdown import Breakdown, Entry, breakdowns, headroom, share_of_step, why_missing
from backspan.render.hardware_text import hardware_lines
from backspan.render.memory_text import kinds_text, peak_sentence
from backspan.render.path_text import causes_text, path_rows_of, row_name
from backspan.render.step_text import profiled_text
from backspan.render.table_choice import By, TableChoice

_ROWS = 15


@dataclass(repr=False)
class Html:
    text: str

    def _repr_html_(self) -> str:
        return self.text


class NotebookReport(Report):
    """The report that the Python API returns. A notebook displays it as a table."""

    def show(self, by: str | None = None, top: int = _ROWS) -> Html:
        """Return the report to display, with the `top` rows by "line", "module", "op", "range", "memory" or "path"."""
        if by is not None and by not in By.__members__:
            raise InputError(f"`by` must be one of {', '.join(By)}, and is {by!r}.")
        if top < 1:
            raise InputError(f"`top` must be at least 1, and is {top}.")
        return Html(as_html(self, TableChoice(None if by is None else By(by), top)))

    def _repr_html_(self) -> str:
        return self.show().text


def as_html(report: Report, choice: TableChoice) -> str:
    blocks = [paragraph(report.diagnosis.summary)] if report.diagnosis else []
    blocks += [paragraph(f"Warning: {one.text}") for one in report.notices if one.code == "disturbed"]
    blocks.append(paragraph(_headline(report)))
    blocks += [_finding(finding) for finding in report.findings]
    if missing := why_missing(report, choice.by):
        blocks.append(paragraph(missing))
    if choice.by is By.memory or not report.steps.count:
        blocks.append(_memory_table(report, choice.top))
    elif choice.by is By.path:
        blocks += [_path_table(report, choice.top), *map(paragraph, report.critical_notes)]
    else:
        blocks += [_table(report, breakdown) for breakdown in breakdowns(report, choice)]
    blocks += [paragraph(f"{heading}: {text}.") for heading, text in hardware_lines(report)]
    blocks += [paragraph(f"Warning: {one.text}") for one in report.notices if one.code != "disturbed"]
    return "<div>\n" + "\n".join(blocks) + "\n</div>"


def escaped(text: str) -> str:
    # MathJax would read what lies between two dollar signs as a formula.
    return escape(text).replace("$", "<span>$</span>")


def paragraph(text: str) -> str:
    return f"<p>{escaped(text)}</p>"


def _headline(report: Report) -> str:
    steps = report.steps
    if not steps.count:
        return "No step was recorded."
    profiled = profiled_text(steps)
    if steps.unprofiled_median_us is None:
        return f"Step: {profiled}; not measured without the profiler."
    return f"Step: {duration(steps.unprofiled_median_us)} with no profiler, {profiled}."


def _finding(finding: Finding) -> str:
    place = f", at {finding.file}:{finding.line}" if finding.line else ""
    gain = f" About {duration(finding.recoverable_us)} a step." if finding.recoverable_us else ""
    return f"<p><b>{escaped(finding.title)}</b> {escaped(f'({finding.severity}{place}).{gain} {finding.advice}')}</p>"


def _memory_table(report: Report, top: int) -> str:
    if not report.memory:
        return paragraph("This run has no memory figures.")
    pool = report.memory[0]
    held = (pool.at_peak.lines or pool.at_peak.functions or pool.at_peak.ops or []) if pool.at_peak else []
    rows = [
        (size(row.bytes), f"{row.file}:{row.line}" if row.file else row.name, kinds_text(row.kinds))
        for row in held[:top]
    ]
    return plain_table(peak_sentence(pool), ("alive", "held for", "kinds"), rows)


def _path_table(report: Report, top: int) -> str:
    rows = [(duration(row.us), share_of_step(report, row.us), row_name(row)) for row in path_rows_of(report)[:top]]
    caption = f"Critical path: {causes_text(report.critical_path) or 'unknown'}"
    return plain_table(caption, ("time", "step", "on the critical path"), rows) if rows else paragraph(caption)


def plain_table(caption: str, headings: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{escaped(cell)}</td>' for cell in row)}</tr>" for row in rows)
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    return f"<table><caption>{escaped(caption)}</caption><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _table(report: Report, breakdown: Breakdown) -> str:
    caption = f"{report.clock.capitalize()} time per profiled step, of a mean {duration(report.steps.mean_us)}"
    has_python = any(entry.python_us is not None for entry in breakdown.entries)
    has_least = any(entry.least_us is not None for entry in breakdown.entries)
    numbers = ["forward", "backward", *["Python"] * has_python, "total", "step"]
    numbers += ["on path"] * any(entry.critical_us is not None for entry in breakdown.entries)
    numbers += ["least", "headroom"] * has_least
    detail = {By.line: "source", By.op: "role", By.module: "type", By.range: ""}[breakdown.by]

    def row(tag: str, cells: dict[str, str]) -> str:
        aligned = [*((key, "right") for key in numbers), ("name", "left"), ("detail", "left")]
        html = (f'<{tag} style="text-align: {side}">{cells.get(key, "")}</{tag}>' for key, side in aligned)
        return f"<tr>{''.join(html)}</tr>"

    head = row("th", {**{key: key for key in numbers}, "name": breakdown.heading, "detail": detail})
    body = "\n".join(row("td", cells) for cells in _rows(report, breakdown))
    return f"<table>\n<caption>{caption}</caption>\n<thead>{head}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"


def _rows(report: Report, breakdown: Breakdown) -> Iterator[dict[str, str]]:
    """Yield the HTML of each row's cells: the costliest rows, one row for all others, and the remainders."""
    for entry in (*breakdown.entries, *filter(None, [breakdown.others])):
        yield _cells(report, entry)
    for name, us in breakdown.rest:
        yield {"total": duration(us), "step": share_of_step(report, us), "name": escaped(name)}


def _cells(report: Report, entry: Entry) -> dict[str, str]:
    times_us = {
        "forward": entry.forward_us,
        "backward": entry.backward_us,
        "Python": entry.python_us,
        "total": entry.total_us,
        "on path": entry.critical_us,
        "least": entry.least_us,
    }
    detail = [f"<code>{escape(entry.detail)}</code>"] * bool(entry.detail)
    return {
        **{key: duration(us) for key, us in times_us.items() if us is not None},
        "step": share_of_step(report, entry.total_us),
        "headroom": headroom(entry),
        "name": "\N{EM SPACE}" * entry.depth + escaped(entry.name),
        "detail": "<br/>".join([*detail, *map(escaped, entry.notes)]),
    }
