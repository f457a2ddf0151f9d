"""Replays the changes other than checkpointing. Each gives the change in the curve and in the step's time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.charges import Rest
from backspan.analysis.memory import plan_text
from backspan.analysis.memory.kinds import ACTIVATIONS, GRADIENTS, OPTIMIZER, OTHER, PARAMETERS, TEMPORARIES
from backspan.analysis.memory.replay import Curve, Replay
from backspan.model.blocks import Census
from backspan.model.columns import NONE, pick
from backspan.model.memory import PlanChange
from backspan.model.op_kinds import OpKind
from backspan.model.optimizers import can_fuse
from backspan.model.report import Report

_CHUNKS = (2, 4, 16)
_MICRO_BATCHES = (2, 4, 8, 16, 32, 64)
# The logits are worth a plan from this share of the peak.
_LEAST_LOGITS = 0.02
# What an op or a node takes on the host, whatever its size.
_OP_US = 12.0
# Smaller tensors use the hardware less well. This share of the step for each halving suits
# benchmarks/memory_accuracy.py.
_LOSS_PER_HALVING = 0.04
# These stand in for the bandwidth of unknown hardware.
_BYTES_PER_US = {"host": 1e4, "device": 1e6}
# A product passes over its weight once on a device. On a CPU it first rearranges it, which reads and writes it.
_WEIGHT_READS = {"host": 3, "device": 1}


@dataclass(frozen=True)
class Change:
    text: PlanChange
    curve: Curve
    extra_us: float
    # The share of the batch that is in memory at once.
    batch_share: float = 1


def zero_grad_early(replay: Replay) -> Iterator[Change]:
    """The last step's gradients need not be alive in the forward pass."""
    blocks = replay.blocks
    stale = (blocks.kind == GRADIENTS) & (blocks.start_ns < replay.start_ns) & (blocks.end_ns < replay.end_ns)
    stale &= blocks.owned != NONE
    if stale.any():
        yield Change(plan_text.zero_grad(), -replay.of_blocks(stale), 0)


def leaner_optimizers(replay: Replay, census: Census) -> Iterator[Change]:
    blocks = replay.blocks
    scratch = replay.of_blocks(replay.in_optimizer & (blocks.kind == TEMPORARIES))
    on_device = replay.attribution.clock == "device"
    if census.optimizer and can_fuse(census.optimizer, on_device=on_device) and scratch.fixed.any():
        yield Change(plan_text.fused_optimizer(census.optimizer), -scratch, 0)
    if (state := blocks.kind == OPTIMIZER).any() and census.optimizer and census.optimizer != "Adafactor":
        # Adafactor keeps a row and a column of each matrix. It makes one update while it still holds the last.
        sizes = blocks.size_bytes[blocks.kind == GRADIENTS]
        update_bytes = (sizes + np.append(0, sizes[:-1])[: len(sizes)]).max(initial=0)
        updating = replay.attribution.structure.activities.optimizer.cover(replay.time_ns[:-1])
        updating &= replay.time_ns[:-1] >= replay.nodes[2].max(initial=0)
        curve = -scratch + -replay.of_blocks(state) + Curve(0 * scratch.batch, update_bytes * updating)
        yield Change(plan_text.lean_optimizer(census.optimizer), curve, 0)


def chunked_losses(replay: Replay, report: Report, peak_bytes: int) -> Iterator[Change]:
    """All that has about the size of the logits shrinks, from the output layer until its backward node is done."""
    blocks, recording = replay.blocks, replay.recording
    is_forward = ~blocks.is_backward & (blocks.start_ns >= replay.start_ns)
    losses = np.flatnonzero(
        is_forward & pick(recording.names_that(lambda name: "log_softmax" in name), blocks.op, False)
    )
    if not len(losses):
        return
    loss = losses[blocks.size_bytes[losses].argmax()]
    logit_bytes, loss_ns = int(blocks.size_bytes[loss]), int(blocks.start_ns[loss])
    is_like = (blocks.size_bytes >= 0.45 * logit_bytes) & (blocks.size_bytes <= 2.2 * logit_bytes)
    is_product = pick(recording.names_of_kind(OpKind.PRODUCT), blocks.op, False)
    heads = np.flatnonzero(is_forward & is_product & (blocks.start_ns < loss_ns))
    if logit_bytes < _LEAST_LOGITS * peak_bytes or not len(heads):
        return
    head = heads[blocks.start_ns[heads].argmax()]
    head_ns, done_ns = int(blocks.start_ns[head]), _end_of_backward(replay, int(blocks.start_ns[head]))
    if not is_like[head] or done_ns is None:
        return
    logits = is_like & (replay.scales | (blocks.kind == OTHER)) & (blocks.start_ns >= head_ns)
    logits &= blocks.start_ns < done_ns
    # The last step's logits, which a variable still holds, go too.
    logits |= (
        (blocks.kind == OTHER) & (blocks.start_ns < replay.start_ns) & (blocks.size_bytes == blocks.size_bytes[head])
    )
    weight_bytes, is_trained = _head_weight(replay, int(head), done_ns)
    forward_us = replay.work_us(
        replay.op_around(head_ns)[0], int(replay.nodes[1][replay.nodes[1] > loss_ns].min(initial=done_ns))
    )
    for chunks in _CHUNKS:
        # A chunk's gradient of the weight is alive beside the sum of the earlier ones.
        summed = replay.levels(np.array([weight_bytes * is_trained]), loss_ns, done_ns)
        curve = replay.of_blocks(logits, 1 / chunks - 1) + Curve(0 * summed, summed)
        passes = 3 * _WEIGHT_READS[report.clock] + 4 * is_trained
        extra_us = forward_us + (chunks - 1) * passes * weight_bytes / _bytes_per_us(report)
        yield Change(plan_text.chunked_loss(chunks), curve, extra_us)


def accumulations(replay: Replay, census: Census, report: Report) -> Iterator[Change]:
    """From the second micro-batch on, all gradients are alive throughout, and each new one is added to its sum."""
    blocks, batch = replay.blocks, census.batch_size or 1
    is_gradient = blocks.kind == GRADIENTS
    gradient_bytes, weight_bytes = replay.bytes_of(GRADIENTS), replay.bytes_of(PARAMETERS)
    if not (gradient_bytes and (blocks.kind == ACTIVATIONS).any()):
        return
    new = np.flatnonzero(is_gradient & (blocks.start_ns >= replay.start_ns))
    node_ends_ns = np.append(np.sort(replay.nodes[2]), replay.end_ns)
    added_ns = node_ends_ns[np.searchsorted(node_ends_ns, blocks.start_ns[new])]
    fixed = (
        gradient_bytes - replay.of_blocks(is_gradient).fixed + replay.curve(new, blocks.start_ns[new], added_ns).fixed
    )
    calls = (report.gradient.nodes or 0) * 2
    for parts in (parts for parts in _MICRO_BATCHES if parts <= batch):
        # Each micro-batch reads the weights in both passes, writes its gradients and adds them to the others.
        traffic_us = (
            (parts - 1) * (2 * _WEIGHT_READS[report.clock] * weight_bytes + 4 * gradient_bytes) / _bytes_per_us(report)
        )
        if report.clock == "host":
            extra_us = traffic_us + (parts - 1) * calls * _OP_US
        else:
            extra_us = max(traffic_us, parts * calls * _OP_US - replay.step_us)
        extra_us += _LOSS_PER_HALVING * math.log2(parts) * replay.step_us
        size = math.ceil(batch / parts)
        yield Change(plan_text.accumulation(parts, size, batch), Curve(0 * fixed, fixed), extra_us, size / batch)


def _bytes_per_us(report: Report) -> float:
    peaks = report.roofline.peaks if report.roofline else None
    return peaks.bytes_per_s / 1e6 if peaks else _BYTES_PER_US[report.clock]


def _end_of_backward(replay: Replay, time_ns: int) -> int | None:
    """Return when the node ends that the op at this time made."""
    structure = replay.attribution.structure
    op = pick(structure.links.owner, structure.links.ops.at(structure.recording.steps.lane, np.array([time_ns])))[0]
    nodes = np.flatnonzero((structure.links.origin == op) & (op != NONE))
    return int(structure.recording.events.end_ns[nodes].max()) if len(nodes) else None


def _head_weight(replay: Replay, head: int, done_ns: int) -> tuple[int, bool]:
    """Return the size of the output layer's weight, and whether its backward node makes a gradient of that size."""
    blocks = replay.blocks
    weights = blocks.size_bytes[blocks.kind == PARAMETERS]
    own = weights[blocks.module[blocks.kind == PARAMETERS] == blocks.module[head]]
    # A tied weight belongs to the embedding, and is the largest.
    weight_bytes = int((own if len(own) else weights).max(initial=0))
    made = blocks.is_backward & (blocks.rest != Rest.RECOMPUTATION) & (blocks.size_bytes == weight_bytes)
    return weight_bytes, bool((made & (blocks.start_ns > blocks.start_ns[head]) & (blocks.start_ns <= done_ns)).any())
