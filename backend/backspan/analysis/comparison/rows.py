"""Sets the rows of one table in two runs against each other, and tests each."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from backspan.analysis.comparison.estimate import Floats, Noise, Sample, by_process, estimate
from backspan.analysis.comparison.schema import Delta, NamedChange
from backspan.analysis.comparison.verdict import are_paired
from backspan.analysis.schema import NamedTime, Report, Timing
from backspan.recording import Mask

_Key = TypeVar("_Key", bound=Hashable)
# A change matters from these shares of the faster run's step and of the row itself.
_OF_STEP = 0.01
_OF_ROW = 0.05
_FALSE_DISCOVERIES = 0.05


@dataclass
class Tester:
    base: Report
    new: Report
    noise: Noise | None

    def named(self, base: list[NamedTime], new: list[NamedTime]) -> list[NamedChange]:
        names = list(dict.fromkeys(row.name for row in (*base, *new)))
        sides = [{row.name: [(row.us, row.steps_us)] for row in rows} for rows in (base, new)]
        deltas = self._deltas(*([side.get(name, []) for name in names] for side in sides))
        return [NamedChange(**vars(delta), name=name) for name, delta in zip(names, deltas, strict=True)]

    def timed(
        self, base: Iterable[tuple[_Key, Timing]], new: Iterable[tuple[_Key, Timing]]
    ) -> dict[_Key, dict[str, Any]]:
        """The fields of a `Change` for each key, largest first. Rows with one key are added up."""
        found: dict[_Key, tuple[list[Timing], list[Timing]]] = {}
        for side, rows in enumerate((base, new)):
            for key, row in rows:
                found.setdefault(key, ([], []))[side].append(row)

        def quantities(side: int) -> list[list[tuple[float, list[float]]]]:
            listed = []
            for sides in found.values():
                forward = [(row.forward_us, row.forward_steps_us) for row in sides[side]]
                backward = [(row.backward_us, row.backward_steps_us) for row in sides[side]]
                listed += [forward + backward, forward, backward]
            return listed

        deltas = self._deltas(quantities(0), quantities(1))
        changes = {key: _change(*rows, *deltas[3 * at : 3 * at + 3]) for at, (key, rows) in enumerate(found.items())}
        return dict(sorted(changes.items(), key=lambda item: -abs(item[1]["delta_us"])))

    def _deltas(self, *sides: list[list[tuple[float, list[float]]]]) -> list[Delta]:
        """Each quantity is a list of terms: a mean, and its value in each step."""
        if not sides[0]:
            return []
        base_us, new_us = (np.array([sum(us for us, _ in terms) for terms in side], np.float64) for side in sides)
        found = estimate(
            _sample(self.base, sides[0]), _sample(self.new, sides[1]), are_paired(self.base, self.new), self.noise
        )
        least_us = _OF_STEP * min(self.base.steps.mean_us, self.new.steps.mean_us)
        larger_us = np.maximum(np.abs(base_us), np.abs(new_us))
        significant = _discoveries(found.chance, larger_us >= least_us)
        significant &= np.abs(new_us - base_us) >= np.maximum(least_us, _OF_ROW * larger_us)
        return [
            Delta(round(old, 4), round(now, 4), round(now - old, 4), holds)
            for old, now, holds in zip(base_us.tolist(), new_us.tolist(), significant.tolist(), strict=True)
        ]


def _sample(report: Report, quantities: list[list[tuple[float, list[float]]]]) -> Sample:
    count = report.steps.count
    terms_us = [each_us if len(each_us) == count else [us] * count for terms in quantities for us, each_us in terms]
    owners = np.repeat(np.arange(len(quantities)), [len(terms) for terms in quantities])
    steps_us = np.zeros((len(quantities), count))
    np.add.at(steps_us, owners, np.array(terms_us, np.float64).reshape(len(owners), count))
    places = by_process(list(range(report.steps.count)), report.steps.by_process)
    values = np.stack([steps_us[:, place.astype(np.int64)].mean(1) for place in places], 1)
    variance = steps_us.var(1) / max(report.steps.count - 1, 1)
    return Sample(values, variance, np.abs(values.mean(1)))


def _discoveries(chance: Floats, tested: Mask) -> Mask:
    """Benjamini and Hochberg's procedure, over the quantities that are large enough to matter at all."""
    ordered = np.sort(chance[tested])
    passing = ordered[ordered <= _FALSE_DISCOVERIES * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)]
    found: Mask = tested & (chance <= passing.max(initial=-1))
    return found


def _change(base: list[Timing], new: list[Timing], total: Delta, forward: Delta, backward: Delta) -> dict[str, Any]:
    base_calls, new_calls = (round(sum(row.calls or 0 for row in rows), 3) for rows in (base, new))
    is_counted = all(row.calls is not None for row in (*base, *new))
    total.significant |= forward.significant or backward.significant
    if not base or not new:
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
        "base_calls": base_calls if is_counted else None,
        "new_calls": new_calls if is_counted else None,
        "from_calls_us": round(from_calls_us, 4),
        "from_cost_us": round(total.delta_us - from_calls_us, 4),
    }
