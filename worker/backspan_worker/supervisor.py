"""Takes one job from its claim to its result."""

import json
import logging
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from backspan import job_code, launch
from backspan.capture.options import Options, Target
from backspan.capture.request import Request
from backspan.client import Client, ServerError
from backspan.repeats import Repeats, target_of
from backspan_worker import guardian
from backspan_worker.lease import Lease

_log = logging.getLogger(__name__)


def run_job(client: Client, job_id: str, stop: threading.Event) -> None:
    """Run the job if it can still be claimed. If `stop` is set meanwhile, hand it back for another attempt."""
    try:
        claim = client.post(f"/jobs/{job_id}/claim", {"worker": socket.gethostname()})
    except ServerError as error:
        if error.status in (404, 409):
            return
        raise
    with Lease(client, claim["attempt"], claim["lease_s"]) as lease:
        try:
            with tempfile.TemporaryDirectory(prefix="backspan-job-", ignore_cleanup_errors=True) as scratch:
                result = _attempt(client, claim, lease, Path(scratch).resolve(), stop)
        except ServerError as error:
            result = {"status": "lost" if error.may_pass else "failed", "error": str(error)}
        except OSError as error:
            _log.exception("Job %s could not be run", job_id)
            result = {"status": "failed", "error": f"The worker could not run the job: {error}"}
    if not lease.lost:
        client.request("POST", f"/attempts/{claim['attempt']}/finish", json=result)


def _attempt(client: Client, claim: Any, lease: Lease, scratch: Path, stop: threading.Event) -> dict[str, Any]:
    attempt = f"/attempts/{claim['attempt']}"
    job_code.unpack(client.request("GET", f"{attempt}/code").content, scratch / guardian.CODE)
    capture = dict(claim["capture"])
    seed, count, against = capture.pop("seed"), capture.pop("repeats", None), capture.pop("against", None)
    targets = [Target.parse(claim["target"], claim["args"], is_module=claim["is_module"])]
    targets += [] if against is None else [target_of(against)]
    plan, deadline = Repeats(len(targets), count, scratch), time.monotonic() + claim["timeout_s"]
    for variant, path in plan.order():
        request = Request(targets[variant], Options(**capture), str(path), seed)
        if interruption := _execute(claim, request, deadline, lease, scratch, stop):
            return interruption
        returncode = scratch / guardian.RETURNCODE
        if not returncode.exists():
            return {"status": "failed", "error": "The job's process could not be started or watched. See the log."}
        outcome = launch.read_outcome(scratch, int(returncode.read_text()))
        returncode.unlink()
        if not plan.add(variant, path, outcome):
            break
    run = None
    for variant in (variant for variant in reversed(range(len(targets))) if plan.files[variant]):
        # Waiting keeps the server's work on this run from disturbing the next job's timings.
        run_id = client.upload(f"{attempt}/run", plan.join(variant), params={"base": bool(variant)})
        run = client.wait_for_run(run_id, lambda: stop.is_set() or lease.lost)
        if run["status"] == "failed":
            break
    if run is None or outcome.status != "done":
        missing = "ModuleNotFoundError" in outcome.message
        hint = ". If it is your own, send its folder with `backspan submit --folder`." if missing else ""
        traceback = outcome.traceback.replace(f"{scratch / guardian.CODE}/", "")
        return {"status": "failed", "error": outcome.message + hint, "traceback": traceback or None}
    if run["status"] == "failed":
        return {"status": "failed", "error": run["error"]}
    return {"status": "succeeded"}


def _execute(
    claim: Any, request: Request, deadline: float, lease: Lease, scratch: Path, stop: threading.Event
) -> dict[str, Any] | None:
    """Run the script to its end, or return why it was stopped."""
    command = launch.capture_command(request, scratch)
    (scratch / guardian.ENVIRONMENT).write_text(json.dumps({**launch.capture_environment(), **claim["env"]}))
    interruption = None
    with subprocess.Popen(
        [sys.executable, "-m", guardian.__name__, str(scratch), *command],
        cwd=scratch,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        reader = threading.Thread(target=lease.log.read_from, args=[process.stdout.fileno()], daemon=True)
        reader.start()
        while process.poll() is None and interruption is None:
            if stop.wait(0.1) or lease.lost:
                interruption = {"status": "returned", "error": "The worker was stopped."}
            elif lease.cancelled:
                interruption = {"status": "cancelled"}
            elif time.monotonic() > deadline:
                interruption = {
                    "status": "timed_out",
                    "error": f"The job ran past its timeout of {claim['timeout_s']:g} s.",
                }
        process.terminate()
        process.wait()
        reader.join(5)
    return interruption
