"""The phrases and table rows of a comparison, which the terminal and Markdown views share."""

from backspan.comparison.schema import Change, Comparison, CountChange, Delta, LineChange, MemoryChange, Side, Verdict
from backspan.model.memory import KIND_TITLES
from backspan.model.units import duration, flops, size

_ROWS = 8
_NAMED_GRADIENTS = 5
_KIND_TITLES = {str(kind): title for kind, title in KIND_TITLES.items()}
_LEAST_MEMORY_SHARE = 0.005
# A ratio that nothing bounds gets an interval of over a million times either way.
_UNBOUNDED = 1e12


def verdict(comparison: Comparison) -> str:
    return comparison.verdict.replace("_", " ").capitalize()


def step_ratio(comparison: Comparison) -> str:
    return ratio_text(comparison.verdict, comparison.ratio, comparison.interval)


def ratio_text(found: Verdict, ratio: float, interval: list[float]) -> str:
    low, high = interval
    if high > _UNBOUNDED * low:
        return f"the step takes {_times(ratio)}× as long (95% interval unbounded)"
    # A large gain is inverted, because "107× as fast" is easier to read than "0.00931× as long".
    if found == "faster" and ratio < 0.5 and low > 0:
        return f"the step is {_times(1 / ratio)}× as fast (95% interval {_times(1 / high)} to {_times(1 / low)})"
    return f"the step takes {_times(ratio)}× as long (95% interval {_times(low)} to {_times(high)})"


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}" if ratio >= 99.95 else f"{ratio:#.3g}"


def title(side: Side) -> str:
    changes = " with changes" if side.git_dirty else ""
    return f"{side.name} at {side.git_commit[:8]}{changes}" if side.git_commit else side.name


def step_times(comparison: Comparison) -> str:
    return f"from {duration(comparison.base.step_us)} to {duration(comparison.new.step_us)} a step, {comparison.basis}"


def _signed(us: float) -> str:
    return f"{'+' * (us > 0)}{duration(us)}"


def differing_gradients(comparison: Comparison) -> list[str]:
    rows = comparison.differing_gradients
    named = [f"{row.name} ({'not finite' if row.error is None else f'by {row.error:.2g}'})" for row in rows]
    return (
        named if len(rows) <= _NAMED_GRADIENTS else [*named[:_NAMED_GRADIENTS], f"{len(rows) - _NAMED_GRADIENTS} more"]
    )


def peak_memory(comparison: Comparison) -> str:
    base, new = comparison.base.peak_bytes, comparison.new.peak_bytes
    if comparison.peak_delta_bytes is None or base is None or new is None:
        return ""
    title = "Peak memory" + ", without what was allocated before the recordings" * (not comparison.new.is_whole_peak)
    title += ", of batches of different sizes" * comparison.are_peaks_unlike
    if base == new:
        return f"{title}: {size(base)} in both"
    kinds = _largest_of_memory(comparison, comparison.memory_kinds)
    by_kind = ", ".join(f"{_KIND_TITLES.get(row.name, row.name)} {_signed_size(row.delta_bytes)}" for row in kinds)
    return f"{title}: from {size(base)} to {size(new)}" + f" ({by_kind})" * bool(by_kind)


def memory_lines(comparison: Comparison) -> str:
    rows = _largest_of_memory(comparison, comparison.memory_lines)
    places = (f"{f'{row.file}:{row.line}' if row.file else row.name} {_signed_size(row.delta_bytes)}" for row in rows)
    return f"At the peak: {', '.join(places)}" if rows else ""


def _largest_of_memory(comparison: Comparison, rows: list[MemoryChange]) -> list[MemoryChange]:
    least_bytes = _LEAST_MEMORY_SHARE * (comparison.base.peak_bytes or 0)
    return sorted((row for row in rows if abs(row.delta_bytes) > least_bytes), key=lambda row: -abs(row.delta_bytes))[
        :4
    ]


def _signed_size(delta_bytes: int) -> str:
    return f"{'+' if delta_bytes > 0 else '-'}{size(abs(delta_bytes))}"


def changed_phases(comparison: Comparison) -> str:
    changed = [f"{phase.name} {_signed(phase.delta_us)}" for phase in comparison.phases if phase.significant]
    return f"Phases that changed: {', '.join(changed)}" if changed else ""


def largest_changes(comparison: Comparison) -> tuple[str, list[tuple[Delta, str, str]]]:
    """Return "line" or "op", and the largest changes at that level, each with its name and source text.

    Ops are used where the runs have no lines. Significant rows come first, and remainders are ranked among the rows.
    """
    rows: list[tuple[Delta, str, str]] = [(row, f"{row.file}:{row.line}", row.source or "") for row in comparison.lines]
    noun, rest = ("line", comparison.rest) if rows else ("op", comparison.op_rest)
    rows = rows or [(row, row.name, "") for row in comparison.ops]
    rows += [(row, row.name, "") for row in rest]
    return noun, sorted((row for row in rows if row[0].delta_us), key=lambda row: _rank(row[0]))[:_ROWS]


def _rank(row: Delta) -> tuple[bool, bool, float]:
    does_other_work = isinstance(row, LineChange) and bool(row.work)
    return not row.significant, not (row.significant or does_other_work), -abs(row.delta_us)


def changed_work(comparison: Comparison) -> tuple[list[tuple[str, str, str]], int]:
    """Return the place, the source and the changed counts of the first lines that have any, and how many more do."""
    rows = [row for row in comparison.lines if row.work]
    return [(f"{row.file}:{row.line}", row.source or "", _counts(row)) for row in rows[:_ROWS]], len(rows[_ROWS:])


def _counts(row: LineChange) -> str:
    return ", ".join(map(_count, row.work))


def _count(count: CountChange) -> str:
    if count.name in ("ops", "nodes"):
        return f"{count.base:,.10g} -> {count.new:,.10g} {count.name}"
    amount = flops if count.name == "flops" else size
    return f"{amount(count.base)} -> {amount(count.new)}"


def columns(comparison: Comparison) -> list[str]:
    """Return the headings of the table of changes. Python has a column if both runs know their lines' Python time."""
    has_python = any(row.python for row in comparison.lines)
    return ["change", "forward", "backward", *["Python"] * has_python, "why"]


def cells(row: Delta, headings: list[str]) -> list[str]:
    texts = {"change": _signed(row.delta_us), "why": "" if row.significant else "within noise"}
    if isinstance(row, Change):
        parts = {"forward": row.forward, "backward": row.backward, "Python": row.python}
        texts |= {heading: _signed(part.delta_us) for heading, part in parts.items() if part}
        texts["why"] = _why(row, texts["why"])
    return [texts.get(heading, "") for heading in headings]


def _why(row: Change, noise: str) -> str:
    if row.change in ("calls", "cost") and row.python and 2 * row.python.delta_us * row.delta_us > row.delta_us**2:
        return "Python time"
    is_counted = row.base_calls is not None
    calls = f"{row.base_calls:,g} -> {row.new_calls:,g} calls" if is_counted else ""
    return {"calls": calls, "cost": "cost per call" if is_counted else "", "none": noise}.get(row.change, row.change)
