"""Makes events of a light recording, which has the times of lines and of backward nodes, and no forward ops.

A node lasts until the next begins. Its name gives that of its op, and its sequence number the line that ran the op.
"""

import re

import numpy as np

from backspan.errors import InputError
from backspan.importers.kineto.op_kinds import TORCH_KINDS
from backspan.importers.kineto.shapes import read_shape
from backspan.model.captured import Light
from backspan.model.columns import NONE, Ints, all_unknown, pick
from backspan.model.event_names import GRAPH_MAKING_PASS
from backspan.model.op_kinds import KindIndex
from backspan.model.recording import Events, Flows, Kind, Lane, Recording, Steps
from backspan.model.text import shortened
from backspan.runfile import layout
from backspan.runfile.light_reader import StoredLight

PASS_NAMES = {layout.BACKWARD_PASS: "backward", layout.GRAPH_MAKING_BACKWARD_PASS: GRAPH_MAKING_PASS}
_BUILT_IN_NODE = re.compile(r"(\w+)Backward\d+")
_OP_OF_NODE = {"torch::autograd::CopySlices": "aten::copy_", "torch::autograd::CopyBackwards": "aten::copy_"}
# Stands around the ops of one call that has a loop inside, so that it is not taken for a loop of the program's.
_ONE_CALL = "aten::(a call that was not recorded)"
_NODES_PER_EVENT = 16


def light_recording(light: StoredLight, trace_events: Ints) -> tuple[Recording, Ints]:
    """Return the recording and its marks' times. `trace_events` counts the tracer's events after each mark."""
    if not len(light.name):
        raise InputError("No backward node ran in the recorded steps, and a light recording holds nothing else.")
    tables, origin_ns = light.tables, light.mark_ns[0]
    mark_ns = np.maximum.accumulate(light.mark_ns - origin_ns)
    names = {shortened(name): 0 for name in (*tables.names, *map(_op_name, tables.names), _ONE_CALL)}
    names |= {shortened(PASS_NAMES.get(name, name)): 0 for name, _, _ in tables.ranges}
    names = {name: index for index, name in enumerate(names)}
    ranges = _events(
        np.array([Kind.BACKWARD_PASS if name in PASS_NAMES else Kind.RANGE for name, _, _ in tables.ranges]),
        np.array([names[shortened(PASS_NAMES.get(name, name))] for name, _, _ in tables.ranges]),
        mark_ns[[first for _, first, _ in tables.ranges]],
        mark_ns[[last for _, _, last in tables.ranges]],
    )
    passes = ranges.select(ranges.kind == Kind.BACKWARD_PASS)
    passes.keep(np.argsort(passes.start_ns, kind="stable"))
    node_name, op_name = (
        np.array([names[shortened(name)] for name in each], np.int32)[light.name]
        for each in (tables.names, map(_op_name, tables.names))
    )
    nodes = _nodes(light, light.start_ns - origin_ns, node_name, passes)
    ops, calls = _forward_ops(light, nodes.sequence, op_name, mark_ns, trace_events, passes)
    calls.name = np.full(len(calls), names[_ONE_CALL], np.int32)
    adds = np.append(np.zeros(len(ranges) + len(calls) + len(ops), np.bool_), light.adds != 0)
    linked = np.flatnonzero((nodes.sequence != NONE) & (nodes.end_ns > nodes.start_ns))[:1]
    flows = Flows(np.zeros(len(linked), np.int32), np.zeros(len(linked), np.int32), nodes.start_ns[linked])
    events = Events.join([ranges, calls, ops, nodes])
    del ops, nodes
    order = np.lexsort((-events.end_ns, events.start_ns))
    events.keep(order)
    first, last = np.array(tables.steps).T
    recording = Recording(
        events,
        list(names),
        [read_shape(list(shape)) for shape in tables.shapes],
        [Lane("Training thread")],
        Steps(mark_ns[first], np.maximum(mark_ns[last], mark_ns[first] + 1), 0),
        flows,
        light=Light(tables.on_device, adds[order]),
        kind_index=KindIndex(TORCH_KINDS),
    )
    return recording, mark_ns


def _op_name(node: str) -> str:
    if built_in := _BUILT_IN_NODE.fullmatch(node):
        return "aten::" + re.sub(r"(?<=.)([A-Z])", r"_\1", built_in[1]).lower()
    return _OP_OF_NODE.get(node) or re.sub(r"Backward$|^torch::autograd::", "", node)


def _events(kind: Ints | Kind, name: Ints, start_ns: Ints, end_ns: Ints) -> Events:
    count = len(start_ns)
    kinds, unknown = np.full(count, kind, np.int8), all_unknown(count)
    return Events(
        kinds,
        name.astype(np.int32),
        np.zeros(count, np.int32),
        start_ns,
        end_ns,
        unknown,
        np.zeros(count, np.int32),
        unknown,
        unknown,
    )


def _nodes(light: StoredLight, start_ns: Ints, name: Ints, passes: Events) -> Events:
    # A GPU's nodes run on a thread for each device, so their times can be slightly out of order.
    start_ns = np.maximum.accumulate(start_ns)
    within = np.searchsorted(passes.start_ns, start_ns, "right") - 1
    if np.any(within == NONE):
        raise InputError("The run file is damaged: its light recording has nodes outside any backward pass.")
    start_ns = np.minimum(np.maximum(start_ns, passes.start_ns[within] + 1), passes.end_ns[within])
    nodes = _events(
        Kind.OP, name, start_ns, np.minimum(np.append(start_ns[1:], passes.end_ns[-1]), passes.end_ns[within])
    )
    # Each thread numbers its own nodes, so a number that occurs twice in a pass does not say which line made them.
    order = np.lexsort((light.sequence, within))
    is_twin = (np.diff(light.sequence[order]) == 0) & (np.diff(within[order]) == 0)
    nodes.sequence = light.sequence.copy()
    nodes.sequence[order[np.append(is_twin, False) | np.append(False, is_twin)]] = NONE
    nodes.forward_thread, nodes.shape = np.ones(len(nodes), np.int32), light.gradient_shape.astype(np.int32)
    return nodes


def _forward_ops(
    light: StoredLight, sequence: Ints, name: Ints, mark_ns: Ints, trace_events: Ints, passes: Events
) -> tuple[Events, Events]:
    """Share out the time from each mark to the next among the ops that made nodes in it.

    Return them, and an event for each call that made many.
    """
    rows = np.flatnonzero((sequence >= light.mark_sequence[0]) & (sequence < light.mark_sequence[-1]))
    rows = rows[np.unique(sequence[rows], return_index=True)[1]]
    mark = np.searchsorted(light.mark_sequence, sequence[rows], "right") - 1
    made = np.bincount(mark, minlength=len(mark_ns))
    place = np.arange(len(rows)) - (np.cumsum(made) - made)[mark]
    begin_ns, each_ns = mark_ns[mark], (mark_ns[mark + 1] - mark_ns[mark]) // made[mark]
    # The time of an op that a backward pass ran is in that pass's nodes.
    within = np.searchsorted(passes.start_ns, begin_ns, "right") - 1
    in_pass = begin_ns < pick(passes.end_ns, within)
    begin_ns[in_pass], each_ns[in_pass] = passes.start_ns[within[in_pass]], 0
    ops = _events(Kind.OP, name[rows], begin_ns + place * each_ns, begin_ns + (place + 1) * each_ns)
    ops.sequence, ops.shape = sequence[rows], light.input_shape[rows].astype(np.int32)
    made[mark[in_pass]] = 0
    looping = np.flatnonzero(made > _NODES_PER_EVENT * (trace_events + 1))
    return ops, _events(Kind.OP, looping, mark_ns[looping], mark_ns[looping + 1])
