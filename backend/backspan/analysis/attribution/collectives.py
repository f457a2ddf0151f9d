"""Finds one rank's collectives: the kernels of NCCL and similar libraries, or else gloo's and MPI's host calls."""

import contextlib
import re
from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.charges import Pieces
from backspan.analysis.attribution.nesting import Forest
from backspan.analysis.attribution.structure import Structure
from backspan.analysis.bounds.formulas.inputs import Inputs
from backspan.analysis.sums import ns_to_us, table_groups
from backspan.model.columns import NONE, Ints, pick
from backspan.model.op_kinds import FrameworkKind
from backspan.model.recording import Kind, OpArgs, Recording
from backspan.model.report import CollectiveRow

ALL_REDUCE = "all_reduce"
# Every rank of the group takes part in these.
WHOLE_GROUP = (
    ALL_REDUCE,
    "all_gather",
    "reduce_scatter",
    "all_to_all",
    "barrier",
    "broadcast",
    "reduce",
    "gather",
    "scatter",
)
# Maps what a name contains, in lower case and without underscores, to its collective. The first match counts.
_SPELLINGS = {
    **dict.fromkeys(("crossdevicereduce", "quickreduce"), ALL_REDUCE),
    "all2all": "all_to_all",
    **{name.replace("_", ""): name for name in (*WHOLE_GROUP, "send_recv", "send", "recv")},
}
_ITEM_BYTES = {
    **dict.fromkeys(("byte", "char", "bool", "unsigned char", "signed char", "float8_e4m3fn", "float8_e5m2"), 1),
    **dict.fromkeys(("half", "bfloat16", "short", "short int"), 2),
    **dict.fromkeys(("float", "int"), 4),
    **dict.fromkeys(("double", "long", "long int"), 8),
}


@dataclass
class Collectives:
    rows: list[CollectiveRow]
    # The process group of each row, where the trace names it.
    groups: list[str | None]
    # These have an entry for each call, in order of launch. `row` indexes into `rows`, and `step` is a step's number.
    row: Ints
    step: Ints
    start_ns: Ints
    duration_ns: Ints
    step_start_ns: Ints
    event: Ints
    # Whether the calls ran on the host's threads, and not as kernels.
    on_host: bool
    # These are the recording's. They tell how far its calls can be compared with another rank's.
    clock_start_ns: int | None
    host: str | None
    world_size: int | None
    has_lost_events: bool


def find_collectives(structure: Structure, pieces: Pieces) -> Collectives:
    recording = structure.recording
    events, steps = recording.events, recording.steps
    call, label, record, time_ns, step = _kernels(structure, pieces)
    if on_host := not len(call):
        call = np.flatnonzero((events.kind <= Kind.RANGE) & recording.of_kind(FrameworkKind.HOST_COLLECTIVE))
        call = call[steps.containing(events.start_ns[call]) != NONE]
        label, record, time_ns, step = call, call, events.start_ns[call], steps.containing(events.start_ns[call])
    order = np.argsort(time_ns, kind="stable")
    call, label, record, step = call[order], label[order], record[order], step[order]
    group, keys = table_groups(
        [events.name[call], pick(events.name, label), *(pick(events.args, at) for at in (call, record, label))]
    )
    described = [_describe(recording, *key) for key in keys]
    distinct = {key: index for index, key in enumerate(dict.fromkeys(described))}
    row = np.array([distinct[key] for key in described], np.int64)[group]
    duration_ns = events.end_ns[call] - events.start_ns[call]
    calls, total_ns = (np.bincount(row, weights, len(distinct)) / len(steps) for weights in (None, duration_ns))
    rows = [
        CollectiveRow(name, size, group_size, round(float(calls[index]), 3), ns_to_us(total_ns[index]))
        for (name, size, group_size, _), index in distinct.items()
    ]
    is_numbered = len(steps.number) and len(set(steps.number.tolist()) - {NONE}) == len(steps)
    return Collectives(
        rows,
        [key[3] for key in distinct],
        row,
        steps.number[step] if is_numbered else step,
        events.start_ns[call],
        duration_ns,
        steps.start_ns[step],
        call,
        on_host,
        recording.clock_start_ns,
        recording.origin.environment.get("host"),
        recording.origin.world_size,
        recording.origin.flaw == "damaged",
    )


def _kernels(structure: Structure, pieces: Pieces) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """Return each collective's kernel, the range and the op that describe it, its launch time and its step."""
    recording = structure.recording
    pieces = pieces.select(pick(structure.roles.communicates, pieces.work, False))
    lane = pick(recording.events.lane, pieces.event)
    label, record = (
        Forest(recording.events, recording.of_kind(kind) & (recording.events.kind <= Kind.RANGE)).at(
            lane, pieces.time_ns
        )
        for kind in (FrameworkKind.COLLECTIVE_LABEL, FrameworkKind.COLLECTIVE_RECORD)
    )
    return pieces.work, label, record, pieces.time_ns, pieces.step


def _describe(
    recording: Recording, kernel: int, label: int, *sources: int
) -> tuple[str, int | None, int | None, str | None]:
    """Return a collective's name, bytes, group size and group, from whichever of its events records them."""
    own, record, labels = (recording.args[at] if at != NONE else OpArgs() for at in sources)
    args = own if own.collective else record
    name = args.collective or (recording.names[label].partition(":")[2] if label != NONE else recording.names[kernel])
    # Template arguments can name anything, and their values differ between the ranks of one collective.
    name = re.split("[<(]", name.replace("(anonymous namespace)::", ""), maxsplit=1)[0].removeprefix("void ")
    letters = name.lower().replace("_", "")
    name = next((known for text, known in _SPELLINGS.items() if text in letters), name)
    size = _bytes(args.elements, args.dtype)
    if size is None:
        # The size stays unknown if the label has no recorded tensor either.
        with contextlib.suppress(LookupError, ValueError, TypeError):
            size = _bytes(Inputs(labels).tensor(0).elements, labels.types[0][:40])
    return name, size, args.group_size, args.group


def _bytes(elements: int | None, dtype: object) -> int | None:
    item = _ITEM_BYTES.get(str(dtype).removeprefix("c10::").lower())
    return elements * item if elements is not None and elements < 2**50 and item else None
