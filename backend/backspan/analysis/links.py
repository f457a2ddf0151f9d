"""Links each backward node to the forward op that made it, and device work to its launch."""

import re
from dataclasses import dataclass

import numpy as np

from backspan.analysis.nesting import Forest
from backspan.recording import GRAPH_MAKING_PASS, NODE_WRAPPER_PREFIX, NONE, Ints, Kind, Mask, Recording, pick

_OLD_NODE_NAME = re.compile(r"Backward\d*$|^torch::autograd::")


@dataclass
class Links:
    """Columns over the recording's events."""

    ops: Forest  # Ops, nodes and launches.
    is_node: Mask
    node: Ints  # The innermost node that is, or contains, the event.
    origin: Ints  # On a node: the op that made it.
    is_maker: Mask  # An op that made a node, whether or not that node ever ran.
    owner: Ints  # The op that an event counts towards: the nearest that made a node, or else the outermost.
    is_recomputed: Mask  # Forward work that a checkpoint repeats inside a node.
    launch: Ints  # On device work: the call that launched it.


def link(recording: Recording) -> Links:
    events = recording.events
    is_op = events.kind == Kind.OP
    ops = Forest(events, is_op | (events.kind == Kind.LAUNCH))
    is_node = is_op & recording.named(lambda name: name.startswith(NODE_WRAPPER_PREFIX))
    if not is_node.any():
        is_node = is_op & recording.named(_OLD_NODE_NAME.search)
        is_node &= (events.forward_thread != 0) | (events.sequence == NONE)
    node = ops.nearest(is_node)
    # The node itself, inside its wrapper, and any node that it calls, as CopySlices does.
    is_node_body = (node != NONE) & (
        (events.forward_thread > 0) | pick(is_node, ops.parent, False) & _same_number(recording, ops)
    )
    is_forward = is_op & ~is_node & ~is_node_body
    numbered = is_forward & (events.sequence != NONE)

    origin, is_maker = _match(recording, ops, is_node, numbered)
    is_outermost = is_forward & ~pick(is_forward, ops.parent, False)
    owner = ops.nearest(is_maker | is_outermost | is_node)
    owner[pick(is_node, owner, False)] = NONE
    is_recomputed = _recomputed(recording, ops, is_node, node, origin, is_maker, numbered)
    _extend_to_earlier_steps(recording, is_node, origin)
    return Links(ops, is_node, node, origin, is_maker, owner, is_recomputed, _launches(recording))


def _same_number(recording: Recording, ops: Forest) -> Mask:
    sequence = recording.events.sequence
    same: Mask = (sequence != NONE) & (sequence == pick(sequence, ops.parent)) & (recording.events.forward_thread != 0)
    return same


def _match(recording: Recording, ops: Forest, is_node: Mask, numbered: Mask) -> tuple[Ints, Mask]:
    """An op records the number that its thread will hand out next, so the last to record one made its node."""
    events = recording.events
    is_maker = np.zeros(len(events), np.bool_)
    last_with_number: dict[int, Ints] = {}
    for lane in np.unique(events.lane[numbered]).tolist():
        rows = np.flatnonzero(numbered & (events.lane == lane))
        rows = rows[np.argsort(events.sequence[rows], kind="stable")]
        last_with_number[lane] = rows = rows[np.append(np.diff(events.sequence[rows]) != 0, True)]
        is_maker[rows[:-1]] = True
        # No later op shows whether the counter moved after the last one.
        is_maker[rows[-1]] = events.name[rows[-1]] in events.name[rows[:-1]]

    origin = np.full(len(events), NONE)
    # A write to a view takes further numbers that no op records. In Backspan's own capture nothing is missing
    # from the trace, so the same holds for any node.
    takes_extra_number = recording.named(lambda name: "CopySlices" in name or "AsStridedBackward" in name)
    takes_extra_number |= len(recording.step_sequences) > 0
    wanted = is_node & (events.sequence != NONE)
    for thread in np.unique(events.forward_thread[wanted]).tolist():
        nodes = np.flatnonzero(wanted & (events.forward_thread == thread))
        rows = _ops_of_thread(recording, ops, is_node, nodes, last_with_number)
        below = pick(rows, np.searchsorted(events.sequence[rows], events.sequence[nodes], "right") - 1)
        exact = pick(events.sequence, below) == events.sequence[nodes]
        below = np.where(exact, below, _writing_op(recording, ops, below))
        earlier = pick(events.start_ns, below) <= events.start_ns[nodes]
        origin[nodes] = np.where((exact | takes_extra_number[nodes]) & earlier, below, NONE)
    # Before 2024 a C++ custom Function recorded no number, and the op that holds its number is unrelated.
    is_aten = recording.named(lambda name: name.startswith("aten::"))
    origin[recording.named(lambda name: "CppNode<" in name) & pick(is_aten, origin, False)] = NONE
    is_maker[origin[origin != NONE]] = True
    return origin, is_maker


def _ops_of_thread(recording: Recording, ops: Forest, is_node: Mask, nodes: Ints, by_lane: dict[int, Ints]) -> Ints:
    """The ops of the lane that made these nodes. Counters of several threads collide; flows tell them apart."""
    events, flows = recording.events, recording.flows
    if len(by_lane) > 1:
        heads = pick(ops.nearest(is_node), ops.at(flows.node_lane, flows.node_ns))
        lanes = flows.forward_lane[np.isin(heads, nodes) & np.isin(flows.forward_lane, list(by_lane))]
        if len(lanes):
            return by_lane[int(np.bincount(lanes).argmax())]

    def matches(rows: Ints) -> int:
        return int(np.count_nonzero(np.isin(events.sequence[nodes], events.sequence[rows])))

    return max(by_lane.values(), key=matches, default=np.empty(0, np.int64))


def _writing_op(recording: Recording, ops: Forest, rows: Ints) -> Ints:
    """`mul_` on a view clones its input, and the clone then holds the nearest number."""
    writes = recording.named(lambda name: name.startswith("aten::") and name.endswith("_"))
    around = pick(ops.nearest(writes & (recording.events.sequence != NONE)), rows)
    return np.where(around != NONE, around, rows)


def _recomputed(
    recording: Recording, ops: Forest, is_node: Mask, node: Ints, origin: Ints, is_maker: Mask, numbered: Mask
) -> Mask:
    """Ops that make nodes inside a node are a checkpoint's second forward pass, unless the pass builds a graph."""
    events = recording.events
    remakes = np.zeros(len(events), np.bool_)
    remakes[node[is_maker & (node != NONE)]] = True
    outermost = ops.outermost(is_node)
    linked = np.flatnonzero(origin != NONE)
    used_later = origin[linked][(node[origin[linked]] != NONE) & (outermost[origin[linked]] != outermost[linked])]
    remakes[node[used_later]] = False
    for row in np.flatnonzero((events.kind == Kind.BACKWARD_PASS) & recording.named(GRAPH_MAKING_PASS.__eq__)):
        remakes[(events.start_ns >= events.start_ns[row]) & (events.start_ns < events.end_ns[row])] = False
    repeated = numbered & pick(remakes, node, False)
    inside: Mask = pick(repeated, ops.nearest(repeated | is_node), False)
    return inside


def _extend_to_earlier_steps(recording: Recording, is_node: Mask, origin: Ints) -> None:
    """A graph that is kept across steps has nodes from before the recording.

    Where their step made as many nodes as a recorded one, the node in the same place, if it is of the same kind,
    shows the op.
    """
    events, ends = recording.events, recording.step_sequences
    known = np.flatnonzero(origin != NONE)
    lost = np.flatnonzero(is_node & (origin == NONE) & (events.sequence != NONE))
    if len(ends) < 2 or not len(known) or not len(lost):
        return
    known = known[np.argsort(events.sequence[known], kind="stable")]
    sizes = np.diff(ends, prepend=0)
    model = min(int(np.searchsorted(ends, events.sequence[known[-1]], "right")), len(ends) - 1)
    step = np.minimum(np.searchsorted(ends, events.sequence[lost], "right"), model)
    from_end = ends[step] - events.sequence[lost]
    # The first step's count includes the script's set-up.
    alike = (step < model) & (from_end <= sizes[model]) & ((sizes[step] == sizes[model]) | (step == 0))
    twin = known[np.minimum(np.searchsorted(events.sequence[known], ends[model] - from_end), len(known) - 1)]
    alike &= (events.sequence[twin] == ends[model] - from_end) & (events.name[twin] == events.name[lost])
    origin[lost[alike]] = origin[twin[alike]]


def _launches(recording: Recording) -> Ints:
    events = recording.events
    calls = np.flatnonzero((events.kind == Kind.LAUNCH) & (events.correlation != NONE))
    calls = calls[np.argsort(events.correlation[calls], kind="stable")]
    call = pick(calls, np.searchsorted(events.correlation[calls], events.correlation, "right") - 1)
    return np.where(events.on_device & (pick(events.correlation, call) == events.correlation), call, NONE)
