"""Schemathesis, on a service that has no worker and allows no alerts, so that nothing it submits is run or sent."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import claim_job
from support.pictures import TRAINING, trace_of

pytestmark = pytest.mark.slow
CONFIG = """
[parameters]
"path.run_id" = "{run}"
"path.job_id" = "{job}"
"path.token" = "{attempt}"

[phases.coverage]
unexpected-methods = []
"""


def test_no_generated_request_gives_a_server_error(new_service, is_team, tmp_path):
    # The fuzzer would find and revoke a token that is in the database.
    worker_token = "not-in-the-database"
    with new_service("--no-worker", lease_s=600, worker_token=worker_token, alert_hosts="[]") as service:
        run, job = service.upload(trace_of(TRAINING))["id"], service.submit(script="pass")
        attempt = claim_job(service.client(worker_token), job)["attempt"]
        (tmp_path / "schemathesis.toml").write_text(CONFIG.format(run=run, job=job, attempt=attempt))
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/api/openapi.json"]
        # PostgreSQL refuses more values than SQLite, so it gets the boundary cases.
        phase = "coverage" if is_team else "fuzzing"
        command += ["--checks=not_a_server_error", f"--phases={phase}", "--max-examples=8", "--seed=1"]
        command += ["--generation-database=none", "--suppress-health-check=all", "--no-color"]
        last = "^(delete_run|finish_attempt)$"
        for token, *selection in (
            (worker_token, "--include-tag=workers", f"--exclude-operation-id-regex={last}"),
            (service.token, "--exclude-tag=workers", f"--exclude-operation-id-regex={last}"),
            (worker_token, "--include-operation-id=finish_attempt"),
            (service.token, "--include-operation-id=delete_run"),
        ):
            done = subprocess.run(
                [*command, *selection, "--header", f"Authorization: Bearer {token}"],
                cwd=tmp_path,
                capture_output=True,
                text=True,
                timeout=400,
            )
            assert done.returncode == 0, done.stdout + done.stderr
