"""Reads `WHAT=FACTOR`, and finds the parts of a schedule that WHAT names."""

import difflib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from backspan.errors import InputError
from backspan.model.columns import Ints, Mask, distinct, pick
from backspan.model.locations import ModuleName, Site
from backspan.model.schedule import Cause, Schedule, TaskKind

MOST_FACTOR, MOST_SCALES = 1000, 50
GRAMMAR = (
    "kernels, copies, host, data, collectives, sync, sync:PLACE, line:FILE:LINE, function:NAME, module:PATH, op:NAME, "
    "range:NAME, kernel:TEXT or rank:N"
)
_CAUSES = {
    "kernels": Cause.COMPUTE,
    "copies": Cause.COPIES,
    "host": Cause.HOST,
    "data": Cause.DATA,
    "loader": Cause.DATA,
    "collectives": Cause.COMMUNICATION,
}
_PLACE = re.compile(r"(.+):(\d{1,9})")
_Label = TypeVar("_Label")


@dataclass(frozen=True)
class Scale:
    target: str
    factor: float

    @staticmethod
    def parse(text: str) -> "Scale":
        target, _, number = (part.strip() for part in text.rpartition("="))
        try:
            factor = float(number)
        except ValueError:
            factor = math.nan
        if not (target and 0 <= factor <= MOST_FACTOR):
            raise InputError(
                f"{text!r} is not WHAT=FACTOR with a factor from 0 to {MOST_FACTOR:,}. For example, kernels=0.5 halves "
                "the kernels' time, and sync=0 removes the synchronisations."
            )
        if target.partition(":")[0] == "sync" and factor not in (0, 1):
            raise InputError(f"A synchronisation only waits, so it cannot be scaled. {target}=0 removes it.")
        return Scale(target, factor)


def parse_scales(texts: Sequence[str]) -> list[Scale]:
    if not 1 <= len(texts) <= MOST_SCALES:
        raise InputError(f"Give from 1 to {MOST_SCALES} changes as WHAT=FACTOR, where WHAT is {GRAMMAR}.")
    return list(map(Scale.parse, texts))


def place_of(site: Site, *, is_line: bool) -> str:
    return f"line:{site.file}:{site.line}" if is_line else f"function:{site.function}"


def names_a_line(target: str) -> bool:
    return target.partition(":")[0] not in ("sync", "rank") and bool(_PLACE.fullmatch(target))


def select(schedule: Schedule, target: str) -> Mask:
    """Return the parts that a target names. Raise InputError if there are none."""
    parts, (prefix, _, name) = schedule.parts, target.partition(":")
    is_sync: Mask = schedule.tasks.kind[parts.task] == TaskKind.SYNC
    if target in _CAUSES:
        return _some((parts.cause == _CAUSES[target]) & ~is_sync, f"The steps have no {target} to scale.")
    if prefix == "sync":
        found = _some(is_sync, "In these steps the host never synchronises with a device.")
        is_named = name.partition(":")[0] in ("line", "function", "module", "op", "range") or _PLACE.fullmatch(name)
        at = select(schedule, name if is_named else f"op:{name}") if name else found
        return _some(found & at, f"The host does not synchronise at {name}.")
    if prefix == "rank":
        return _of_rank(schedule, name) & ~is_sync
    if prefix == "function":
        return _labelled(parts.site, schedule.sites, "function", name, lambda site: site.function)
    if prefix == "module":
        return _of_module(schedule, name)
    if prefix == "op":
        return _labelled(parts.op, schedule.names, "op", name, str, lambda one: one == f"aten::{name}")
    if prefix == "range":
        inside = pick(np.array([name in names for names in schedule.ranges], np.bool_), parts.range, False)
        return inside if inside.any() else _labelled(parts.range, schedule.ranges, "range", name, lambda it: it[-1])
    if prefix == "kernel":
        return _labelled(parts.kernel, schedule.names, "kernel", name, str, lambda one: name != "" and name in one)
    if place := _PLACE.fullmatch(name if prefix == "line" else target):
        return _of_line(schedule, place[1], int(place[2]))
    raise InputError(f"{target!r} names nothing to scale. WHAT is {GRAMMAR}.")


def _some(found: Mask, problem: str) -> Mask:
    if not found.any():
        raise InputError(problem)
    return found


def _labelled(
    column: Ints,
    labels: Sequence[_Label],
    what: str,
    name: str,
    title: Callable[[_Label], str],
    is_like: Callable[[_Label], bool] = lambda _: False,
) -> Mask:
    """Find the parts whose label has this title, or else those whose label is like it."""
    used = [index for index in distinct(column).tolist() if index >= 0]
    found = [index for index in used if title(labels[index]) == name] or [
        index for index in used if is_like(labels[index])
    ]
    if not found:
        near = difflib.get_close_matches(name[:200], {title(labels[index])[:200] for index in used[:5000]}, cutoff=0.5)
        hint = f" The nearest are {', '.join(near)}." if near else "" if used else f" The recording names no {what}s."
        raise InputError(f"No time in the steps belongs to the {what} {name}.{hint}")
    return np.isin(column, found)


def _of_line(schedule: Schedule, file: str, line: int) -> Mask:
    if not (schedule.sites and schedule.sites_are_lines):
        raise InputError("This recording has no lines, which only `backspan run` and `backspan.profile` record.")

    def is_like(site: Site) -> bool:
        return site.line == line and (site.file.endswith(f"/{file}") or file.endswith(f"/{site.file}"))

    found = _labelled(
        schedule.parts.site, schedule.sites, "line", f"{file}:{line}", lambda it: f"{it.file}:{it.line}", is_like
    )
    if len(files := sorted({schedule.sites[site].file for site in distinct(schedule.parts.site[found]).tolist()})) > 1:
        raise InputError(f"{file} can be any of {', '.join(files)}. Give more of its path.")
    return found


def _of_module(schedule: Schedule, name: str) -> Mask:
    """A module includes those below it. Its name may have the root's before it."""

    def within(text: str) -> bool:
        return text == name or text.startswith(f"{name}.")

    def by(text_of: Callable[[ModuleName], str]) -> Mask:
        return pick(
            np.array([within(text_of(one)) for one in schedule.modules], np.bool_), schedule.parts.module, False
        )

    for found in (by(lambda one: one.title), by(lambda one: one.path)):
        if name and found.any():
            return found
    return _labelled(schedule.parts.module, schedule.modules, "module", name, lambda one: one.title)


def _of_rank(schedule: Schedule, name: str) -> Mask:
    numbers = [str(steps.rank or 0) for steps in schedule.ranks]
    if len(numbers) < 2:
        raise InputError("Scaling a rank needs the traces of several ranks, with collectives that can be matched.")
    if name not in numbers:
        raise InputError(f"The run has no rank {name}. It has {', '.join(numbers)}.")
    found: Mask = schedule.tasks.rank[schedule.parts.task] == numbers.index(name)
    found &= schedule.parts.cause != Cause.COMMUNICATION
    return found
