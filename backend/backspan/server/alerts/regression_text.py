"""Words the alert for a regression."""

from typing import TypeVar

import msgspec

from backspan.comparison.schema import Change, LineChange, OpChange
from backspan.errors import InputError
from backspan.masking.text import mask_source
from backspan.model.units import duration
from backspan.server.errors import RefusalError
from backspan.server.history.comparing import compare_stored
from backspan.server.history.schemas import Point, Regression
from backspan.server.services import Services

_Row = TypeVar("_Row", bound=Change)
_LONGEST_SOURCE = 200


class _Changes(msgspec.Struct):
    lines: list[LineChange]
    ops: list[OpChange]


def describe_regression(services: Services, regression: Regression) -> tuple[str, str, str]:
    """Return the alert's title, its text and the path of the comparison that it links to."""
    good, slow = regression.last_good, regression.new
    since = "its baseline" if regression.cause == "baseline" else "before"
    lines = [
        f"The step is {regression.ratio:.2f}× as long as {since}"
        + (f", on {regression.hardware}." if regression.hardware else "."),
        f"Last good run: {_run(good)}",
        f"First slow run: {_run(slow)}",
        _what_grew(services, good.run_id, slow.run_id),
    ]
    return f"Regression: {regression.name}", "\n".join(lines), f"/compare?runs={good.run_id},{slow.run_id}"


def _run(run: Point) -> str:
    step = duration(run.value) if run.value else "no comparable time"
    return f"{step}, commit {run.git_commit[:12]}" if run.git_commit else step


def _what_grew(services: Services, good_id: str, slow_id: str) -> str:
    try:
        changes = msgspec.json.decode(compare_stored(services, good_id, slow_id, None), type=_Changes)
    except (RefusalError, InputError) as error:
        return f"The line is unknown, since the two runs could not be compared. {error}"
    if line := _most_grown(changes.lines):
        source = f"\n    {mask_source(line.source).strip()[:_LONGEST_SOURCE]}" if line.source else ""
        return f"The line that grew most is {line.file}:{line.line}, {_growth(line)}.{source}"
    if changes.lines:
        return "No single line grew by more than its noise."
    if op := _most_grown(changes.ops):
        return f"The runs name no lines. The op that grew most is {op.name}, {_growth(op)}."
    return "The runs name no lines, and no single op grew by more than its noise."


def _most_grown(rows: list[_Row]) -> _Row | None:
    grown = (row for row in rows if row.significant and row.delta_us > 0)
    return max(grown, key=lambda row: row.delta_us, default=None)


def _growth(row: Change) -> str:
    return f"from {duration(row.base_us)} to {duration(row.new_us)} in a profiled step"
