"""Replays one step's memory with a change made to its blocks.

A curve has a level for each moment at which a block of the step starts or ends. Each change gives a difference of
curves, so several add up.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.charges import Rest
from backspan.analysis.memory.kinds import ACTIVATIONS, GRADIENTS, OPTIMIZER, PARAMETERS, TEMPORARIES
from backspan.model.blocks import Blocks
from backspan.model.columns import NONE, Ints, Mask, distinct, pick
from backspan.model.op_kinds import OpKind
from backspan.model.recording import Kind

Levels = NDArray[np.float64]


@dataclass(frozen=True)
class Curve:
    # The part that is in proportion to the batch, and the rest.
    batch: Levels
    fixed: Levels

    def __add__(self, other: "Curve") -> "Curve":
        return Curve(self.batch + other.batch, self.fixed + other.fixed)

    def __neg__(self) -> "Curve":
        return Curve(-self.batch, -self.fixed)


class Replay:
    def __init__(self, attribution: Attribution, blocks: Blocks, step: int, step_us: float) -> None:
        """`step_us` is the time of a step with no profiler."""
        self.attribution, self.recording = attribution, attribution.structure.recording
        self.start_ns, self.end_ns = int(self.recording.steps.start_ns[step]), int(self.recording.steps.end_ns[step])
        self.blocks = blocks = blocks.select((blocks.start_ns < self.end_ns) & (blocks.end_ns > self.start_ns))
        edges_ns = np.clip(np.append(blocks.start_ns, blocks.end_ns), self.start_ns, self.end_ns)
        self.time_ns = distinct(np.append(edges_ns, [self.start_ns, self.end_ns]))
        self.step, self.step_us = step, step_us
        self.in_optimizer = blocks.rest == Rest.OPTIMIZER
        self.scales = self._scales_with_batch()
        self.measured = self.curve(np.arange(len(blocks)), blocks.start_ns, blocks.end_ns)

    def curve(self, rows: Ints, start_ns: Ints | int, end_ns: Ints | int, factor: float = 1) -> Curve:
        """Return the curve of these blocks, were they alive between these times."""
        size_bytes, scales = factor * self.blocks.size_bytes[rows], self.scales[rows]
        return Curve(*(self.levels(size_bytes * part, start_ns, end_ns) for part in (scales, ~scales)))

    def of_blocks(self, wanted: Mask, factor: float = 1) -> Curve:
        return self.curve(np.flatnonzero(wanted), self.blocks.start_ns[wanted], self.blocks.end_ns[wanted], factor)

    def levels(self, size_bytes: NDArray[np.number], start_ns: Ints | int, end_ns: Ints | int) -> Levels:
        count = len(self.time_ns)
        start, end = (np.broadcast_to(np.searchsorted(self.time_ns, it), len(size_bytes)) for it in (start_ns, end_ns))
        changes = np.bincount(start, size_bytes, count + 1) - np.bincount(np.maximum(start, end), size_bytes, count + 1)
        return np.cumsum(changes[: count - 1], dtype=np.float64)

    def bytes_of(self, kind: int) -> int:
        """Return the most that this kind takes at once."""
        curve = self.of_blocks(self.blocks.kind == kind)
        return int((curve.batch + curve.fixed).max(initial=0))

    def work_us(self, start_ns: int, end_ns: int) -> float:
        """Return what the ops that began between these times take of a step with no profiler."""
        time_ns, share = self._work
        first, last = np.searchsorted(time_ns, [start_ns, end_ns])
        return float(share[last] - share[first]) * self.step_us

    def op_around(self, time_ns: int) -> tuple[int, int]:
        """Return the start and end of the outermost op that ran at this time, or else the time twice."""
        start_ns, end_ns = self._outermost_ops
        at = int(np.searchsorted(start_ns, time_ns, "right")) - 1
        return (int(start_ns[at]), int(end_ns[at])) if at >= 0 and time_ns < end_ns[at] else (time_ns, time_ns)

    @cached_property
    def _outermost_ops(self) -> tuple[Ints, Ints]:
        events, parent = self.recording.events, self.attribution.structure.links.ops.parent
        rows = (events.kind == Kind.OP) & (events.lane == self.recording.steps.lane) & (parent == NONE)
        return events.start_ns[rows], events.end_ns[rows]

    @cached_property
    def nodes(self) -> tuple[Ints, Ints, Ints]:
        """The sequence number, start and end of each backward node that ran in the step, by sequence number."""
        events = self.recording.events
        in_step = (events.start_ns >= self.start_ns) & (events.start_ns < self.end_ns)
        rows = np.flatnonzero(self.attribution.structure.links.is_node & in_step & (events.sequence != NONE))
        rows = rows[np.argsort(events.sequence[rows], kind="stable")]
        return events.sequence[rows], events.start_ns[rows], events.end_ns[rows]

    @cached_property
    def _work(self) -> tuple[Ints, Levels]:
        """The time between ops is slowed by tracing, so it is spread over the ops."""
        charges = self.attribution.ledger.charges
        is_idle = np.isin(charges.rest, (Rest.PYTHON, Rest.DEVICE_IDLE, Rest.OVERLAP, Rest.OTHER_STEPS))
        pieces = charges.pieces.select((charges.pieces.step == self.step) & ~is_idle)
        order = np.argsort(pieces.time_ns, kind="stable")
        total_ns = np.append(0, np.cumsum(pieces.duration_ns[order]))
        return pieces.time_ns[order], total_ns / max(total_ns[-1], 1)

    def _scales_with_batch(self) -> Mask:
        """A weight's gradient and its copy in another type have the weight's size, whatever the batch."""
        blocks = self.blocks
        weights = distinct(blocks.size_bytes[np.isin(blocks.kind, (PARAMETERS, GRADIENTS, OPTIMIZER))])
        is_cast = pick(self.recording.names_of_kind(OpKind.COPY), blocks.op, False)
        is_gradient = blocks.is_backward & (blocks.rest != Rest.RECOMPUTATION)
        like_weight = np.isin(blocks.size_bytes, weights) & (is_cast | (is_gradient & ~self._is_size_of_activation()))
        like_weight |= np.isin(2 * blocks.size_bytes, weights) & is_cast
        scales: Mask = np.isin(blocks.kind, (ACTIVATIONS, TEMPORARIES)) & ~self.in_optimizer & ~like_weight
        return scales

    def _is_size_of_activation(self) -> Mask:
        blocks = self.blocks
        return np.isin(blocks.size_bytes, blocks.size_bytes[(blocks.kind == ACTIVATIONS) & ~blocks.is_backward])
