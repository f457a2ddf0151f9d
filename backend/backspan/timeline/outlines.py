"""Builds spans for modules and lines, which the profiler does not time. Each covers a run of ops with one label."""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.sections.timings import module_parents
from backspan.model.columns import NONE, Ints
from backspan.model.locations import ModuleName

# Each level may add a span for every op.
MOST_MODULE_DEPTH = 32


@dataclass
class Runs:
    """The first and the last op of each run, and the label that the run's ops share."""

    first: Ints
    last: Ints
    label: Ints


def runs_of(label: Ints, stretch: Ints) -> Runs:
    """Find the runs of equal labels. A run also ends where `stretch` changes, and unlabelled ops belong to none."""
    first = np.flatnonzero((np.diff(label, prepend=NONE - 1) != 0) | (np.diff(stretch, prepend=NONE - 1) != 0))
    last = np.append(first[1:], len(label))[: len(first)] - 1
    labelled = label[first] != NONE
    return Runs(first[labelled], last[labelled], label[first[labelled]])


def ancestors_of(modules: list[ModuleName]) -> list[Ints]:
    """Return a column for each depth that is drawn.

    It holds each module's ancestor at that depth, which may be the module itself, or -1 if the module is less deep.
    """
    parents = module_parents(modules)
    chains: list[list[int]] = [[] for _ in modules]
    for at in sorted(range(len(modules)), key=lambda at: len(modules[at].path)):
        above = chains[parents[at]] if parents[at] != NONE else []
        chains[at] = [*above, at] if len(above) < MOST_MODULE_DEPTH else above
    return [
        np.array([chain[depth] if depth < len(chain) else NONE for chain in chains], np.int32)
        for depth in range(max(map(len, chains), default=0))
    ]
