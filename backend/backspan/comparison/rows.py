"""Matches the rows of one table in two runs, and tests each row's change for significance."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from backspan.analysis.attribution.charges import REST_NAMES, Rest
from backspan.analysis.limits.remainders import FOLDED, FOLDED_NODES, UNLINKED_SUFFIX
from backspan.comparison.estimate import Noise, Term
from backspan.comparison.folded import folded_bound_us
from backspan.comparison.schema import Delta, NamedChange
from backspan.comparison.significance import OF_ROW, OF_STEP, RowTest
from backspan.model.report import NamedTime, Report, Timing

_Key = TypeVar("_Key", bound=Hashable)
# A longer table lists only the rows that changed most.
MOST_ROWS = 10_000


@dataclass
class RowComparer:
    base: Report
    new: Report
    noise: Noise | None
    # For each table: how many of its rows are not listed, and their time in BASE and in NEW.
    unlisted: dict[str, tuple[int, float, float]] = field(default_factory=dict)

    def named(self, table: str, rest_of: str | None = None) -> list[NamedChange]:
        """Compare a list of named times. The remainder of a table `rest_of` also takes that table's unlisted rows."""
        found: dict[str, list[list[NamedTime]]] = {}
        for side, report in enumerate((self.base, self.new)):
            for row in getattr(report, table):
                found.setdefault(row.name, [[], []])[side].append(row)
        if rest_of == "lines" and self._has_python(rest_of):
            # The lines' changes hold their Python time, so the remainder must not count it again.
            for side, report in enumerate((self.base, self.new)):
                whole = REST_NAMES[Rest.PYTHON if report.clock == "host" else Rest.DEVICE_IDLE]
                found.setdefault(whole, [[], []])[side] += [
                    NamedTime(whole, -row.python_us, [-us for us in row.python_steps_us])
                    for row in report.lines
                    if row.python_us
                ]
        if table == "op_rest":
            costs_us = {
                name: [sum(row.us for row in rows) for rows in sides]
                for name, sides in found.items()
                if name.endswith(UNLINKED_SUFFIX) and name != FOLDED_NODES
            }
            for name in costs_us.keys() - self._listed(table, costs_us, {name: found[name] for name in costs_us}):
                del found[name]
        for _, *sides_us in (self.unlisted[name] for name in (table, rest_of) if name in self.unlisted):
            found.setdefault(FOLDED, [[], []])
            for rows, us in zip(found[FOLDED], sides_us, strict=True):
                rows.append(NamedTime(FOLDED, us, []))
        remainders = [name for name in found if name.startswith(FOLDED)]
        if remainders:
            joined = [found.pop(name) for name in remainders]
            found[FOLDED] = [[row for sides in joined for row in sides[side]] for side in (0, 1)]
        ours, theirs = ([[(row.us, row.steps_us) for row in sides[at]] for sides in found.values()] for at in (0, 1))
        deltas = self._deltas(ours, theirs)
        changes = [NamedChange(**vars(delta), name=name) for name, delta in zip(found, deltas, strict=True)]
        if remainders:
            # The remainder stands for different rows in each run, so its change means nothing.
            changes[-1].significant = False
        return changes

    def timed(
        self,
        table: str,
        base: Iterable[tuple[_Key, Timing]],
        new: Iterable[tuple[_Key, Timing]],
        *,
        edited: Collection[Hashable] = (),
    ) -> dict[_Key, dict[str, Any]]:
        """Return the fields of a `Change` for each key. Rows that share a key are added up.

        Significant rows come first, and then those that are `edited` or whose calls changed, each by size.
        """
        found: dict[_Key, tuple[list[Timing], list[Timing]]] = {}
        for side, rows in enumerate((base, new)):
            for key, row in rows:
                found.setdefault(key, ([], []))[side].append(row)
        has_python = self._has_python(table)
        costs_us = {
            key: [
                sum(row.total_us if has_python else row.forward_us + row.backward_us for row in rows) for rows in sides
            ]
            for key, sides in found.items()
        }
        listed = self._listed(table, costs_us, found)
        found = {key: sides for key, sides in found.items() if key in listed}
        is_whole = [folded_bound_us(report, table) is None for report in (self.base, self.new)]

        def quantities(side: int) -> list[list[Term]]:
            listed = []
            for sides in found.values():
                forward = [(row.forward_us, row.forward_steps_us) for row in sides[side]]
                backward = [(row.backward_us, row.backward_steps_us) for row in sides[side]]
                python = [(row.python_us or 0, row.python_steps_us) for row in sides[side] if has_python]
                listed += [forward + backward + python, forward, backward, *([python] if has_python else [])]
            return listed

        suspects = {key: key in edited or _calls(sides[0]) != _calls(sides[1]) for key, sides in found.items()}
        width = 3 + has_python
        deltas = self._deltas(quantities(0), quantities(1), [one for one in suspects.values() for _ in range(width)])
        changes = {
            key: _change(*rows, is_whole, *deltas[width * at : width * (at + 1)])
            for at, (key, rows) in enumerate(found.items())
        }
        least_us = OF_STEP * min(self.base.steps.mean_us, self.new.steps.mean_us)

        def rank(key: _Key) -> tuple[int, float]:
            size_us = abs(changes[key]["delta_us"])
            return 0 if changes[key]["significant"] else 1 if suspects[key] and size_us >= least_us else 2, -size_us

        return {key: changes[key] for key in sorted(changes, key=rank)}

    def _has_python(self, table: str) -> bool:
        """Tell whether both runs know the rows' Python time. A report of an earlier release does not."""
        tables = [getattr(report, table) for report in (self.base, self.new)]
        known = [getattr(row, "python_us", None) is not None for rows in tables for row in rows[:1]]
        return bool(known) and all(known)

    def _listed(
        self, table: str, costs_us: dict[_Key, list[float]], rows: Mapping[_Key, Sequence[Sequence[object]]]
    ) -> set[_Key]:
        """Choose the keys to list, and count the others in `unlisted`.

        A row that one run may have folded has no known change, unless it costs so much in the other run that the
        folded time does not matter.
        """
        most_us = [folded_bound_us(report, table) for report in (self.base, self.new)]
        known = [
            key
            for key, sides_us in costs_us.items()
            if all(
                found or us is None or us < OF_ROW * max(sides_us) for found, us in zip(rows[key], most_us, strict=True)
            )
        ]
        if len(known) > MOST_ROWS:
            known.sort(key=lambda key: (-abs(costs_us[key][1] - costs_us[key][0]), -costs_us[key][0]))
        listed = set(known[:MOST_ROWS])
        if others := [sides_us for key, sides_us in costs_us.items() if key not in listed]:
            base_us, new_us = map(sum, zip(*others, strict=True))
            self.unlisted[table] = len(others), base_us, new_us
        return listed

    def _deltas(self, base: list[list[Term]], new: list[list[Term]], suspects: list[bool] | None = None) -> list[Delta]:
        """Test each quantity, which is a sum of terms."""
        if not base:
            return []
        base_us, new_us = (np.array([sum(us for us, _ in terms) for terms in side], np.float64) for side in (base, new))
        significant = self._test.significant(base, new, np.array(suspects or [False] * len(base)))
        return [
            Delta(round(old, 4), round(now, 4), round(now - old, 4), holds)
            for old, now, holds in zip(base_us.tolist(), new_us.tolist(), significant.tolist(), strict=True)
        ]

    @cached_property
    def _test(self) -> RowTest:
        return RowTest(self.base, self.new, self.noise)


def _calls(rows: list[Timing]) -> float:
    return round(sum(row.calls or 0 for row in rows), 3)


def _change(
    base: list[Timing],
    new: list[Timing],
    is_whole: list[bool],
    total: Delta,
    forward: Delta,
    backward: Delta,
    python: Delta | None = None,
) -> dict[str, Any]:
    """Classify one row's change. If a run's table `is_whole`, it folded nothing, so a row that it lacks did not run."""
    is_unsure = any(not rows and not whole for rows, whole in zip((base, new), is_whole, strict=True))
    base_calls, new_calls = _calls(base), _calls(new)
    is_counted = not is_unsure and all(row.calls is not None for row in (*base, *new))
    total.significant |= any(part.significant for part in (forward, backward, python) if part)
    # A line that runs no op is listed only if it takes some time, so its absence does not show that it is gone.
    may_be_unlisted = not total.significant and all(row.python_us and row.calls == 0 for row in (*base, *new))
    if not (base and new) and not is_unsure and not may_be_unlisted:
        change, from_calls_us = "added" if new else "removed", total.delta_us
    else:
        from_calls_us = (new_calls / base_calls - 1) * total.base_us if base_calls and is_counted else 0.0
        by_calls = abs(from_calls_us) > abs(total.delta_us - from_calls_us)
        change = "calls" if by_calls else "cost" if total.significant else "none"
    return {
        **vars(total),
        "change": change,
        "forward": forward,
        "backward": backward,
        "python": python,
        "base_calls": base_calls if is_counted else None,
        "new_calls": new_calls if is_counted else None,
        "from_calls_us": round(from_calls_us, 4),
        "from_cost_us": round(total.delta_us - from_calls_us, 4),
    }
