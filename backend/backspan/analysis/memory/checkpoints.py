"""Finds the sets of modules that are worth checkpointing, and replays each.

A checkpoint frees what only its own nodes save, keeps its inputs, and runs again when its backward pass begins.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

import numpy as np

from backspan.analysis.memory.kinds import ACTIVATIONS
from backspan.analysis.memory.replay import Curve, Replay
from backspan.model.blocks import Census
from backspan.model.columns import NONE, Ints

# What `torch.utils.checkpoint` itself takes on the host, for a call and for each of its nodes.
_CALL_US, _NODE_US = 150.0, 15.0
# A module must free this share of the peak.
_LEAST_SHARE = 0.001
_MOST_FAMILIES, _MOST_PREFIXES, _MOST_CANDIDATES = 6, 24, 2000
_LEAST_LAYERS = 4


@dataclass
class _Call:
    start_ns: int
    end_ns: int
    # When its backward pass begins and ends.
    replay_ns: int
    done_ns: int
    # The blocks that it frees and those of its arguments.
    inner: Ints
    inputs: Ints
    # The most that its forward pass needs beyond `inner`, and the time to run it again.
    surge_bytes: int
    cost_us: float


@dataclass
class Candidate:
    """A module, or a run of an nn.Sequential's layers, with all of its calls in the step."""

    name: str
    family: str
    calls: list[_Call] = field(default_factory=list)
    freed_bytes: int = 0
    cost_us: float = 0


def candidate_sets(replay: Replay, census: Census, peak_bytes: int) -> Iterator[list[Candidate]]:
    """Yield ever longer beginnings of a few orders: that of each family of like modules, and one of all modules."""
    found = [one for one in _candidates(replay, census) if one.freed_bytes >= _LEAST_SHARE * peak_bytes]
    families, alike = defaultdict(list), defaultdict(list)
    for one in found:
        families[one.family].append(one)
        alike[one.family, one.freed_bytes].append(one)
    # Noise in the times must not choose between equal modules. The earlier ones are back in memory later.
    for same in alike.values():
        cost_us = fmean(one.cost_us for one in same)
        for one in same:
            one.cost_us = cost_us
    largest = sorted(families.values(), key=lambda family: -sum(one.freed_bytes for one in family))[:_MOST_FAMILIES]
    for members in (*largest, found):
        order = _without_overlaps(sorted(members, key=lambda one: one.cost_us / one.freed_bytes))
        for count in sorted({math.ceil(len(order) * part / _MOST_PREFIXES) for part in range(1, _MOST_PREFIXES + 1)}):
            if count:
                yield sorted(order[:count], key=lambda one: one.calls[0].start_ns)


def checkpointed(replay: Replay, chosen: list[Candidate]) -> Curve:
    """Return the change in the curve."""
    blocks, calls = replay.blocks, [call for one in chosen for call in one.calls]
    kept_ns = np.zeros(len(blocks), np.int64)
    for call in calls:
        kept_ns[call.inputs] = np.maximum(kept_ns[call.inputs], call.done_ns)
    inner, counts = np.concatenate([call.inner for call in calls]), [len(call.inner) for call in calls]
    end_ns, replay_ns = (np.array([getattr(call, name) for call in calls]) for name in ("end_ns", "replay_ns"))
    freed_ns, back_ns = np.maximum(np.repeat(end_ns, counts), kept_ns[inner]), np.repeat(replay_ns, counts)
    change = -replay.curve(inner, freed_ns, np.minimum(back_ns, blocks.end_ns[inner]))
    longer = np.flatnonzero(kept_ns > blocks.end_ns)
    change += replay.curve(longer, blocks.end_ns[longer], kept_ns[longer])
    following_ns = replay.time_ns[np.minimum(np.searchsorted(replay.time_ns, replay_ns), len(replay.time_ns) - 1)]
    surge = replay.levels(np.array([call.surge_bytes for call in calls]), replay_ns, following_ns + 1)
    return Curve(change.batch + surge, change.fixed)


def _without_overlaps(order: list[Candidate]) -> list[Candidate]:
    kept, spans = [], np.empty((0, 2), np.int64)
    for one in order[:_MOST_CANDIDATES]:
        own = np.array([(call.start_ns, call.end_ns) for call in one.calls])
        if not any(((spans[:, 0] < end_ns) & (spans[:, 1] > start_ns)).any() for start_ns, end_ns in own):
            kept.append(one)
            spans = np.concatenate([spans, own])
    return kept


def _candidates(replay: Replay, census: Census) -> list[Candidate]:
    calls, modules, measure = census.calls, replay.attribution.labels.modules, _Measure(replay, census)
    rows = np.flatnonzero((calls.start_ns >= replay.start_ns) & (calls.end_ns <= replay.end_ns)).tolist()
    found: dict[str, Candidate] = {}
    refused, children, running = set(), defaultdict(list), list[int]()

    def add(name: str, family: str, first: int, last: int) -> None:
        # A second pass would start from an input that the first has changed.
        if calls.changes_input[first]:
            refused.add(name)
        elif call := measure.call(first, last):
            one = found.setdefault(name, Candidate(name, family))
            one.calls.append(call)
            one.freed_bytes += int(replay.blocks.size_bytes[call.inner].sum())
            one.cost_us += call.cost_us

    for row in rows:
        while running and calls.end_ns[running[-1]] <= calls.start_ns[row]:
            running.pop()
        children[running[-1] if running else NONE].append(row)
        running.append(row)
        if calls.module[row] != NONE:
            name = modules[calls.module[row]].title
            add(name, re.sub(r"\d+", "*", name), row, row)
    for parent, layers in children.items():
        if parent != NONE and calls.module[parent] != NONE and modules[calls.module[parent]].type == "Sequential":
            name = modules[calls.module[parent]].title
            places = [modules[calls.module[row]].path.rpartition(".")[2] for row in layers]
            for first, last in _segments(places, calls.changes_input[layers].tolist()):
                add(f"{name}[{places[first]}:{int(places[last]) + 1}]", f"{name}[]", layers[first], layers[last])
    return [one for name, one in found.items() if name not in refused]


def _segments(places: list[str], changes_input: list[bool]) -> list[tuple[int, int]]:
    """Cut n layers into runs of about the square root of n. A single layer saves little but its input."""
    numbers = [int(place) for place in places if place.isdecimal() and len(place) < 10]
    if len(places) < _LEAST_LAYERS or len(numbers) < len(places) or numbers != sorted(set(numbers)):
        return []
    starts, length = [0], math.ceil(math.sqrt(len(places)))
    for at in range(1, len(places)):
        if at - starts[-1] >= length and not changes_input[at]:
            starts.append(at)
    return [(start, end - 1) for start, end in pairwise([*starts, len(places)])]


class _Measure:
    def __init__(self, replay: Replay, census: Census) -> None:
        self._replay, self._census = replay, census
        self._by_start = np.argsort(replay.blocks.start_ns, kind="stable")
        self._starts_ns = replay.blocks.start_ns[self._by_start]
        self._backward = replay.attribution.structure.activities.backward

    def call(self, first: int, last: int) -> _Call | None:
        """Measure the calls from `first` to `last` as one. Return None if checkpointing them would free nothing."""
        replay, calls, blocks = self._replay, self._census.calls, self._replay.blocks
        start_ns, end_ns = int(calls.start_ns[first]), int(calls.end_ns[last])
        made = self._by_start[slice(*np.searchsorted(self._starts_ns, [start_ns, end_ns]))]
        sequence, node_start_ns, node_end_ns = replay.nodes
        nodes = slice(*np.searchsorted(sequence, [calls.first_node[first], calls.last_node[last]]))
        if nodes.start == nodes.stop or not len(made):
            return None
        replay_ns, done_ns = int(node_start_ns[nodes].min()), int(node_end_ns[nodes].max())
        # What a later node saves too, or what the program keeps, stays where it is.
        is_own = (blocks.kind[made] == ACTIVATIONS) & (blocks.last_saver[made] < calls.last_node[last])
        inner = made[is_own & (blocks.end_ns[made] >= replay_ns) & self._backward.cover(blocks.end_ns[made])]
        if not len(inner):
            return None
        own = blocks.select(made)
        surge_bytes = max(int(own.bytes_at(own.start_ns).max() - blocks.size_bytes[inner].sum()), 0)
        # The second pass stops once it has made the last saved tensor.
        cost_us = replay.work_us(start_ns, replay.op_around(int(blocks.start_ns[inner].max()))[1])
        if replay.attribution.clock == "host":
            cost_us += _CALL_US + _NODE_US * (nodes.stop - nodes.start)
        return _Call(start_ns, end_ns, replay_ns, done_ns, inner, self._inputs(first, start_ns), surge_bytes, cost_us)

    def _inputs(self, row: int, start_ns: int) -> Ints:
        blocks = self._replay.blocks
        alive = np.flatnonzero(blocks.alive_at(start_ns))
        offsets = np.array(self._census.inputs[row][:64], np.int64)[:, None] - blocks.address[alive]
        return alive[((offsets >= 0) & (offsets < blocks.size_bytes[alive])).any(0)]
