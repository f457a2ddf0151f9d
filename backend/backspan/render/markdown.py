"""Renders a comparison as Markdown, for a pull request."""

import re

from backspan.comparison.gate import GateResult
from backspan.comparison.schema import Comparison
from backspan.render import comparison_text as text
from backspan.render.terminal.text import plain


def comparison_as_markdown(comparison: Comparison, gate: GateResult | None = None) -> str:
    titles = " against ".join(_code(text.title(side)) for side in (comparison.new, comparison.base))
    named = ", ".join(map(_code, text.differing_gradients(comparison)))
    facts = [
        comparison.machine or "",
        f"**Gradients: {comparison.gradients}.** {_escaped(comparison.gradients_reason)} {named}".strip(),
        text.peak_memory(comparison),
        _escaped(text.memory_lines(comparison)),
        text.changed_phases(comparison),
        *(f"**Warning:** {_escaped(warning)}" for warning in comparison.warnings),
    ]
    blocks = [
        f"### {text.verdict(comparison)}: {text.step_ratio(comparison)}",
        f"**{gate.title}.** {_escaped(gate.reason)}" if gate else "",
        f"{titles}: {text.step_times(comparison)}. {comparison.method} {comparison.advice or ''}".strip(),
        "\n".join(f"- {fact}" for fact in facts if fact),
    ]
    return "\n\n".join(filter(None, [*blocks, _changes(comparison), _work(comparison)]))


def _work(comparison: Comparison) -> str:
    rows, more = text.changed_work(comparison)
    lines = [_row([_label(place, source), counts]) for place, source, counts in rows]
    lines += [_row([f"{more} more line{'s' * (more > 1)}", ""])] if more else []
    return "\n".join([_row(["Line", "Work in a step, counted and not timed"]), "|---|---|", *lines]) if lines else ""


def _label(place: str, source: str) -> str:
    return f"{_code(place)} {_code(source)}".strip().replace("|", "\\|")


def _changes(comparison: Comparison) -> str:
    (noun, rows), headings = text.largest_changes(comparison), text.columns(comparison)
    lines = [
        _row([_label(place, source), *text.cells(row, headings)]) for row, place, source in rows if row.significant
    ]
    heading = _row([title.capitalize() for title in (f"{noun}, per profiled step", *headings)])
    rule = f"|---|{'--:|' * (len(headings) - 1)}---|"
    return "\n".join([heading, rule, *lines]) if lines else f"No {noun} changed beyond noise."


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _escaped(raw: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&@#~$])", r"\\\1", plain(raw))


def _code(raw: str) -> str:
    """Return the text as a code span, with a fence longer than any run of backticks in it."""
    fence = "`" * (max(map(len, re.findall("`+", raw)), default=0) + 1)
    padding = " " if "`" in raw else ""
    return f"{fence}{padding}{plain(raw)[:200]}{padding}{fence}" if raw else ""
