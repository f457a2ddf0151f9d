"""Finds out whether a trace holds several ranks, and how the tool that merged them has kept them apart."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from backspan.errors import InputError
from backspan.importers.kineto.categories import STEP_PREFIX
from backspan.importers.kineto.interning import Interner
from backspan.importers.kineto.op_kinds import TORCH_KINDS
from backspan.model.columns import NONE, Ints, Mask, distinct, pick
from backspan.model.op_kinds import FrameworkKind, KindIndex
from backspan.model.recording import Events, Kind

_RANK = re.compile(r"(?<![a-z])(?<!local[-_ ])rank[-_ :=]{0,2}(\d{1,9})(?!\d)", re.I)
# SGLang labels a process with its place in each kind of parallelism, as in [TP01-DP00].
_PLACES = re.compile(r"\[TP(\d{1,9})(-[A-Z]{2}\d+)*\]")
_INSEPARABLE = (
    "The trace holds several ranks, merged so that their {} cannot be told apart. "
    "Give the ranks' own files, in a folder."
)


@dataclass
class Layout:
    """How to find the rank of each event. A part is a name for one rank, which is unique in the file."""

    # Whether each event has the argument `rank`. If so, nothing else is needed.
    is_tagged: bool = False
    # The part of each process id, or of each pair of a process id and a thread id.
    parts: dict[str | tuple[str, str], str] = field(default_factory=dict)
    # Whether the traces follow each other, so that any other event belongs to the last part that was seen.
    is_in_order: bool = False
    # Whether ranks share a process id, as in containers, so that only the end of each trace separates them.
    has_shared_ids: bool = False
    # The rank of each part, if the file names them all.
    ranks: dict[str, int] = field(default_factory=dict)


def find_layout(events: Events, interner: Interner, process_names: dict[str, str], trace_ends: int) -> Layout | None:
    """Return None for the trace of one process. `events` are in the order of the file."""
    keys = list(interner.lane_keys)
    pids = list(dict.fromkeys(pid for pid, _, _ in keys))
    process = np.array([pids.index(pid) for pid, _, _ in keys], np.int32)[events.lane]
    trainers = _trainers(events, list(interner.names), process)
    used = [keys[lane] for lane in distinct(events.lane).tolist()]

    labels = {pid: found for pid in [*pids, *process_names] if (found := _label(pid, process_names.get(pid, "")))}
    by_thread = {(pid, tid): found for pid, tid, _ in used if (found := _label(tid))}
    if all(pid in labels for pid, _, _ in used) and len({labels[pid] for pid, _, _ in used}) > 1:
        return _labelled(dict(labels.items()))
    if all((pid, tid) in by_thread for pid, tid, _ in used) and len(set(by_thread.values())) > 1:
        return _labelled(dict(by_thread.items()))

    # In a file that ends only once, a step or two that overlap themselves are more likely damage.
    has_shared_ids = _colliding_steps(events, list(interner.names), process) > (0 if trace_ends > 1 else 2)
    if len(trainers) < 2 and not has_shared_ids:
        return None
    # Ascend's tasks and collectives lie in processes of their own, which nothing but a label ties to a rank.
    if interner.accelerator == "NPU":
        raise InputError(_INSEPARABLE.format("devices"))
    parts: dict[str | tuple[str, str], str] = {pids[at]: f"process {pids[at]}" for at in trainers.tolist()}
    by_host = process[np.isin(process, trainers) & ~events.on_device]
    # Each trace lists its host events before its device work, so work never follows the last of several hosts alone.
    changes = np.flatnonzero(np.diff(by_host))
    is_in_order = len(changes) < max(len(trainers), trace_ends) and _work_follows_each(events, process, trainers)
    if has_shared_ids and not (is_in_order and trace_ends > len(trainers)):
        raise InputError(_INSEPARABLE.format("threads"))
    if not is_in_order:
        for device in np.setdiff1d(process[events.on_device], trainers).tolist():
            parts[pids[device]] = parts[pids[_launcher(events, process, trainers, device)]]
    ranks = {parts[pids[at]]: labels[pids[at]][1] for at in trainers.tolist() if pids[at] in labels}
    is_named = not has_shared_ids and len(set(ranks.values())) == len(trainers)
    return Layout(False, parts, is_in_order, has_shared_ids, ranks if is_named else {})


def _label(*texts: str) -> tuple[str, int] | None:
    """Return the part and the rank that the first of these texts to have any names."""
    for text in texts:
        if found := _RANK.search(text):
            return f"rank {int(found[1])}", int(found[1])
        if found := _PLACES.match(text):
            return found[0], int(found[1])
    return None


def _labelled(labels: dict[str | tuple[str, str], tuple[str, int]]) -> Layout:
    ranks = dict(labels.values())
    parts = {key: part for key, (part, _) in labels.items()}
    return Layout(parts=parts, ranks=ranks if len(set(ranks.values())) == len(ranks) else {})


def _trainers(events: Events, names: list[str], process: Ints) -> Ints:
    """Return the processes that take steps, run nodes, communicate or launch work, as no loader's worker does."""
    trains = KindIndex(TORCH_KINDS).matching(names, (FrameworkKind.NODE, FrameworkKind.COMMUNICATION))
    is_op, is_launch = np.isin(events.kind, (Kind.OP, Kind.RANGE)), events.kind == Kind.LAUNCH
    launchers = distinct(process[is_launch])
    if is_op.any():
        launchers = np.intersect1d(launchers, process[is_op])
    trainers: Ints = np.union1d(process[(is_op & trains[events.name]) | _is_step(events, names)], launchers)
    return trainers


def _is_step(events: Events, names: list[str]) -> Mask:
    is_step: Mask = np.array([name.startswith(STEP_PREFIX) for name in names])[events.name] & (
        events.kind == Kind.RANGE
    )
    return is_step


def _colliding_steps(events: Events, names: list[str], process: Ints) -> int:
    """Count the steps that one process id takes twice at once. An exact copy of an event does not count."""
    spans: defaultdict[tuple[int, int], set[tuple[int, int]]] = defaultdict(set)
    for row in np.flatnonzero(_is_step(events, names)).tolist():
        spans[process[row], events.name[row]].add((events.start_ns[row], events.end_ns[row]))
    ordered = map(sorted, spans.values())
    return sum(any(later[0] < earlier[1] for earlier, later in pairwise(alike)) for alike in ordered)


def _work_follows_each(events: Events, process: Ints, trainers: Ints) -> bool:
    """Return whether the device work lies between the hosts' events, and not all before or after them."""
    hosts, work = np.flatnonzero(np.isin(process, trainers) & ~events.on_device), np.flatnonzero(events.on_device)
    launchers = distinct(process[hosts[events.kind[hosts] == Kind.LAUNCH]])
    followed = distinct(pick(process, pick(hosts, np.searchsorted(hosts, work) - 1)))
    return NONE not in followed and (len(followed) != 1 or len(launchers) < 2)


def _launcher(events: Events, process: Ints, trainers: Ints, device: int) -> int:
    """Return the only process whose launches account for nearly all of a device's work."""
    work = events.select(events.on_device & (process == device))
    counts = []
    for trainer in trainers.tolist():
        calls = events.select((events.kind == Kind.LAUNCH) & (process == trainer) & (events.correlation != NONE))
        calls.keep(np.argsort(calls.correlation))
        call = np.searchsorted(calls.correlation, work.correlation, "right") - 1
        is_its = (pick(calls.correlation, call) == work.correlation) & (pick(calls.start_ns, call) <= work.start_ns)
        counts.append(np.count_nonzero(is_its & (call != NONE)))
    second, best = np.argsort(counts)[-2:]
    if counts[best] <= 0.7 * len(work) or counts[second] >= 0.9 * counts[best]:
        raise InputError(_INSEPARABLE.format("kernels"))
    return int(trainers[best])
