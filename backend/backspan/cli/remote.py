"""Follows a job on a service until it ends, and prints its result."""

import sys
import time
from typing import Any

import typer

from backspan.cli.job_status import StatusLine
from backspan.errors import CommandError, FailureKind
from backspan.remote.client import Client, ServerError
from backspan.render.table_choice import DEFAULT_TABLE, TableChoice

# How long the service may be unreachable before we stop waiting for it to restart.
_MAX_OUTAGE_S = 60
_EXIT_STATUSES = {"refused": 2, "undecided": 3}
_INTERRUPTED = 130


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


def wait_and_print_result(
    client: Client, job_id: str, as_json: bool, table: TableChoice = DEFAULT_TABLE, *, markdown: bool = False
) -> None:
    """Show the job's log, then print its report, comparison or bench, and exit as its gate decided. Ctrl-C cancels."""
    from backspan.model.stored_reports import open_report
    from backspan.render.terminal.report import print_reports

    failed = 1
    kind: FailureKind = "job"
    try:
        job = follow_job(client, job_id, show_log=True)
    except KeyboardInterrupt:
        client.post(f"/jobs/{job_id}/cancel")
        job = follow_job(client, job_id, show_log=False)
        failed, kind = _INTERRUPTED if job["gate"] else failed, "interrupted"
    result = job["decision"] and job["decision"]["result"]
    exit_status = 0 if job["status"] == "succeeded" else _EXIT_STATUSES.get(result, failed)
    if exit_status and result in (None, "refused"):
        runs = [f"{client.url}/runs/{job['run_id']}"] if job["run_id"] else []
        kept = f"\nWhat it ran until then is at {runs[0]}" if runs else ""
        kind = "input" if result else "script" if job["traceback"] else kind
        raise CommandError(kind, f"{job['error']}{kept}", exit_status, traceback=job["traceback"] or "", runs=runs)
    if job["bench"]:
        from backspan.render.terminal.bench import print_bench

        print_bench(client.get(f"/jobs/{job_id}/bench"), as_json)
        print(f"Strategies: {client.url}/jobs/{job_id}/strategies", file=sys.stderr)
    elif job["base_run_id"]:
        _print_comparison(client, job, exit_status, as_json=as_json, markdown=markdown, brief=table.is_brief)
    else:
        client.wait_for_run(job["run_id"])
        link, report = f"{client.url}/runs/{job['run_id']}", open_report(client.get(f"/runs/{job['run_id']}/report"))
        print_reports([(link if table.is_brief else job["name"], report)], as_json, table)
        print(f"Run: {link}", file=sys.stderr)
    if exit_status:
        raise typer.Exit(exit_status)


def _print_comparison(
    client: Client, job: Any, exit_status: int, *, as_json: bool, markdown: bool, brief: bool
) -> None:
    import msgspec

    from backspan.cli.gating import show_gated
    from backspan.comparison.gate import GateResult
    from backspan.comparison.schema import Comparison

    base, new = (client.wait_for_run(job[name])["id"] for name in ("base_run_id", "run_id"))
    comparison = msgspec.convert(client.get("/compare", base=base, new=new), Comparison)
    decided = job["decision"] and GateResult(job["decision"]["result"], job["decision"]["message"], exit_status)
    print(f"Comparison: {client.url}/compare?runs={base},{new}", file=sys.stderr)
    show_gated(comparison, decided, as_json=as_json, markdown=markdown, brief=brief)
