"""Builds the tree of the user's `record_function` ranges."""

import numpy as np

from backspan.analysis.attribution.nesting import Forest
from backspan.analysis.attribution.phases import PHASE_RANGES
from backspan.analysis.attribution.structure import Structure
from backspan.analysis.limits import refusals
from backspan.model.columns import NONE, Ints, distinct, pick, unset
from backspan.model.recording import Kind, Recording


class Ranges:
    def __init__(self, recording: Recording) -> None:
        events = recording.events
        is_users = (events.kind == Kind.RANGE) & ~recording.of_kind(*PHASE_RANGES)
        self._forest = Forest(events, is_users)
        self._step_lane = recording.steps.lane
        index: dict[tuple[int, str], int] = {}
        # Each path lists names from the outermost range inwards. `path` has each range event's index into `paths`.
        self.paths: list[tuple[str, ...]] = []
        self.parents: list[int] = []
        self.path: Ints = unset(len(events))
        rows, path_names = np.flatnonzero(is_users), 0
        for row, parent, name in zip(
            *(it.tolist() for it in (rows, self._forest.parent[rows], events.name[rows])), strict=True
        ):
            key = outer, text = (int(self.path[parent]) if parent != NONE else NONE, recording.names[name])
            if key not in index:
                index[key] = len(self.paths)
                self.paths.append((*(self.paths[outer] if outer != NONE else ()), text))
                path_names += len(self.paths[-1])
                refusals.check_rows(len(self.paths))
                refusals.check(path_names, refusals.MAX_RANGE_PATH_NAMES, "names in the paths of its ranges")
                self.parents.append(outer)
            self.path[row] = index[key]

    def on_lane(self, lane: Ints | int, time_ns: Ints) -> Ints:
        """Return the innermost range event at each time on the given lane."""
        return self._forest.at(lane, time_ns)

    def _path_at(self, lane: Ints, time_ns: Ints) -> Ints:
        """Return the path of the innermost range on the lane, or else of the range that the steps' thread is in."""
        own = self.on_lane(lane, time_ns)
        return pick(self.path, np.where(own != NONE, own, self._forest.at(self._step_lane, time_ns)))

    def path_of(self, structure: Structure, event: Ints, time_ns: Ints) -> Ints:
        """Return the path that host events at these times are charged to. A node's is that of its forward op."""
        if not self.paths:
            return unset(len(event))
        events, links = structure.recording.events, structure.links
        lane = pick(events.lane, event, self._step_lane)
        own = self.on_lane(lane, time_ns)
        path = pick(self.path, np.where(own != NONE, own, self.on_lane(self._step_lane, time_ns)))
        ops = distinct(links.origin[links.origin != NONE])
        made_in = unset(len(events))
        made_in[ops] = self._path_at(events.lane[ops], events.start_ns[ops])
        node = pick(links.node, event)
        made_in = pick(made_in, pick(links.origin, node))
        opened_in_node = pick(events.start_ns, own) > pick(events.start_ns, node)
        return np.where((made_in != NONE) & ~opened_in_node, made_in, path)
