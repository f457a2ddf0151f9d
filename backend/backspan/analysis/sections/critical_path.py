"""Adds the critical path to a report."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from backspan.analysis.attribution.charges import Rest
from backspan.analysis.replay.notes import assumptions
from backspan.analysis.replay.path import Stretches, rank_of
from backspan.analysis.replay.path_rows import MOST_ROWS, cause_name, path_rows
from backspan.analysis.replay.simulation import Replayed
from backspan.analysis.replay.targets import place_of
from backspan.analysis.sums import group_by, named_time, ns_to_us
from backspan.model.columns import NONE, Ints, Mask, rows_of
from backspan.model.locations import ModuleName
from backspan.model.report import ModuleRow, Report
from backspan.model.schedule import Cause, Schedule, TaskKind
from backspan.model.units import duration
from backspan.model.what_if import PathRow


def add_critical_path(report: Report, schedule: Schedule, path: Stretches, rank: int = 0) -> None:
    """Replace the report's path with this one. `rank` is an index into the schedule's ranks."""
    count = len(schedule.ranks[rank].end)
    steps_ns = np.bincount(path.cause * count + path.step, path.duration_ns, len(Cause) * count).reshape(-1, count)
    report.critical_path = [named_time(cause_name(cause), steps_ns[cause].round()) for cause in Cause]
    report.critical_notes = assumptions(schedule, rank) + _hidden_loader(report, schedule, rank)
    if not schedule.is_parallel:
        # Everything is on the path, so the other tables say it all.
        return
    report.critical_lines = path_rows(schedule, path, rank, "line", count) if schedule.sites else []
    report.critical_modules = path_rows(schedule, path, rank, "module", count) if schedule.modules else []
    report.critical_ops = path_rows(schedule, path, rank, "op", count)
    _add_to_rows(report, schedule, path.select((rank_of(schedule, path) == rank) & (path.cause != Cause.LAUNCH)), count)


def _hidden_loader(report: Report, schedule: Schedule, rank: int) -> list[str]:
    loader_us = (schedule.ranks[rank].loader_ns or 0) / 1e3
    if loader_us <= 1.05 * report.steps.mean_us:
        return []
    return [
        f"These steps used batches that were made ahead. The loader's workers need {duration(loader_us)} for each "
        "step, so in the long run they are the critical path."
    ]


def _add_to_rows(report: Report, schedule: Schedule, path: Stretches, count: int) -> None:
    """Give each row the part of its own time that is on the path. On a device's clock that is its device work."""
    parts = schedule.parts
    if report.clock == "device":
        path = path.select(parts.on_device[path.part] == 1)
    part = path.part
    is_own = np.isin(parts.rest[part], (NONE, Rest.PYTHON))

    def totals_ns(
        column: Ints, keys_of: Callable[[int], Iterable[Hashable]], counts: Mask | bool = is_own
    ) -> Counter[Hashable]:
        """Add each label's time to all the keys that `keys_of` gives for it."""
        each_ns = np.bincount(column[part] + 1, path.duration_ns * counts)[1:] / count
        found = Counter[Hashable]()
        for index in np.flatnonzero(each_ns).tolist():
            found.update(dict.fromkeys(keys_of(index), each_ns[index]))
        return found

    def with_ancestors(names: tuple[str, ...]) -> Iterable[Hashable]:
        return (names[: depth + 1] for depth in range(len(names)))

    sites = schedule.sites
    lines = totals_ns(parts.site, lambda index: [(sites[index].file, sites[index].line)])
    functions = totals_ns(parts.site, lambda index: [(sites[index].file, sites[index].function)])
    ops = totals_ns(parts.op, lambda index: [schedule.names[index]])
    modules = totals_ns(parts.module, lambda index: with_ancestors(_names_of(schedule.modules[index])))
    ranges = totals_ns(parts.range, lambda index: with_ancestors(schedule.ranges[index]), True)
    for row, total_ns in (
        *((row, ranges[(*row.within, row.name)]) for row in report.ranges),
        *((row, lines[row.file, row.line]) for row in report.lines),
        *((row, functions[row.file, row.function]) for row in report.functions),
        *((row, modules[_names_of(row)]) for row in report.modules),
        *((row, ops[row.name]) for row in report.ops),
    ):
        # The path's estimate of a line's Python time can include a little of the tracer's.
        row.critical_us = min(ns_to_us(total_ns), round(row.total_us, 4))


def _names_of(module: ModuleName | ModuleRow) -> tuple[str, ...]:
    return module.root, *filter(None, module.path.split("."))


def synchronisation_rows(schedule: Schedule, recorded: Replayed) -> list[PathRow]:
    """Return where a single rank's host waits for a device, and for how long in a step."""
    tasks, parts = schedule.tasks, schedule.parts
    rows = rows_of(tasks.kind[parts.task] == TaskKind.SYNC)
    site, task = parts.site[rows], parts.task[rows]
    group, keys = group_by([site, np.where(site == NONE, parts.op[rows], NONE)])
    waited_ns = np.bincount(group, recorded.end_ns[task] - recorded.end_ns[tasks.previous[task]], len(keys))
    found: dict[str, PathRow] = {}
    for (index, op), total_ns in zip(keys, waited_ns / len(schedule.ranks[0].end), strict=True):
        at, is_line = schedule.sites[index] if index != NONE else None, schedule.sites_are_lines
        target = place_of(at, is_line=is_line) if at else f"op:{schedule.names[op]}"
        file, line = (at.file, at.line if is_line else None) if at else (None, None)
        row = found.setdefault(target, PathRow(target.partition(":")[2], f"sync:{target}", None, file, line, 0, 0))
        row.us += ns_to_us(total_ns)
    return sorted(found.values(), key=lambda row: -row.us)[:MOST_ROWS]
