"""Says what a schedule had to assume, for the critical path and for what-if answers."""

from backspan.model.schedule import Schedule

_NOTABLE_SHARE = 0.05


def assumptions(schedule: Schedule, rank: int) -> list[str]:
    steps, found = schedule.ranks[rank], []
    if any(one.inferred_waits for one in schedule.ranks):
        found.append(
            "Waits between streams were inferred from times, since the trace does not record them all. `backspan run` "
            "records them, and so does torch's profiler with `enable_cuda_sync_events`."
        )
    if (share := max(one.guessed_waits for one in schedule.ranks)) >= _NOTABLE_SHARE:
        found.append(
            f"For up to {share:.0%} of a rank's steps no op ran beside a collective, and the trace does not show "
            "whether the host waited for it or ran Python. `backspan run` tells them apart where the script's own "
            "line calls `wait`."
        )
    if steps.has_lone_collectives:
        which = (
            "Some collectives could not be matched" if len(schedule.ranks) > 1 else "The path stays within this rank"
        )
        found.append(
            f"{which}. The time of a collective or a receive then includes any wait for other ranks, and a replay "
            "keeps it as it was recorded."
        )
    return found
