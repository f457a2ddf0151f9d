"""Lets only one request at a time work on large reports, each of which takes hundreds of megabytes in memory."""

from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar
from sqlalchemy import func, select

from backspan.server.runs.tables import RankRecord, StepRecord, TimingRecord
from backspan.server.services import Services

_Result = TypeVar("_Result")
# A row takes about as much memory as this many of its per-step values.
_ROW_VALUES = 20
# A report with this many values takes about 20 MB of memory.
_LARGE_VALUES = 250_000
_large: RunVar[CapacityLimiter] = RunVar("large reports")
_short: RunVar[CapacityLimiter] = RunVar("short reports")
_MOST_SHORT = 4


async def with_reports(
    services: Services, run_ids: list[str], rank: int | None, work: Callable[[], _Result]
) -> _Result:
    """Run `work` on a thread, and one at a time if these runs' reports are large.

    A waiting request holds no thread, so small requests can pass it.
    """
    values = await to_thread.run_sync(lambda: sum(_values(services, run_id, rank) for run_id in run_ids))
    return await one_at_a_time(work) if values > _LARGE_VALUES else await to_thread.run_sync(work)


async def one_at_a_time(work: Callable[[], _Result]) -> _Result:
    if _large.get(None) is None:
        _large.set(CapacityLimiter(1))
    return await to_thread.run_sync(work, limiter=_large.get())


async def few_at_a_time(work: Callable[[], _Result]) -> _Result:
    """Run work on short reports, which never waits for a whole one. With many steps even a short report is large."""
    if _short.get(None) is None:
        _short.set(CapacityLimiter(_MOST_SHORT))
    return await to_thread.run_sync(work, limiter=_short.get())


def _values(services: Services, run_id: str, rank: int | None) -> int:
    which = (
        select(func.min(RankRecord.rank)).where(RankRecord.run_id == run_id).scalar_subquery() if rank is None else rank
    )
    with services.database.read() as session:
        rows, steps = (
            session.scalar(select(func.count()).where(table.run_id == run_id, table.rank == which)) or 0
            for table in (TimingRecord, StepRecord)
        )
    return rows * (_ROW_VALUES + steps)
