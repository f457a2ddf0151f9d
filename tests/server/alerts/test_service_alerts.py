"""Alerts from a real service."""

import json
import subprocess
import sys

import pytest

from backspan.masking import MASK
from support.commands import until
from support.inboxes import SECRET

pytestmark = pytest.mark.slow
FAILING = "import os, ipaddress\ndef connect():\n    ipaddress.ip_address(os.environ['API_KEY'])\nconnect()\n"


def test_a_failed_job_and_a_regression_are_each_told_once_across_a_crash(new_service, inbox):
    def listed():
        return service.owner.get("/destinations?project=p").json()["items"][0]

    with new_service(alert_hosts=json.dumps([inbox.host])) as service:
        manager = service.new_user("ada", p="manager")
        manager.post("/destinations?project=p", json={"name": "hook", "address": inbox.webhook}).raise_for_status()
        inbox.status = 503
        job = service.submit(script=FAILING, target="train.py", project="p", env={"API_KEY": "plain-words"})
        assert service.ended_job(job)["status"] == "failed"
        service.owner.post(f"/jobs/{service.submit(script='pass', project='p', pool='none')}/cancel").raise_for_status()
        until(lambda: listed()["last_delivery"], "the refusal")
        # No retry may be under way at the crash, since its outcome would be unknown.
        postpone = "update alert_deliveries set due_at = '2999-01-01 00:00:00' where token is null returning id"
        until(lambda: service.sql(postpone), "the wait for a retry")
        service.kill()
        service.sql("update alert_deliveries set due_at = created_at")
        inbox.status, inbox.requests[:] = 200, []
        service.start()
        service.add_runs("p", [100, 101, 99, 100, 102, 98, 130, 131, 129], name="train")
        until(lambda: len(inbox.requests) >= 2 and not listed()["waiting"], "both messages")
        assert inbox.titles == ["[p] Job failed: train", "[p] Regression: train"]
        failure = inbox.requests[0].json
        assert failure["message"].startswith("Line: train.py:3\n")
        assert f"The script raised ValueError: '{MASK}' does not appear" in failure["message"]
        assert failure["link"] == f"{service.url}/jobs/{job}"
        assert "plain-words" not in str(failure)
    assert SECRET not in service.log.read_text()


def test_neither_the_server_nor_the_command_line_imports_apprise():
    code = "import sys, backspan.cli.app, backspan.server.app; sys.exit('apprise' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
