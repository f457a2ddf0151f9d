"""Says what a schedule had to assume, for the critical path and for what-if answers."""

from backspan.model.schedule import Schedule


def assumptions(schedule: Schedule, rank: int) -> list[str]:
    steps, found = schedule.ranks[rank], []
    if any(one.inferred_waits for one in schedule.ranks):
        found.append(
            "Waits between streams were inferred from times, since the trace does not record them all. `backspan run` "
            "records them, and so does torch's profiler with `enable_cuda_sync_events`."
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
