"""The alert for a job that failed or ran out of time."""

from sqlalchemy.orm import Session

from backspan.server.alerts.outbox import raise_alert
from backspan.server.jobs.tables import JobRecord


def alert_if_failed(job: JobRecord) -> None:
    """Call this once the job's own secrets are masked in its error, which names the script's line if there is one."""
    what = {"failed": "failed", "timed_out": "timed out"}.get(job.status)
    if what is None:
        return
    session = Session.object_session(job)
    assert session is not None
    facts = {"Commit": job.git_commit, "Submitted by": job.submitted_by, "Worker": job.worker}
    lines = [job.error or "It gave no reason.", *(f"{name}: {value}" for name, value in facts.items() if value)]
    raise_alert(
        session, job.project_id, "job_failed", job.id, f"Job {what}: {job.name}", "\n".join(lines), f"/jobs/{job.id}"
    )
