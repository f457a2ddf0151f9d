"""Tells what a block is for from when it was allocated and freed."""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.intervals import Intervals
from backspan.model.blocks import BEFORE, NEVER, Blocks
from backspan.model.columns import NONE, Ints, Mask
from backspan.model.memory import KINDS

PARAMETERS, GRADIENTS, OPTIMIZER, ACTIVATIONS, TEMPORARIES, INPUTS, OTHER, UNKNOWN = range(len(KINDS))


@dataclass(frozen=True)
class MemoryPhases:
    backward: Intervals
    optimizer: Intervals
    data: Intervals

    def name_at(self, time_ns: int) -> str:
        return next((name for name, one in vars(self).items() if one.cover(np.array([time_ns]))[0]), "other")


def fill_kinds(blocks: Blocks, phases: MemoryPhases) -> None:
    """Give each block that has no kind the one that its lifetime shows."""
    start_ns, end_ns, backward = blocks.start_ns, blocks.end_ns, phases.backward
    next_backward_ns = np.append(backward.start_ns, NEVER)[np.searchsorted(backward.start_ns, start_ns)]
    rules: list[tuple[Mask, Ints | int]] = [
        (blocks.kind != NONE, blocks.kind),
        (start_ns == BEFORE, UNKNOWN),
        (_outlives(blocks, backward), GRADIENTS),
        (_outlives(blocks, phases.optimizer), OPTIMIZER),
        (_outlives(blocks, phases.data), INPUTS),
        (backward.cover(start_ns) | phases.optimizer.cover(start_ns) | (end_ns < next_backward_ns), TEMPORARIES),
        # It may have been waiting for a backward pass that never came.
        (next_backward_ns == NEVER, UNKNOWN),
        (_outlives_next(blocks, backward), OTHER),
    ]
    blocks.kind = np.select([holds for holds, _ in rules], [kind for _, kind in rules], ACTIVATIONS)


def _outlives(blocks: Blocks, phase: Intervals) -> Mask:
    """Return which blocks start in one of the intervals and are alive at its end."""
    return phase.cover(blocks.start_ns) & _outlives_next(blocks, phase)


def _outlives_next(blocks: Blocks, phase: Intervals) -> Mask:
    ends_ns: Ints = np.append(phase.end_ns, NEVER)[np.searchsorted(phase.end_ns, blocks.start_ns, "right")]
    return blocks.end_ns >= ends_ns
