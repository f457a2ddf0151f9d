"""Finds which events contain which."""

import numpy as np

from backspan.model.columns import NONE, Ints, Mask, pick, row_numbers, rows_of, unset
from backspan.model.recording import Events, Frames


class Forest:
    """The nesting of the `members` among the events, lane by lane. Events that partly overlap are siblings."""

    def __init__(self, events: Events | Frames, members: Mask) -> None:
        self._events = events
        self._rows = rows = rows_of(members)
        self.parent: Ints = unset(len(events))
        lane, parent, end_ns = events.lane.take(rows), self.parent, events.end_ns
        follows = lane[1:] == lane[:-1]
        rows, guess = rows[1:][follows], rows[:-1][follows]
        # Each event's parent starts as its predecessor, and moves up to that one's parent until it contains the event.
        while len(rows):
            parent.put(rows, guess)
            is_outside = (guess != NONE) & (end_ns.take(guess) < end_ns.take(rows))
            rows, guess = rows.compress(is_outside), parent.take(guess.compress(is_outside))

    def nearest(self, wanted: Mask) -> Ints:
        """Return, for each event, itself if it is wanted, and otherwise its nearest wanted ancestor or -1."""
        # This is pointer jumping: wanted events and roots point at themselves, and each round doubles the distance
        # climbed.
        found = np.where(wanted | (self.parent == NONE), row_numbers(len(wanted)), self.parent)
        while not np.array_equal(further := found.take(found), found):
            found = further
        np.putmask(found, ~wanted.take(found), NONE)
        return found

    def inside(self, wanted: Mask) -> Mask:
        """Return which events are wanted or lie inside a wanted one."""
        return self.nearest(wanted) != NONE if wanted.any() else wanted

    def outermost(self, wanted: Mask) -> Ints:
        """Return, for each event, the outermost wanted event among itself and its ancestors."""
        return self.nearest(wanted & (pick(self.nearest(wanted), self.parent) == NONE))

    def depth(self) -> Ints:
        depth: Ints = (self.parent != NONE).astype(np.int32)
        above = self.parent
        while (above != NONE).any():
            depth, above = depth + pick(depth, above, 0), pick(above, above)
        return depth

    def at(self, lane: Ints | int, time_ns: Ints) -> Ints:
        """Return the innermost member that is running at each time on the given lane."""
        events = self._events
        lanes = np.broadcast_to(lane, time_ns.shape)
        member_lane = events.lane[self._rows]
        found = unset(len(time_ns))
        for one in np.flatnonzero(np.bincount(lanes[lanes != NONE])).astype(member_lane.dtype):
            rows = self._rows[np.searchsorted(member_lane, one) : np.searchsorted(member_lane, one, "right")]
            asked = lanes == one
            found[asked] = pick(rows, np.searchsorted(events.start_ns[rows], time_ns[asked], "right") - 1)
        open_ = rows_of(found != NONE)
        guess = found.take(open_)
        while len(open_):
            has_ended = (guess != NONE) & (events.end_ns.take(guess) <= time_ns.take(open_))
            open_, guess = open_.compress(has_ended), self.parent.take(guess.compress(has_ended))
            found.put(open_, guess)
        return found
