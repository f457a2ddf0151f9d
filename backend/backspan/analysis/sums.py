"""Adds up charges by key, for each step and direction."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backspan.analysis.charges import Ledger
from backspan.analysis.schema import NamedTime
from backspan.recording import NONE, Ints, Mask


@dataclass
class Sum:
    # Forward, then backward, by step.
    steps_ns: NDArray[np.float64]
    calls: float = 0.0

    @property
    def means_us(self) -> tuple[float, float]:
        forward_ns, backward_ns = self.steps_ns.mean(1)
        return _us(forward_ns), _us(backward_ns)

    def timing(self) -> dict[str, Any]:
        """The fields of a `Timing`."""
        forward_us, backward_us = self.means_us
        return {
            "calls": round(self.calls, 3),
            "forward_us": forward_us,
            "backward_us": backward_us,
            "forward_steps_us": to_us(self.steps_ns[0]),
            "backward_steps_us": to_us(self.steps_ns[1]),
        }


def sum_by(ledger: Ledger, rows: Mask, keys: list[Ints], call: Ints | None = None) -> dict[tuple[int, ...], Sum]:
    """Group the charges in `rows` by the key columns. Each distinct `call` in a group's forward charges counts once."""
    charges, count = ledger.charges, len(ledger.steps)
    group = np.zeros(np.count_nonzero(rows), np.int64)
    first = group[:1]
    for key in keys:
        _, first, group = np.unique(
            group * (key.max(initial=0) + 2) + key[rows] + 1, return_index=True, return_inverse=True
        )
    is_backward = charges.is_backward[rows]
    cell = (group * 2 + is_backward) * count + charges.pieces.step[rows]
    sums = np.bincount(cell, charges.pieces.duration_ns[rows], len(first) * 2 * count).reshape(len(first), 2, count)
    calls = np.zeros(len(first))
    if call is not None:
        counted, span = ~is_backward & (call[rows] != NONE), call.max(initial=0) + 1
        calls = (
            np.bincount(np.unique(group[counted] * span + call[rows][counted]) // span, minlength=len(first)) / count
        )
    names = zip(*(key[rows][first].tolist() for key in keys), strict=True)
    return {name: Sum(sums[index].astype(np.float64), float(calls[index])) for index, name in enumerate(names)}


def named_time(name: str, steps_ns: NDArray[Any]) -> NamedTime:
    return NamedTime(name, _us(steps_ns.mean()), to_us(steps_ns))


def to_us(times_ns: NDArray[Any]) -> list[float]:
    times_us: list[float] = (times_ns / 1e3).tolist()
    return times_us


def _us(time_ns: float) -> float:
    return round(float(time_ns) / 1e3, 4)
