"""Cuts each step into pieces, and charges every piece to exactly one forward op or one named remainder."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from backspan.analysis.intervals import Intervals
from backspan.analysis.phases import Phase, PhaseLine
from backspan.analysis.structure import Structure
from backspan.recording import NONE, Columns, Ints, Kind, Mask, Steps, pick

_COMMUNICATION = ("nccl", "rccl", "gloo:", "c10d::", "_c10d_functional::", "record_param_comms", "torch.distributed.")


class Rest(IntEnum):
    """Time that belongs to no forward op."""

    DATA = 0
    OPTIMIZER = 1
    ACCUMULATION = 2
    RECOMPUTATION = 3
    COMMUNICATION = 4
    UNLINKED = 5
    ENGINE = 6
    PYTHON = 7
    NO_OP = 8
    DEVICE_IDLE = 9
    OVERLAP = 10


REST_NAMES = {
    Rest.DATA: "Data loading",
    Rest.OPTIMIZER: "Optimizer",
    Rest.ACCUMULATION: "Gradient accumulation",
    Rest.RECOMPUTATION: "Recomputation",
    Rest.COMMUNICATION: "Communication",
    Rest.UNLINKED: "Backward with no recorded forward op",
    Rest.ENGINE: "Autograd engine",
    Rest.PYTHON: "Python and idle",
    Rest.NO_OP: "Device work with no recorded op",
    Rest.DEVICE_IDLE: "Device idle",
    Rest.OVERLAP: "Overlap of device work",
}


@dataclass
class Pieces(Columns):
    """Parallel columns. The durations of a step's pieces add up to the step."""

    step: Ints
    duration_ns: Ints
    # When, on the host, the piece ran or was launched; and the innermost host event there.
    time_ns: Ints
    event: Ints
    # The device work that the piece is.
    work: Ints
    # Set where the cause is known without looking at `event`.
    rest: Ints


@dataclass
class Charges:
    pieces: Pieces
    is_backward: Mask
    # Exactly one of these is set: the forward op to charge, or the remainder.
    op: Ints
    rest: Ints


@dataclass
class Ledger:
    """The steps on one clock."""

    steps: Steps
    charges: Charges
    phase_ns: Ints  # Steps by phases.


def charge_host(structure: Structure, phases: PhaseLine) -> Ledger:
    recording, links = structure.recording, structure.links
    events, steps = recording.events, recording.steps
    time_ns, duration_ns, step = _cut(steps, events.start_ns, events.end_ns, phases.start_ns)
    event = links.ops.at(steps.lane, time_ns)
    # While the engine's own threads run nodes, the steps' thread only waits.
    for lane in np.unique(events.lane[links.is_node & (events.lane != steps.lane)]).tolist():
        there = links.ops.at(lane, time_ns)
        event = np.where((pick(links.node, there) != NONE) & (pick(links.node, event) == NONE), there, event)
    nothing = np.full(len(step), NONE)
    pieces = Pieces.join([Pieces(step, duration_ns, time_ns, event, nothing, nothing), _calls(structure)])
    return Ledger(steps, _charge(structure, phases, pieces), _sum_phases(steps, step, phases.at(time_ns), duration_ns))


def charge_device(structure: Structure, phases: PhaseLine) -> Ledger:
    events, host_steps = structure.recording.events, structure.recording.steps
    work = np.flatnonzero(events.on_device)
    work = work[np.argsort(events.start_ns[work], kind="stable")]
    launch = structure.links.launch[work]
    launch_ns = np.where(launch != NONE, pick(events.start_ns, launch), events.start_ns[work])
    steps = _device_steps(host_steps, launch_ns[launch != NONE], events.end_ns[work][launch != NONE])
    work_step = np.where(launch != NONE, host_steps.containing(launch_ns), steps.containing(launch_ns))
    work, launch, launch_ns, work_step = (column[work_step != NONE] for column in (work, launch, launch_ns, work_step))
    start_ns, end_ns = events.start_ns[work], events.end_ns[work]
    busy = Pieces(work_step, end_ns - start_ns, launch_ns, launch, work, np.where(launch == NONE, Rest.NO_OP, NONE))

    # An instant goes to the phase that launched the earliest work still running, or while idle to the host's phase.
    time_ns, duration_ns, step = _cut(steps, start_ns, end_ns, phases.start_ns)
    idle = ~Intervals.union(start_ns, end_ns).cover(time_ns)
    running = np.where(idle, NONE, np.searchsorted(np.maximum.accumulate(end_ns), time_ns, "right"))
    work_phase = np.where(launch == NONE, Phase.OTHER, phases.at(launch_ns))
    phase = np.where(idle, phases.at(time_ns), pick(work_phase, running))

    overlap_ns = _totals(step[~idle], duration_ns[~idle], len(steps)) - _totals(work_step, busy.duration_ns, len(steps))
    pieces = Pieces.join(
        [
            busy,
            _remainder(Rest.DEVICE_IDLE, step[idle], duration_ns[idle], time_ns[idle]),
            _remainder(Rest.OVERLAP, np.arange(len(steps)), overlap_ns, np.full(len(steps), NONE)),
            _calls(structure),
        ]
    )
    return Ledger(steps, _charge(structure, phases, pieces), _sum_phases(steps, step, phase, duration_ns))


def classify(structure: Structure, phases: PhaseLine, event: Ints, time_ns: Ints) -> tuple[Ints, Ints, Mask]:
    """For host events at given times: the forward op to charge or else the remainder, and whether it is backward."""
    recording, links = structure.recording, structure.links
    phase = phases.at(time_ns)
    node = pick(links.node, event)
    in_node = node != NONE
    communicates = links.ops.nearest(recording.named(lambda name: name.startswith(_COMMUNICATION))) != NONE
    op = np.where(in_node, pick(links.origin, node), np.where(pick(links.owner, event) != NONE, event, NONE))
    rules = [
        (pick(communicates, event, False), Rest.COMMUNICATION),
        (pick(links.is_recomputed, event, False), Rest.RECOMPUTATION),
        (pick(recording.named(lambda name: name.endswith("AccumulateGrad")), node, False), Rest.ACCUMULATION),
        (in_node & (op == NONE), Rest.UNLINKED),
        (in_node, NONE),
        (phase == Phase.DATA, Rest.DATA),
        (phase == Phase.OPTIMIZER, Rest.OPTIMIZER),
        (phase == Phase.BACKWARD, Rest.ENGINE),
        (op == NONE, Rest.PYTHON),
    ]
    rest = np.select([holds for holds, _ in rules], [int(value) for _, value in rules], NONE)
    return np.where(rest == NONE, op, NONE), rest, in_node | (phase == Phase.BACKWARD)


def _charge(structure: Structure, phases: PhaseLine, pieces: Pieces) -> Charges:
    op, rest, is_backward = classify(structure, phases, pieces.event, pieces.time_ns)
    rest[(rest == Rest.PYTHON) & (pieces.work != NONE)] = Rest.NO_OP
    rest = np.where(pieces.rest != NONE, pieces.rest, rest)
    is_collective = structure.recording.named(lambda name: name.startswith(_COMMUNICATION))
    rest[pick(is_collective, pieces.work, False)] = Rest.COMMUNICATION
    return Charges(pieces, is_backward, np.where(rest == NONE, op, NONE), rest)


def _cut(steps: Steps, *edges_ns: Ints) -> tuple[Ints, Ints, Ints]:
    """Cut the steps at every edge. Returns each piece's start, duration and step."""
    time_ns = np.sort(np.concatenate([steps.start_ns, steps.end_ns, *edges_ns]))
    time_ns = time_ns[np.append(True, np.diff(time_ns) > 0)]
    step = steps.containing(time_ns[:-1])
    inside = step != NONE
    return time_ns[:-1][inside], np.diff(time_ns)[inside], step[inside]


def _device_steps(host: Steps, launch_ns: Ints, work_end_ns: Ints) -> Steps:
    """A step lasts until the work that it launched is done, and the next cannot start before."""
    step = host.containing(launch_ns)
    end_ns = host.end_ns.copy()
    np.maximum.at(end_ns, step[step != NONE], work_end_ns[step != NONE])
    earlier_ns = work_end_ns[launch_ns < host.start_ns[0]].max(initial=0)
    reach_ns = np.maximum.accumulate(np.append(earlier_ns, end_ns))
    return Steps(np.maximum(host.start_ns, reach_ns[:-1]), reach_ns[1:], host.lane)


def _calls(structure: Structure) -> Pieces:
    """A piece of no length for each op, so that one that takes no time on this clock is still counted."""
    events, steps = structure.recording.events, structure.recording.steps
    step = steps.containing(events.start_ns)
    counted = (events.lane == steps.lane) | np.isin(events.lane, events.lane[events.kind == Kind.LAUNCH])
    rows = np.flatnonzero(structure.is_unit & (structure.links.node == NONE) & (step != NONE) & counted)
    nothing = np.full(len(rows), NONE)
    return Pieces(step[rows], np.zeros(len(rows), np.int64), events.start_ns[rows], rows, nothing, nothing)


def _remainder(rest: Rest, step: Ints, duration_ns: Ints, time_ns: Ints) -> Pieces:
    nothing = np.full(len(step), NONE)
    return Pieces(step, duration_ns, time_ns, nothing, nothing, np.full(len(step), rest.value))


def _totals(group: Ints, duration_ns: Ints, count: int) -> Ints:
    return np.rint(np.bincount(group, duration_ns, count)).astype(np.int64)


def _sum_phases(steps: Steps, step: Ints, phase: Ints, duration_ns: Ints) -> Ints:
    return _totals(step * len(Phase) + phase, duration_ns, len(steps) * len(Phase)).reshape(len(steps), len(Phase))
