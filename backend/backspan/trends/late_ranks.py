"""Finds the ranks that the others wait for.

Collectives make all ranks' steps equally long, and machines' clocks differ. So what is compared is the time that each
rank spends outside backward passes and collectives, which are where a rank that is ahead waits.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator

from backspan.model.units import duration
from backspan.model.watch import CodePlace, RankStatus, WatchFinding

_LEAST_SHARE, _HIGH_SHARE = 0.1, 0.25
_LEAST_SAMPLES = 50
_MOST_NAMED = 8


def lags_us(statuses: list[RankStatus]) -> dict[int, float]:
    """Return by how much each rank's own time in a step exceeds that of the median rank, the quicker one of two."""
    own = {one.rank: share * _step_us(one) for one in statuses if (share := _own_share(one)) is not None}
    median = statistics.median_low(own.values()) if own else 0
    return {rank: us - median for rank, us in own.items()} if len(own) > 1 else {}


def find_late_ranks(statuses: list[RankStatus]) -> Iterator[WatchFinding]:
    sampled = sorted((one for one in statuses if _own_share(one) is not None), key=lambda one: _own_share(one) or 0)
    if len(sampled) < 2:
        return
    usual, lags = sampled[(len(sampled) - 1) // 2], lags_us(statuses)
    for status in sampled[: -_MOST_NAMED - 1 : -1]:
        excess = (_own_share(status) or 0) - (_own_share(usual) or 0)
        error = math.sqrt(sum(0.25 / _samples(one) for one in (status, usual)))
        step_us, usual_step_us = _step_us(status), _step_us(usual)
        # Ranks whose steps differ in length do not wait for each other.
        is_coupled = abs(step_us - usual_step_us) < 0.1 * step_us
        theirs = {(era.first_step, era.count): era.share for era in usual.own_time}
        both = [(era.share, theirs[key]) for era in status.own_time if (key := (era.first_step, era.count)) in theirs]
        late = sum(ours - other > _LEAST_SHARE / 2 for ours, other in both)
        if is_coupled and excess > max(_LEAST_SHARE, 4 * error) and late >= max(2, len(both) / 3):
            place, lag_us = _line_of_lag(status, usual, lags[status.rank])
            yield WatchFinding(
                "late_rank",
                "high" if excess >= _HIGH_SHARE else "medium",
                f"Rank {status.rank} is often late, by {duration(lag_us)} a step",
                [
                    f"It works by itself for {_own_share(status):.0%} of a step, and the median rank for "
                    f"{_own_share(usual):.0%}. The rest is backward passes and collectives, where ranks wait.",
                    f"It was late in {late} of {len(both)} parts of the job, on {status.host}.",
                ],
                "Give this rank no more work than the others, and check its share of the data and its machine.",
                recoverable_us=lag_us,
                share=min(lag_us / step_us, 1.0),
                ranks=[status.rank],
            ).at(place)


def _samples(status: RankStatus) -> int:
    return sum(era.samples for era in status.own_time)


def _step_us(status: RankStatus) -> float:
    return sum(era.count * era.mean_step_us for era in status.own_time) / sum(era.count for era in status.own_time)


def _own_share(status: RankStatus) -> float | None:
    total_us = sum(era.count * era.mean_step_us for era in status.own_time)
    if _samples(status) < _LEAST_SAMPLES or total_us <= 0:
        return None
    return sum(era.count * era.mean_step_us * era.share for era in status.own_time) / total_us


def _line_of_lag(late: RankStatus, usual: RankStatus, lag_us: float) -> tuple[CodePlace | None, float]:
    """Return the line and its lag. That exceeds the rank's if the other rank is late too, at other times."""
    theirs = defaultdict(float, {(one.place.file, one.place.line): one.us for one in usual.own_lines})
    excess = {one.place: one.us - theirs[one.place.file, one.place.line] for one in late.own_lines}
    place = max(excess, key=excess.__getitem__, default=None)
    return (place, max(excess[place], lag_us)) if place and excess[place] > lag_us / 2 else (None, lag_us)
