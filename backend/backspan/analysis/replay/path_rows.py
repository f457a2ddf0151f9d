"""Adds a critical path up by cause, line, module or op."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from backspan.analysis.attribution.charges import REST_NAMES, Rest
from backspan.analysis.limits.remainders import FOLDED
from backspan.analysis.replay.path import Stretches, rank_of
from backspan.analysis.replay.targets import place_of
from backspan.analysis.sums import group_by, ns_to_us
from backspan.model.columns import NONE, pick
from backspan.model.schedule import Cause, Schedule
from backspan.model.what_if import CauseTime, PathRow

Grouping = Literal["line", "module", "op"]
MOST_ROWS = 40
_UNPLACED = {"line": "Ops with no line", "module": "Ops outside modules", "op": "Other ops"}
# These extend `Rest`.
_LAUNCH, _BETWEEN_STEPS, _BEFORE_RECORDING = range(len(Rest), len(Rest) + 3)
_REMAINDERS: dict[int, str] = {
    **{int(rest): name for rest, name in REST_NAMES.items()},
    Rest.PYTHON: "Python",
    _LAUNCH: "Launch delays",
    _BETWEEN_STEPS: "Between steps",
    _BEFORE_RECORDING: "Waiting for a rank to start recording",
}


@dataclass(frozen=True)
class _Key:
    name: str
    target: str | None = None
    rank: int | None = None
    file: str | None = None
    line: int | None = None


def cause_name(cause: int) -> str:
    return Cause(cause).name.lower()


def by_cause(path: Stretches) -> list[CauseTime]:
    total_ns = np.bincount(path.cause, path.duration_ns, len(Cause))
    return [CauseTime(cause_name(cause), ns_to_us(total_ns[cause])) for cause in Cause]


def path_rows(schedule: Schedule, path: Stretches, rank: int, grouping: Grouping, steps: int = 1) -> list[PathRow]:
    """Return rows that add up to the path's mean over `steps`, costliest first."""
    parts, is_delay = schedule.parts, path.cause == Cause.LAUNCH
    column = {"line": parts.site, "module": parts.module, "op": parts.op}[grouping]
    label, rest = np.where(is_delay, NONE, pick(column, path.part)), pick(parts.rest, path.part, _BEFORE_RECORDING)
    on_device = (pick(parts.on_device, path.part) == 1) & ~is_delay
    rest = np.where(is_delay, _LAUNCH, np.where((rest == Rest.OTHER_STEPS) & ~on_device, _BETWEEN_STEPS, rest))
    group, keys = group_by([rank_of(schedule, path), label, np.where(label == NONE, rest, NONE)])
    totals_ns = np.array([np.bincount(group, ns, len(keys)) for ns in (path.duration_ns, path.duration_ns * on_device)])
    sums_ns: defaultdict[_Key, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for (where, index, remainder), each_ns in zip(keys, totals_ns.T / steps, strict=True):
        key = (
            _key(schedule, grouping, index) if index != NONE else _Key(_REMAINDERS.get(remainder, _UNPLACED[grouping]))
        )
        sums_ns[key if where in (rank, NONE) else replace(key, rank=schedule.ranks[where].rank or 0)] += each_ns
    ranked = sorted(sums_ns.items(), key=lambda pair: -pair[1][0])
    if len(ranked) > MOST_ROWS:
        ranked[MOST_ROWS - 1 :] = [(_Key(FOLDED), np.sum([ns for _, ns in ranked[MOST_ROWS - 1 :]], 0))]
    return [PathRow(**vars(key), us=ns_to_us(ns[0]), device_us=ns_to_us(ns[1])) for key, ns in ranked]


def _key(schedule: Schedule, grouping: Grouping, index: int) -> _Key:
    if grouping == "line":
        site, is_line = schedule.sites[index], schedule.sites_are_lines
        name = f"{site.file}:{site.line}" if is_line else site.function
        return _Key(name, place_of(site, is_line=is_line), None, site.file, site.line if is_line else None)
    name = schedule.modules[index].title if grouping == "module" else schedule.names[index]
    return _Key(name, f"{grouping}:{name}")
