"""The route that replays a stored run with changes."""

from typing import Annotated

from fastapi import Query
from pydantic import StringConstraints

from backspan.analysis.replay.targets import GRAMMAR, MOST_SCALES, Scale, parse_scales
from backspan.analysis.replay.what_if import cannot_replay, what_if
from backspan.errors import InputError
from backspan.model.schedule import Schedule
from backspan.model.what_if import WhatIf
from backspan.server.auth.access import needs, router_for
from backspan.server.errors import GoneError
from backspan.server.runs.event_store import DamagedEventsError
from backspan.server.runs.large_reports import one_at_a_time
from backspan.server.runs.lookup import find_rank, find_ready_run
from backspan.server.runs.rebuilding import being_rebuilt, with_rebuild
from backspan.server.runs.report_store import TO_REBUILD, load_report
from backspan.server.services import Services
from backspan.server.web.dependencies import ServicesDep
from backspan.server.web.fields import RankQuery
from backspan.server.what_if import schedule_file

router = router_for("what-if")
_Scales = Annotated[
    list[Annotated[str, StringConstraints(max_length=4000)]],
    Query(max_length=MOST_SCALES, description=f"WHAT=FACTOR, which can be repeated. WHAT is {GRAMMAR}."),
]


@router.get("/runs/{run_id}/what-if", openapi_extra=needs("read"))
async def get_what_if(services: ServicesDep, run_id: str, scale: _Scales, rank: RankQuery = None) -> WhatIf:
    """Replay the run's steps with parts of them scaled, and predict the step."""
    scales = parse_scales(scale)
    return await one_at_a_time(lambda: _answer(services, run_id, scales, rank))


def _answer(services: Services, run_id: str, scales: list[Scale], rank: int | None) -> WhatIf:
    if schedule := with_rebuild(services, run_id, lambda: _schedule(services, run_id, rank)):
        return what_if(schedule, scales, rank)
    with services.database.read() as session:
        report = load_report(session, find_ready_run(session, run_id))
    if report.critical_path:
        raise InputError("The run is too large to replay on the server. Download it, and use `backspan what-if`.")
    raise cannot_replay(report)


def _schedule(services: Services, run_id: str, rank: int | None) -> Schedule | None:
    with services.database.read() as session:
        find_rank(session, run := find_ready_run(session, run_id), rank)
    if run.is_pruned:
        raise GoneError("Retention has dropped the run's trace, so it cannot be replayed. Its timings are kept.")
    if run.analysis_version == TO_REBUILD:
        raise being_rebuilt()
    try:
        with services.blobs.open_seekable(services.blobs.of_run(run_id, schedule_file.NAME)) as file:
            return schedule_file.read_schedule(file)
    except FileNotFoundError as error:
        raise DamagedEventsError from error
