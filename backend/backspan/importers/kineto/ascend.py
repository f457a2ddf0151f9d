"""Reads the device work in torch_npu's traces of Ascend NPUs.

Their tasks have no category and no correlation id. A process's name says what its spans are, and a flow arrow leads
from the start of each op to its tasks.
"""

import re
from collections.abc import Callable

import numpy as np

from backspan.importers.kineto.foreign import ForeignSpans
from backspan.importers.kineto.interning import Interner
from backspan.model.columns import NONE, Ints, distinct, pick, unset
from backspan.model.recording import Events, Kind

HARDWARE = "Ascend Hardware"
_COMMUNICATION = re.compile("HCCL|Communication")
# A stream's waits and its bookkeeping are tasks too, and are named after their type.
_CONTROL_TASK = re.compile(
    r"(EVENT|NOTIFY|MODEL|STREAM|LABEL|CAPTURE|PROFILING|PROFILER|PLACE_HOLDER|MEM_WAIT|MEM_WRITE|WRITE_VALUE)(_[A-Z_]+)?$"
    r"|(Notify|Event)[ _](Wait|Record)"
)
_COPY_TASK = re.compile(r"MEMCPY|SDMA|PCIE_DMA|Memcpy$")
_COLLECTIVE_TASK = re.compile(r"hcom_|AivKernel|\w*AicpuKernel")
_BLOCKING_CALL = re.compile(r"(AscendCL@)?aclrt(Synchronize|Memcpy$)")


def with_tasks(
    events: Events,
    spans: ForeignSpans,
    arrows: tuple[Ints, Ints, Ints, Ints],
    processes: dict[str, str],
    interner: Interner,
) -> Events:
    """Return the events with the tasks and the blocking calls among `spans` added, and each task linked to a launch.

    `arrows` has the place and the time of each arrow's tail, and then those of its head.
    """
    spans, added = _recognised(spans, processes, interner)
    tail_place, tail_ns, head_place, head_ns = arrows
    arrow = np.where(added.on_device, _last_at(head_place, head_ns, spans.place, spans.start_ns), NONE)
    tasks = np.flatnonzero((arrow != NONE) & (pick(head_ns, arrow) == spans.start_ns))
    places = list(interner.places)
    op_lane = np.array([interner.lane_keys.get((pid, tid, False), NONE) for pid, tid in places])[
        tail_place[arrow[tasks]]
    ]
    tasks, op_lane = tasks[op_lane != NONE], op_lane[op_lane != NONE]
    op_ns = tail_ns[arrow[tasks]]

    # The tasks of one op share its launch, so one of them stands for all.
    first = _last_at(op_lane, op_ns, op_lane, op_ns)
    added.correlation[tasks] = first
    ops = distinct(first)
    # An op's launch is the first call that queues work after its start. Without the task queue there is none.
    calls = np.flatnonzero(events.kind == Kind.LAUNCH)
    call = pick(calls, _last_at(events.lane[calls], -events.start_ns[calls], op_lane[ops], -op_ns[ops]))
    call_ns = pick(events.start_ns, call)
    is_own = (call != NONE) & (_last_at(op_lane, op_ns, op_lane[ops], call_ns) == ops)
    is_own &= call_ns <= added.start_ns[tasks[ops]]
    events.correlation = np.array(events.correlation)
    events.correlation[call[is_own]] = ops[is_own]
    ops = ops[~is_own]
    kind, name = np.full(len(ops), Kind.LAUNCH), np.full(len(ops), interner.intern_name("torch_to_npu"))
    launches = _events(kind, name, op_lane[ops], op_ns[ops], op_ns[ops])
    launches.correlation[:] = ops
    return Events.join([events, added, launches])


def _recognised(spans: ForeignSpans, processes: dict[str, str], interner: Interner) -> tuple[ForeignSpans, Events]:
    """Return the spans that are tasks or blocking calls, and the same as events."""
    names, places = list(interner.foreign_names), list(interner.places)
    describe = _describer(processes, interner)
    keys, key = np.unique(spans.name.astype(np.int64) * len(places) + spans.place, return_inverse=True)
    described = [describe(names[one // len(places)][1], *places[one % len(places)]) for one in keys.tolist()]
    kind, name, lane = np.array(described, np.int32)[key].T
    kept = kind != NONE
    spans = spans.select(kept)
    return spans, _events(kind[kept], name[kept], lane[kept], spans.start_ns, spans.end_ns)


def _describer(processes: dict[str, str], interner: Interner) -> Callable[[str, str, str], tuple[int, int, int]]:
    """Return a function from a span's name, process and thread to its kind, name and lane, which are -1 to skip it."""
    devices = [pid for pid, name in processes.items() if HARDWARE in name]
    collectives = [pid for pid, name in processes.items() if _COMMUNICATION.search(name)]
    # The runtime's calls are listed in a process of their own, under the ids of the threads that made them.
    threads = {tid: lane for (_, tid, on_device), lane in interner.lane_keys.items() if not on_device}

    def describe(name: str, pid: str, tid: str) -> tuple[int, int, int]:
        if pid in devices and not (_CONTROL_TASK.match(name) or (collectives and _COLLECTIVE_TASK.match(name))):
            kind, lane = Kind.COPY if _COPY_TASK.match(name) else Kind.KERNEL, interner.lane_keys[pid, tid, True]
        elif pid in collectives and name.startswith("hcom_"):
            device = devices[min(collectives.index(pid), len(devices) - 1)]
            kind, lane = Kind.KERNEL, interner.lane_keys[device, f"HCCL {tid}", True]
        elif tid in threads and _BLOCKING_CALL.match(name):
            kind, lane = Kind.LAUNCH, threads[tid]
        else:
            return NONE, NONE, NONE
        return kind, interner.intern_name(name), lane

    return describe


def _events(kind: Ints, name: Ints, lane: Ints, start_ns: Ints, end_ns: Ints) -> Events:
    unknown = (unset(len(kind)) for _ in range(5))
    return Events(kind.astype(np.int8), name.astype(np.int32), lane.astype(np.int32), start_ns, end_ns, *unknown)


def _last_at(places: Ints, times_ns: Ints, place: Ints, time_ns: Ints) -> Ints:
    """For each place and time, return the last row of `places` and `times_ns` at that place and no later, or -1."""
    found = np.full(len(place), NONE)
    for one in distinct(place).tolist():
        rows, asked = np.flatnonzero(places == one), place == one
        rows = rows[np.argsort(times_ns[rows], kind="stable")]
        found[asked] = pick(rows, np.searchsorted(times_ns[rows], time_ns[asked], "right") - 1)
    return found
