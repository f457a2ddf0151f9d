"""Spans for modules and lines, which the profiler does not time: each is a run of ops that carry the same label."""

from dataclasses import dataclass

import numpy as np

from backspan.recording import NONE, Ints, ModuleName


@dataclass
class Runs:
    """The first and last of each run of ops, and the label that they share."""

    first: Ints
    last: Ints
    label: Ints


def runs_of(label: Ints, stretch: Ints) -> Runs:
    """A run also ends where `stretch` changes. Ops with no label are in none."""
    first = np.flatnonzero((np.diff(label, prepend=NONE - 1) != 0) | (np.diff(stretch, prepend=NONE - 1) != 0))
    last = np.append(first[1:], len(label))[: len(first)] - 1
    labelled = label[first] != NONE
    return Runs(first[labelled], last[labelled], label[first[labelled]])


def module_title(module: ModuleName) -> str:
    return ".".join(filter(None, (module.root, module.path)))


def ancestors_of(modules: list[ModuleName]) -> list[Ints]:
    """For each depth: every module's ancestor there, itself included, or -1 below its own depth."""
    index = {(module.root, module.path): at for at, module in enumerate(modules)}
    chains = []
    for module in modules:
        parts = module.path.split(".") if module.path else []
        paths = (".".join(parts[:length]) for length in range(len(parts) + 1))
        chains.append([index[module.root, path] for path in paths if (module.root, path) in index])
    return [
        np.array([chain[depth] if depth < len(chain) else NONE for chain in chains], np.int32)
        for depth in range(max(map(len, chains), default=0))
    ]
