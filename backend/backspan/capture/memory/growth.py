"""Finds the collections that grow in every detail step, and the lines that add to them."""

import sys
import traceback
from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise

from backspan.capture.memory.holders import (
    Holder,
    find_holders,
    grown_since,
    latest_items,
    length_of,
    object_bytes,
    tensors_held,
)
from backspan.capture.memory.storages import storages_of
from backspan.capture.observers.base import Observer
from backspan.model.locations import Site
from backspan.model.observed.all import Observed
from backspan.model.observed.memory import GrownVariable

_MOST_FOLLOWED = 64
_LEAST_BYTES = 64 << 10


@dataclass
class _Followed:
    holder: Holder
    # Its length at each boundary.
    lengths: list[int] = field(default_factory=list)
    label: int | None = None


class GrowthObserver(Observer):
    subject = "which variables grow"

    def _reset(self) -> None:
        self.follows_lines = False
        self._followed: list[_Followed] | None = None
        # Those whose line is still to be found.
        self._open: list[_Followed] = []

    def detail_boundary(self) -> None:
        if self._followed is None:
            frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
            grown = grown_since(find_holders(frames, self.parts.files), self.parts.earlier_lengths)
            self._followed = [_Followed(holder) for holder in grown[:_MOST_FOLLOWED]]
        for one in self._followed:
            one.lengths.append(length_of(one.holder.value))
        self._open = [one for one in self._followed if one.label is None]
        self.follows_lines = bool(self._open)

    def line_ended(self, label: int) -> None:
        for one in self._open:
            if one.label is None and length_of(one.holder.value) > one.lengths[-1]:
                one.label = label

    def add_to(self, observed: Observed) -> None:
        sites = {label: Site(*site) for (site, *_), label in self.parts.labels.ids.items() if site}
        for one in self._followed or ():
            count = min((late - early for early, late in pairwise(one.lengths)), default=0)
            if count <= 0 or length_of(collection := one.holder.value) < 2 * count:
                continue
            # The program's variables may still refer to the latest items, so those of the step before are measured.
            objects = object_bytes(collection, count, skip=count)
            held = (pair for it in tensors_held(latest_items(collection, count)) for pair in storages_of(it).items())
            tensors = sum(storage.nbytes() for storage in dict(held).values())
            if objects + tensors >= _LEAST_BYTES:
                most_items = collection.maxlen if isinstance(collection, deque) else None
                site = None if one.label is None else sites.get(one.label)
                observed.memory.growing.append(GrownVariable(one.holder.name, site, tensors, objects, most_items))
