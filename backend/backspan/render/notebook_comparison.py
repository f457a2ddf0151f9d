"""Renders a comparison as HTML for a notebook, with no script and no style sheet."""

from backspan.comparison.schema import Comparison
from backspan.render import comparison_text as text
from backspan.render.notebook import escaped, paragraph, plain_table


def comparison_as_html(comparison: Comparison) -> str:
    titles = " against ".join(text.title(side) for side in (comparison.new, comparison.base))
    gradients = f"{comparison.gradients_reason} {', '.join(text.differing_gradients(comparison))}".strip()
    facts = [
        comparison.machine,
        text.peak_memory(comparison),
        text.memory_lines(comparison),
        text.changed_phases(comparison),
    ]
    blocks = [
        f"<p><b>{escaped(text.verdict(comparison))}</b>: {escaped(text.step_ratio(comparison))}.</p>",
        paragraph(f"{titles}: {text.step_times(comparison)}. {comparison.method} {comparison.advice or ''}".strip()),
        f"<p><b>Gradients: {escaped(comparison.gradients)}.</b> {escaped(gradients)}</p>",
        *(paragraph(fact) for fact in facts if fact),
        _changes(comparison),
        _work(comparison),
        *(paragraph(f"Warning: {warning}") for warning in comparison.warnings),
    ]
    return "<div>\n" + "\n".join(filter(None, blocks)) + "\n</div>"


def _changes(comparison: Comparison) -> str:
    (noun, changes), headings = text.largest_changes(comparison), text.columns(comparison)
    rows = [(*text.cells(row, headings), place, source) for row, place, source in changes if row.significant]
    if not rows:
        return paragraph(f"No {noun} changed beyond noise.")
    return plain_table("The largest changes, per profiled step", (*headings, noun, "source" * (noun == "line")), rows)


def _work(comparison: Comparison) -> str:
    rows, more = text.changed_work(comparison)
    rows += [(f"{more} more line{'s' * (more > 1)}", "", "")] * bool(more)
    return plain_table("Work in a step, counted and not timed", ("line", "source", "change"), rows) if rows else ""
