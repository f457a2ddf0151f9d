"""Finds a run for a route, or says why it cannot be used."""

from fastapi import HTTPException
from sqlalchemy.orm import Session

from backspan.server.runs.tables import Run


def find_run(session: Session, run_id: str) -> Run:
    run = session.get(Run, run_id)
    if run is None:
        raise HTTPException(404, "There is no such run. It may have been deleted.")
    return run


def find_ready_run(session: Session, run_id: str) -> Run:
    run = find_run(session, run_id)
    if run.status != "ready":
        raise HTTPException(
            409, f"The run could not be read: {run.error}" if run.error else "The run is still being read."
        )
    return run
