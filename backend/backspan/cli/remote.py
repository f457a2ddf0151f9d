"""Follows a job on a service until it ends, and prints its result."""

import sys
import time
from typing import Any

import typer

from backspan.cli.job_status import StatusLine
from backspan.remote.client import Client, ServerError
from backspan.render.table_choice import DEFAULT_TABLE, TableChoice

# How long the service may be unreachable before we stop waiting for it to restart.
_MAX_OUTAGE_S = 60


def follow_job(client: Client, job_id: str, *, show_log: bool) -> Any:
    """Poll the job until it has ended, and return it. Polling continues through a restart of the service."""
    with StatusLine() as status:
        return _poll(client, job_id, status if show_log else None)


def _poll(client: Client, job_id: str, status: StatusLine | None) -> Any:
    cursor, last_reply_s = 0, time.monotonic()
    while True:
        try:
            job = client.get(f"/jobs/{job_id}")
            log: Any = client.get(f"/jobs/{job_id}/log", after=cursor) if status else {"text": "", "cursor": 0}
        except ServerError as error:
            if not error.may_pass:
                raise
            if time.monotonic() - last_reply_s > _MAX_OUTAGE_S:
                raise ServerError(f"{error} The job is kept, and runs when the service is back.") from error
        else:
            cursor, last_reply_s = log["cursor"], time.monotonic()
            if status:
                status.show(job, log["text"])
            if job["status"] not in ("queued", "running"):
                return job
        time.sleep(0.5)


def wait_and_print_result(client: Client, job_id: str, as_json: bool, table: TableChoice = DEFAULT_TABLE) -> None:
    """Show the job's log, then print its report, comparison or bench. Ctrl-C cancels the job."""
    import msgspec

    from backspan.model.stored_reports import open_report
    from backspan.render.terminal.report import print_reports

    try:
        job = follow_job(client, job_id, show_log=True)
    except KeyboardInterrupt:
        client.post(f"/jobs/{job_id}/cancel")
        job = follow_job(client, job_id, show_log=False)
    if job["status"] != "succeeded":
        kept = f"\nWhat it ran until then is at {client.url}/runs/{job['run_id']}" if job["run_id"] else ""
        print(f"backspan: {job['error']}{kept}", file=sys.stderr)
        raise typer.Exit(1)
    if job.get("bench"):
        from backspan.render.terminal.bench import print_bench

        print_bench(client.get(f"/jobs/{job_id}/bench"), as_json)
        print(f"Strategies: {client.url}/jobs/{job_id}/strategies", file=sys.stderr)
        return
    for run_id in filter(None, (job["base_run_id"], job["run_id"])):
        client.wait_for_run(run_id)
    if job["base_run_id"]:
        from backspan.comparison.schema import Comparison
        from backspan.render.terminal.comparison import print_comparison

        reply = client.get("/compare", base=job["base_run_id"], new=job["run_id"])
        print_comparison(msgspec.convert(reply, Comparison), as_json)
        print(f"Comparison: {client.url}/compare?runs={job['base_run_id']},{job['run_id']}", file=sys.stderr)
        return
    print_reports([(job["name"], open_report(client.get(f"/runs/{job['run_id']}/report")))], as_json, table)
    print(f"Run: {client.url}/runs/{job['run_id']}", file=sys.stderr)
