"""Figures over the whole recording."""

import numpy as np

from backspan.analysis.intervals import Intervals
from backspan.analysis.schema import Totals
from backspan.analysis.structure import Structure
from backspan.recording import NONE, Kind, Mask, pick


def find_totals(structure: Structure) -> Totals:
    recording, links = structure.recording, structure.links
    events = recording.events
    has_ops = bool((events.kind == Kind.OP).any())
    has_device = bool((events.on_device | (events.kind == Kind.LAUNCH)).any())

    def sum_us(rows: Mask) -> float:
        return int(events.duration_ns[rows].sum()) / 1e3

    busy_ns = 0
    for device in {lane.device for lane in recording.lanes} - {None}:
        lanes = [index for index, lane in enumerate(recording.lanes) if lane.device == device]
        busy_ns += Intervals.of(events, np.isin(events.lane, lanes)).total_ns
    is_kernel = events.kind == Kind.KERNEL
    outermost = links.ops.outermost(links.is_node) == np.arange(len(events))
    numbered_us = sum_us(outermost & (events.sequence != NONE))
    return Totals(
        kernel_count=int(is_kernel.sum()) if has_device else None,
        kernel_us=sum_us(is_kernel) if has_device else None,
        device_busy_us=busy_ns / 1e3 if has_device else None,
        backward_host_us=sum_us(outermost) if has_ops else None,
        backward_device_us=sum_us(pick(links.node, links.launch) != NONE) if has_ops and has_device else None,
        linked_share=sum_us(outermost & (links.origin != NONE)) / numbered_us if numbered_us else None,
    )
