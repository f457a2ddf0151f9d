"""Cuts each step into pieces, and charges every piece to exactly one forward op or one named remainder."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from backspan.analysis.attribution.device_work import find_device_work
from backspan.analysis.attribution.phases import Phase, PhaseLine, host_collectives
from backspan.analysis.attribution.roles import WorkRole
from backspan.analysis.attribution.structure import Structure
from backspan.analysis.intervals import Intervals
from backspan.model.columns import NONE, Columns, Ints, Mask, pick, row_numbers, rows_of, unset
from backspan.model.op_kinds import FrameworkKind
from backspan.model.recording import Kind, Steps

_LONG_GAP_NS = 200_000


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
    GRAPH_LAUNCH = 11
    OTHER_STEPS = 12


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
    Rest.GRAPH_LAUNCH: "Graph launches",
    Rest.OTHER_STEPS: "Device work launched outside the steps",
}


@dataclass
class Pieces(Columns):
    """The pieces that the steps are cut into. The durations of a step's pieces add up to the step."""

    step: Ints
    duration_ns: Ints
    # The host time at which the piece ran or was launched, and the innermost host event at that time.
    time_ns: Ints
    event: Ints
    # For a piece of device work, its event.
    work: Ints
    # The remainder that the piece belongs to, where that is known without looking at `event`.
    rest: Ints


@dataclass
class Charges:
    """What each piece is charged to, as columns parallel to `pieces`."""

    pieces: Pieces
    is_backward: Mask
    # Exactly one of these is set: the forward op to charge, or the remainder.
    op: Ints
    rest: Ints
    # The event that gives the piece its line: the op, or a kernel of its compiled graph.
    labelled: Ints


@dataclass
class Ledger:
    """The steps, their charges and their phases, all on the host's clock or all on the device's."""

    steps: Steps
    charges: Charges
    phase_ns: Ints  # A row for each step and a column for each phase.


def charge_host(structure: Structure, phases: PhaseLine) -> Ledger:
    recording, links = structure.recording, structure.links
    events, steps = recording.events, recording.steps
    telling = _changes_the_charge(structure)
    # FSDP gathers and scatters in hooks, which run inside the nodes of the layers next to them.
    sharding = Intervals.of(events, (events.kind == Kind.RANGE) & recording.of_kind(FrameworkKind.SHARDING))
    time_ns, duration_ns, step = cut(
        steps, events.start_ns[telling], events.end_ns[telling], phases.start_ns, sharding.edges_ns
    )
    event = links.ops.at(steps.lane, time_ns)
    # While the engine's own threads run nodes, the steps' thread only waits.
    for lane in np.flatnonzero(recording.lanes_of(links.is_node & (events.lane != steps.lane))).tolist():
        there = links.ops.at(lane, time_ns)
        event = np.where((pick(links.node, there) != NONE) & (pick(links.node, event) == NONE), there, event)
    # It also waits while workers run the forward pass. Where several do, one stands for all.
    for lane in np.flatnonzero(structure.is_worker).tolist():
        event = np.where(event == NONE, links.ops.at(lane, time_ns), event)
    phase_ns = _sum_phases(steps, step, phases.at(time_ns), duration_ns)
    # A long gap between ops, while a collective runs on another thread, is a wait for that collective.
    rest = _no_rest(step)
    rest[(event == NONE) & (duration_ns > _LONG_GAP_NS) & host_collectives(recording).cover(time_ns)] = (
        Rest.COMMUNICATION
    )
    if links.is_recomputed.any():
        rest[_in_recomputing_python(structure, event, time_ns)] = Rest.RECOMPUTATION
    rest[sharding.cover(time_ns)] = Rest.COMMUNICATION
    pieces = Pieces.join([Pieces(step, duration_ns, time_ns, event, unset(len(step)), rest), _calls(structure)])
    del time_ns, duration_ns, step, event
    return Ledger(steps, _charge(structure, phases, pieces), phase_ns)


def charge_device(structure: Structure, phases: PhaseLine) -> Ledger:
    everything, steps = find_device_work(structure)
    work = everything.select(everything.step != NONE)
    rest = _first([(work.launch == NONE, Rest.NO_OP), (_is_for_sharding(structure, work.launch), Rest.COMMUNICATION)])
    busy = Pieces(work.step, work.end_ns - work.start_ns, work.launch_ns, work.launch, work.event, rest)

    # Each instant goes to the phase that launched the earliest work still running. Idle time goes to the host's phase.
    time_ns, duration_ns, step = cut(steps, everything.start_ns, everything.end_ns, phases.start_ns)
    idle = ~Intervals.union(everything.start_ns, everything.end_ns).cover(time_ns)
    own = Intervals.union(work.start_ns, work.end_ns).cover(time_ns)
    foreign = ~idle & ~own
    running = np.where(own, np.searchsorted(np.maximum.accumulate(work.end_ns), time_ns, "right"), NONE)
    work_phase = np.where(work.launch == NONE, Phase.OTHER, phases.at(work.launch_ns))
    phase = np.where(idle, phases.at(time_ns), pick(work_phase, running, Phase.OTHER))

    overlap_ns = _totals(step[own], duration_ns[own], len(steps)) - _totals(work.step, busy.duration_ns, len(steps))
    each_step = row_numbers(len(steps))
    pieces = Pieces.join(
        [
            busy,
            _remainder(Rest.DEVICE_IDLE, each_step, _totals(step[idle], duration_ns[idle], len(steps))),
            _remainder(Rest.OTHER_STEPS, each_step, _totals(step[foreign], duration_ns[foreign], len(steps))),
            _remainder(Rest.OVERLAP, each_step, overlap_ns),
            _calls(structure),
        ]
    )
    return Ledger(steps, _charge(structure, phases, pieces), _sum_phases(steps, step, phase, duration_ns))


def classify(structure: Structure, phases: PhaseLine, event: Ints, time_ns: Ints) -> tuple[Ints, Ints, Mask]:
    """Decide what host events at the given times are charged to.

    Return the forward op, the remainder where there is no op, and whether the time is part of the backward pass.
    """
    recording, links = structure.recording, structure.links
    phase = phases.at(time_ns)
    node = pick(links.node, event)
    in_node = node != NONE
    op = np.where(in_node, pick(links.origin, node), np.where(pick(links.owner, event) != NONE, event, NONE))
    rules = [
        (pick(structure.roles.communicates, event, False), Rest.COMMUNICATION),
        (pick(links.is_recomputed, event, False), Rest.RECOMPUTATION),
        (pick(recording.of_kind(FrameworkKind.GRADIENT_ACCUMULATION), node, False), Rest.ACCUMULATION),
        (in_node & (op == NONE), Rest.UNLINKED),
        (in_node, NONE),
        (phase == Phase.DATA, Rest.DATA),
        (phase == Phase.OPTIMIZER, Rest.OPTIMIZER),
        (structure.activities.in_manual_backward(time_ns), Rest.UNLINKED),
        (phase == Phase.BACKWARD, Rest.ENGINE),
        (op == NONE, Rest.PYTHON),
    ]
    rest = _first(rules)
    return np.where(rest == NONE, op, NONE), rest, in_node | (phase == Phase.BACKWARD)


def label(structure: Structure, event: Ints, work: Ints, rest: Ints) -> Ints:
    """Return the `WorkRole` of host events or of the device work that they launched. `rest` is from `classify`."""
    roles = structure.roles
    rules = [
        (pick(roles.is_graph_launch, event, False), WorkRole.GRAPH_LAUNCH),
        (rest == Rest.RECOMPUTATION, WorkRole.RECOMPUTATION),
        (rest == Rest.ACCUMULATION, WorkRole.ACCUMULATION),
        (rest == Rest.COMMUNICATION, NONE),
        (pick(roles.is_compiled, event, False) | pick(roles.is_compiled, work, False), WorkRole.COMPILED),
    ]
    return _first(rules)


def _first(rules: Sequence[tuple[Mask, int]]) -> Ints:
    """Return, for each row, the value of the first rule that holds, or -1."""
    return np.select([holds for holds, _ in rules], [np.int8(value) for _, value in rules], np.int8(NONE))


def _charge(structure: Structure, phases: PhaseLine, pieces: Pieces) -> Charges:
    roles = structure.roles
    op, rest, is_backward = classify(structure, phases, pieces.event, pieces.time_ns)
    rest[(rest == Rest.PYTHON) & (pieces.work != NONE)] = Rest.NO_OP
    rest = np.where(pieces.rest != NONE, pieces.rest, rest)
    rest[(rest == Rest.NO_OP) & pick(roles.is_graph_launch, pieces.event, False)] = Rest.GRAPH_LAUNCH
    rest[pick(roles.communicates, pieces.work, False)] = Rest.COMMUNICATION
    labelled = op = np.where(rest == NONE, op, NONE)
    if roles.is_graph_part.any():
        in_part = pick(structure.links.ops.inside(roles.is_graph_part), pieces.event, False)
        labelled = np.where(in_part & (op != NONE), pieces.event, op)
    return Charges(pieces, is_backward, op, rest, labelled)


def _is_for_sharding(structure: Structure, launch: Ints) -> Mask:
    """Return which launches FSDP made. It copies parameters into and out of its messages with ordinary kernels."""
    recording, events = structure.recording, structure.recording.events
    is_sharding = (events.kind == Kind.RANGE) & recording.of_kind(FrameworkKind.SHARDING)
    found = np.zeros(len(launch), np.bool_)
    for lane in np.flatnonzero(recording.lanes_of(is_sharding)).tolist():
        ranges = Intervals.of(events, is_sharding & (events.lane == lane))
        found |= (pick(events.lane, launch) == lane) & ranges.cover(pick(events.start_ns, launch))
    return found


def _in_recomputing_python(structure: Structure, event: Ints, time_ns: Ints) -> Mask:
    """Return which pieces are Python time of a checkpoint's second forward pass.

    That pass runs inside whichever node first needs its results.
    """
    events, links = structure.recording.events, structure.links
    again = rows_of(links.is_recomputed)
    first_ns, last_ns = np.full(len(events), np.iinfo(np.int64).max), np.full(len(events), np.iinfo(np.int64).min)
    np.minimum.at(first_ns, links.node[again], events.start_ns[again])
    np.maximum.at(last_ns, links.node[again], events.end_ns[again])
    in_no_op = (links.node != NONE) & (links.owner == NONE) & (events.kind == Kind.OP)
    node = pick(links.node, event)
    between = (first_ns[node] <= time_ns) & (time_ns < last_ns[node])
    # Torch's own nodes do all their work in ops, so their other time is the checkpoint's setup and teardown. That does
    # not hold for a custom function, or for a hook, which runs in the node's wrapper.
    is_built_in = structure.recording.of_kind(FrameworkKind.BUILT_IN_NODE)
    around = pick(is_built_in, event, False) & (first_ns[node] <= last_ns[node])
    found: Mask = pick(in_no_op, event, False) & (between | around)
    return found


def _changes_the_charge(structure: Structure) -> Mask:
    """Return the events that may be charged differently from their parent. Only their edges need a cut."""
    links, roles = structure.links, structure.roles
    parent = links.ops.parent
    telling: Mask = (parent == NONE) | structure.is_unit | links.is_node | roles.is_graph_launch
    for column in (links.owner, links.is_recomputed, roles.communicates, roles.is_compiled):
        telling |= column != column[parent]
    # A node's body starts later than its wrapper, which matters where it recomputes.
    around = parent[links.is_recomputed]
    telling[around[~links.is_recomputed[around]]] = True
    return telling


def cut(steps: Steps, *edges_ns: Ints) -> tuple[Ints, Ints, Ints]:
    """Cut the steps at every edge, and return each piece's start, duration and step."""
    time_ns = np.concatenate([steps.start_ns, steps.end_ns, *edges_ns])
    time_ns.sort()
    time_ns = time_ns[np.append(True, time_ns[1:] > time_ns[:-1])]
    step = steps.containing(time_ns[:-1])
    inside = step != NONE
    return time_ns[:-1][inside], np.diff(time_ns)[inside], step[inside]


def _calls(structure: Structure) -> Pieces:
    """Return a piece of zero length for each op, so that an op with no time on this clock still counts as a call."""
    recording = structure.recording
    events, steps = recording.events, recording.steps
    is_counted = recording.lanes_of(events.kind == Kind.LAUNCH) | structure.is_worker
    is_counted[steps.lane] = True
    rows = rows_of(structure.is_unit & (structure.links.node == NONE) & is_counted[events.lane])
    step = steps.containing(events.start_ns[rows])
    rows, step = rows[step != NONE], step[step != NONE]
    return Pieces(step, np.zeros(len(rows), np.int64), events.start_ns[rows], rows, unset(len(rows)), _no_rest(rows))


def _no_rest(like: Ints) -> Ints:
    return np.full(len(like), NONE, np.int8)


def _remainder(rest: Rest, step: Ints, duration_ns: Ints) -> Pieces:
    nothing = unset(len(step))
    return Pieces(step, duration_ns, nothing, nothing, nothing, np.full(len(step), rest, np.int8))


def _totals(group: Ints, duration_ns: Ints, count: int) -> Ints:
    return np.rint(np.bincount(group, duration_ns, count)).astype(np.int64)


def _sum_phases(steps: Steps, step: Ints, phase: Ints, duration_ns: Ints) -> Ints:
    return _totals(step * len(Phase) + phase, duration_ns, len(steps) * len(Phase)).reshape(len(steps), len(Phase))
