"""Makes the Recording of a file that has memory and no trace."""

import numpy as np

from backspan.model.columns import no_ints
from backspan.model.recording import Events, Kind, Lane, Recording, Steps


def stepless_recording(span_ns: int = 0) -> Recording:
    """Return a recording whose only event, and only step, spans its time."""
    zero, end_ns = np.zeros(1, np.int64), np.array([max(span_ns, 1)])
    events = Events(np.array([Kind.RANGE]), zero, zero, zero.copy(), end_ns, *(no_ints() for _ in range(4)))
    return Recording(events, ["Recording"], [], [Lane("Host")], Steps(zero.copy(), end_ns.copy(), 0), has_steps=False)
