"""What each check of the general finding yields."""

from dataclasses import dataclass
from typing import ClassVar

from backspan.findings.candidate import Advice
from backspan.findings.general.step_work import Group


@dataclass
class Suspect:
    # Work with less than this share of the profiled step is not mentioned.
    LISTED_SHARE: ClassVar = 0.15

    advice: Advice
    # The work at fault. No later check may blame it again.
    groups: list[Group]
    site: int
    recoverable_us: float
    facts: list[str]
    # A cause that is not known needs a larger share than a named one to be an alarm.
    alarm_share: float = 0.25
    # Whether the facts give a least time. The line's own would then be a second, different figure.
    states_bound: bool = False
    # Whether shapes or counts show the fault. If not, it rests on times alone.
    is_counted: bool = False
