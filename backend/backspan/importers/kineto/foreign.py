"""Holds the spans whose category Backspan does not know, and tells whether they are a device's work."""

import re
from dataclasses import dataclass

import numpy as np

from backspan.model.columns import Columns, Ints
from backspan.model.text import shortened

_DEVICE_CATEGORY = r"kernel|device|stream|(^|_)([a-bd-z]pu|mlu|gcu|mtia|privateuse1)(_|$)"
_MOST_NAMED, _NAME_CHARS = 3, 60


@dataclass
class ForeignSpans(Columns):
    name: Ints  # Indexes into `Interner.foreign_names`.
    place: Ints  # Indexes into `Interner.places`.
    start_ns: Ints
    end_ns: Ints


def unread_device_work(
    spans: ForeignSpans,
    names: list[tuple[str, str]],
    places: list[tuple[str, str]],
    lanes: list[tuple[str, str, bool]],
    process_names: dict[str, str],
) -> str | None:
    """Describe the spans that look like a device's work, or return None if there are none.

    They do if their category says so or they lie on a device. So do all outside the host, if no device is known.
    """
    hosts, devices = ({pid for pid, _, on_device in lanes if on_device == wanted} for wanted in (False, True))
    keys, counts = np.unique(spans.name.astype(np.int64) * len(places) + spans.place, return_counts=True)
    found: dict[str, int] = {}
    for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
        (category, _), (pid, _) = names[key // len(places)], places[key % len(places)]
        if re.search(_DEVICE_CATEGORY, category) or (pid not in hosts and (pid in devices or not devices)):
            where = f"the category `{category}`" if category else f"the process `{process_names.get(pid, pid)}`"
            found[where] = found.get(where, 0) + count
    largest = sorted(found, key=found.__getitem__, reverse=True)[:_MOST_NAMED]
    listed = " and ".join(shortened(where, _NAME_CHARS) for where in largest)
    return f"{sum(found.values()):,} events in {listed}" if found else None
