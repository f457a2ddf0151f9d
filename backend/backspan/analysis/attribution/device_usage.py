"""Divides each device's time into compute, communication, copies and idle, and the idle time by its cause."""

from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from backspan.analysis.attribution.charges import cut
from backspan.analysis.attribution.device_work import DeviceWork
from backspan.analysis.attribution.structure import Structure
from backspan.analysis.intervals import Intervals
from backspan.model.columns import NONE, Ints, Mask, pick
from backspan.model.op_kinds import DeviceKind
from backspan.model.recording import Kind, Steps

_StepsNs = NDArray[np.float64]


class DevicePart(Enum):
    """The parts that add up to a device's step. The values are the report's captions."""

    COMPUTE = "compute"
    EXPOSED_COMMUNICATION = "exposed communication"
    COPIES = "copies"
    IDLE = "idle"


class HiddenWork(Enum):
    """Work that ran while other work kept the device busy. The values are the report's captions."""

    COMMUNICATION = "communication"
    COPIES = "copies"


class IdleCause(Enum):
    """Why a device had nothing to do. The values are the report's captions."""

    DATA_LOADING = "data loading"
    SLOW_LAUNCH = "host too slow to launch"
    SYNCHRONISATION = "synchronisation"
    OTHER = "other"


@dataclass
class DeviceUsage:
    """One device's time, in nanoseconds for each step."""

    name: str
    parts: dict[DevicePart, _StepsNs]
    hidden: dict[HiddenWork, _StepsNs]
    # A cause is left out if the recording lacks the host events that would show it.
    idle: dict[IdleCause, _StepsNs]


def find_device_usage(structure: Structure, work: DeviceWork, steps: Steps) -> list[DeviceUsage]:
    """Return the usage of each device that did any work. `steps` are on the device's clock."""
    recording = structure.recording
    devices = sorted({lane.device for lane in recording.lanes if lane.device is not None}, key=lambda it: (len(it), it))
    lane = recording.events.lane[work.event]
    found = []
    for device in devices:
        is_here = np.array([one.device == device for one in recording.lanes], np.bool_)[lane]
        if is_here.any():
            found.append(_usage(structure, f"{recording.accelerator or 'GPU'} {device}", work.select(is_here), steps))
    return found


def _usage(structure: Structure, name: str, work: DeviceWork, steps: Steps) -> DeviceUsage:
    is_kernel = structure.recording.events.kind[work.event] == Kind.KERNEL
    is_collective = structure.roles.communicates[work.event]
    time_ns, duration_ns, step = cut(steps, work.start_ns, work.end_ns)
    computes, communicates, copies = (
        Intervals.union(work.start_ns[rows], work.end_ns[rows]).cover(time_ns)
        for rows in (is_kernel & ~is_collective, is_collective, ~is_kernel)
    )

    def total_ns(rows: Mask) -> _StepsNs:
        return _by_step(step[rows], duration_ns[rows], steps)

    return DeviceUsage(
        name=name,
        parts={
            DevicePart.COMPUTE: total_ns(computes),
            DevicePart.EXPOSED_COMMUNICATION: total_ns(communicates & ~computes),
            DevicePart.COPIES: total_ns(copies & ~communicates & ~computes),
            DevicePart.IDLE: total_ns(~(computes | communicates | copies)),
        },
        hidden={
            HiddenWork.COMMUNICATION: total_ns(communicates & computes),
            HiddenWork.COPIES: total_ns(copies & (communicates | computes)),
        },
        idle=_idle_causes(structure, work, steps),
    )


def _by_step(step: Ints, duration_ns: Ints, steps: Steps) -> _StepsNs:
    return np.bincount(step, duration_ns, len(steps)).astype(np.float64)


def _idle_causes(structure: Structure, work: DeviceWork, steps: Steps) -> dict[IdleCause, _StepsNs]:
    """Split the idle time by cause. The host is the cause only until it has launched the next piece of work."""
    events = structure.recording.events
    if not (events.kind == Kind.LAUNCH).any():
        return {}
    busy = Intervals.union(work.start_ns, work.end_ns)
    data, waits = structure.activities.data, _synchronisations(structure, work, busy)
    queued_ns = np.where(work.launch != NONE, pick(events.end_ns, work.launch), work.launch_ns)
    next_work = np.searchsorted(work.start_ns, busy.start_ns)
    time_ns, duration_ns, step = cut(steps, busy.edges_ns, data.edges_ns, waits.edges_ns, queued_ns[next_work])
    idle = ~busy.cover(time_ns)
    time_ns, duration_ns, step = time_ns[idle], duration_ns[idle], step[idle]
    is_starved = time_ns < np.append(queued_ns, np.iinfo(np.int64).max)[np.searchsorted(work.start_ns, time_ns)]
    loading = is_starved & data.cover(time_ns)
    waiting = is_starved & ~loading & waits.cover(time_ns)
    causes = {
        IdleCause.DATA_LOADING: loading,
        IdleCause.SLOW_LAUNCH: is_starved & ~loading & ~waiting,
        IdleCause.SYNCHRONISATION: waiting,
        IdleCause.OTHER: ~is_starved,
    }
    if not (events.kind == Kind.OP).any():
        del causes[IdleCause.DATA_LOADING]
    return {cause: _by_step(step[rows], duration_ns[rows], steps) for cause, rows in causes.items()}


def _synchronisations(structure: Structure, work: DeviceWork, busy: Intervals) -> Intervals:
    """Return the time lost to synchronisation.

    That is each blocking call, plus the gap that follows it on the device, for at most as long as the call took.
    """
    recording = structure.recording
    events = recording.events
    blocks = (events.kind == Kind.LAUNCH) & recording.of_kind(DeviceKind.BLOCKING_CALL, DeviceKind.FREE_CALL)
    is_pageable = recording.names_of_kind(DeviceKind.PAGEABLE_COPY)[events.name[work.event]]
    blocks[work.launch[is_pageable & (work.launch != NONE)]] = True
    # A thread that launches nothing, such as a watchdog or one that pins memory, delays no work.
    launches = np.zeros(len(recording.lanes), np.bool_)
    launches[events.lane[work.launch[work.launch != NONE]]] = True
    blocks &= launches[events.lane]
    start_ns, end_ns = events.start_ns[blocks], events.end_ns[blocks]
    resumes_ns: Ints = np.append(busy.start_ns, np.iinfo(np.int64).max)[np.searchsorted(busy.start_ns, end_ns)]
    return Intervals.union(
        start_ns, np.where(busy.cover(end_ns), end_ns, np.minimum(2 * end_ns - start_ns, resumes_ns))
    )
