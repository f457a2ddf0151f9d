"""What a rule yields: its advice, and a candidate finding that has yet to be graded."""

from dataclasses import dataclass

from backspan.analysis.intervals import Intervals
from backspan.findings.disturbance import Clock
from backspan.model.columns import NONE, Mask
from backspan.model.locations import Site
from backspan.model.schedule import Cause


@dataclass(frozen=True)
class Advice:
    """The text of a finding. `cure` says what to change, and `before` and `after` show it as code.

    A rule fits it to the run with `dataclasses.replace`, so compare advice by its `kind`.
    """

    kind: str
    title: str
    cure: str
    before: str
    after: str
    caveats: tuple[str, ...] = ()
    # Kinds of finding that are symptoms of this one. They are dropped when this one is more severe than `info`.
    explains: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fix:
    """What a cure takes out of the steps, so that a replay can tell what they gain."""

    # Pieces of the ledger. On a device, the host's time in their ops goes too, unless the cure `keeps_launches`.
    pieces: Mask | None = None
    # The host's own time in these spans, and its time outside ops on these sites.
    host: Intervals | None = None
    python_at: tuple[int, ...] = ()
    cause: Cause | None = None
    # The share of all that which goes. By default it is as much as makes the candidate's `recoverable_us`.
    share: float | None = None
    keeps_launches: bool = False
    # For each event, whether it is a call that no longer waits for the device.
    syncs: Mask | None = None


@dataclass
class Candidate:
    advice: Advice
    # The time that the fix could save in an unprofiled step. None if the problem is not one of time.
    recoverable_us: float | None
    # The sentences that support it, which become `Finding.evidence`.
    facts: list[str]
    site: int = NONE
    # The name of an event for the timeline to search for. Without one, the timeline searches for the site.
    name: str | None = None
    # The finding is an alarm, which is any severity above `info`, if it could save at least this share of the step.
    alarm_share: float = 0.1
    caveats: tuple[str, ...] = ()
    # Replaces the usual step time, for an estimate that refers to a longer mean step.
    step_us: float | None = None
    # Replaces `site`, for a line that the capture observed and that may run no op in the steps.
    at: Site | None = None
    # Only a general finding has these sites. It gives way to an alarm at any of them that names a cause.
    general_at: frozenset[int] = frozenset()
    # The clock whose times are its only evidence, so that other load could fake it. None if counts or shapes show it.
    timed_by: Clock | None = None
    # Without it, the replay takes `recoverable_us` out of the finding's line.
    fix: Fix | None = None
    # These two are the replay's. A candidate is hidden if the step gains much less than the work that it saves.
    is_hidden: bool = False
    before_replay: "Candidate | None" = None


# In `Advice.explains`, this stands for every general finding.
GENERAL = "general"
# An `alarm_share` that no finding can reach.
NEVER = 2.0
# The `name` to use when no event is at fault, so that the timeline shows the whole step.
FIRST_STEP = "Step 1"
