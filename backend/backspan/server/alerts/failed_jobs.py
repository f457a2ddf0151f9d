"""The alert for a job that failed or ran out of time."""

import re

from sqlalchemy.orm import Session

from backspan.server.alerts.outbox import raise_alert
from backspan.server.jobs.tables import JobRecord

# The worker makes the paths of the job's own files relative, which tells them from a library's.
_OWN_FRAME = re.compile(r'^ +File "([^/<"\n][^"\n]*)", line (\d+)', re.MULTILINE)


def alert_if_failed(job: JobRecord) -> None:
    """Call this only once the job's secrets are masked in its error and its traceback."""
    what = {"failed": "failed", "timed_out": "timed out"}.get(job.status)
    if what is None:
        return
    session = Session.object_session(job)
    assert session is not None
    frames = _OWN_FRAME.findall(job.traceback or "")
    facts = {
        "Line": frames and ":".join(frames[-1]),
        "Commit": job.git_commit,
        "Submitted by": job.submitted_by,
        "Worker": job.worker,
    }
    # The error comes last, since a long text loses its end.
    lines = [*(f"{name}: {value}" for name, value in facts.items() if value), job.error or "It gave no reason."]
    title = f"Job {what}: {job.name}"
    raise_alert(session, job.project_id, "job_failed", job.id, title, "\n".join(lines), f"/jobs/{job.id}")
