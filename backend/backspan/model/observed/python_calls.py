"""What the time between ops was spent on."""

from dataclasses import dataclass, field

from backspan.model.locations import Site

# The `name` of a collection that no line asked for.
COLLECTION = "garbage collection"


@dataclass
class TimedCall:
    """One line's calls of one function outside the program. The lists have an entry for each detail step."""

    site: Site
    # Such as `json.dumps`. It is empty for the line's own time, which is kept only while a loader fetches.
    name: str
    in_loader: bool
    calls: list[int]
    # Without the tracer's own time, and the number of events for which the interpreter called the tracer meanwhile.
    duration_ns: list[int]
    events: list[int]


@dataclass
class PythonCalls:
    timed: list[TimedCall] = field(default_factory=list)
    # The lines that name an array, or a function on arrays, whose use the interpreter does not report as a call.
    array_uses: list[tuple[Site, str]] = field(default_factory=list)
    # The lines that call a `wait`, as for an asynchronous collective. A trace does not show those calls.
    waits: list[Site] = field(default_factory=list)
