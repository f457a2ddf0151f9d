"""What the service does with watched ranks' reports."""

import json
import re
from dataclasses import replace

import pytest

from backspan.model.watch import CodePlace
from support.commands import until
from support.inboxes import HttpInbox
from support.watched import BACKWARD, as_json, at, send_report, simulated_report, tracked, usual

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_inbox():
    with HttpInbox() as running:
        yield running


@pytest.fixture
def inbox(shared_inbox):
    shared_inbox.requests.clear()
    return shared_inbox


@pytest.fixture(scope="module")
def service(starter, tmp_path_factory, shared_inbox):
    hosts = json.dumps([shared_inbox.host])
    with starter(tmp_path_factory.mktemp("watches"), "--no-worker", alert_hosts=hosts) as running:
        yield running


def test_a_late_report_replaces_no_newer_one_and_a_job_can_be_deleted(service):
    newer = simulated_report(tracked(200, lambda *_: usual()), sequence=2, ending="ended")
    watch_id = send_report(service.owner, newer, "order")["id"]
    assert send_report(service.owner, simulated_report(), "order")["id"] == watch_id
    assert send_report(service.owner, simulated_report(), "another")["id"] != watch_id
    (listed,) = service.owner.get("/watches", params={"project": "order"}).json()["items"]
    assert (listed["id"], listed["steps"], listed["state"]) == (watch_id, 200, "ended")
    assert service.owner.post(f"/watches/{watch_id}/captures").status_code == 409
    assert service.owner.get(f"/watches/{watch_id}", params={"rank": 5}).status_code == 404
    assert service.owner.delete(f"/watches/{watch_id}").status_code == 204
    assert service.owner.get(f"/watches/{watch_id}").status_code == 404


def test_all_ranks_get_one_request_until_they_have_answered_it(service):
    def report(rank, sequence, **status):
        return send_report(
            service.owner, simulated_report(rank=rank, world_size=2000, sequence=sequence, **status), "asks"
        )

    watch_id = report(0, 1)["id"]
    request = report(1, 1, wants="slower")["request"]
    assert (request["number"], request["reason"], request["step"] > 100) == (1, "slower", True)
    assert report(0, 2, wants="slower")["request"] == report(1, 2, answered=1)["request"] == request
    assert service.owner.post(f"/watches/{watch_id}/captures").json() == request
    report(0, 3, answered=1)
    assert service.owner.get(f"/watches/{watch_id}").json()["pending"] is None
    assert service.owner.post(f"/watches/{watch_id}/captures").json()["number"] == 2


def test_secrets_in_the_command_and_in_quoted_lines_are_masked(service):
    stack = [CodePlace("train.py", 1, "main", 'login(password="hunter2-hunter2-9xQ")')]
    report = replace(
        simulated_report(stack=stack, stepless_s=50.0), command=["t.py", "--api-key", "hunter2-hunter2-9xQ"]
    )
    text = service.owner.get(f"/watches/{send_report(service.owner, report, 'secret')['id']}").text
    assert ("login(password=" in text, "hunter2" in text) == (True, False)


@pytest.mark.parametrize(
    "changes",
    [{"rank": 1}, {"rank": -1}, {"answered": 10**30}, {"stepless_s": float("nan")}, {"name": "a\nb"}],
    ids=str,
)
def test_a_report_that_makes_no_sense_is_refused(service, changes):
    body = json.dumps(as_json(simulated_report(**changes)))
    reply = service.owner.put("/watch-reports", content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code == 422, reply.text


def test_a_slowdown_and_a_silence_each_send_one_alert_with_the_line_of_the_rank_at_fault(service, inbox):
    service.owner.post("/projects", json={"name": "alerted"}).raise_for_status()
    service.owner.post(
        "/destinations?project=alerted", json={"name": "hook", "address": inbox.webhook}
    ).raise_for_status()
    for sequence in (1, 2):
        for rank, extra in enumerate((BACKWARD, BACKWARD, at(20))):
            tracker = tracked(1300, lambda step, _, extra=extra: [*usual(), (extra, 30_000 * (step > 1000))])
            report = simulated_report(tracker, rank=rank, world_size=3, sequence=sequence, stepless_s=200.0)
            report.status.stack = list(extra.lines)
            watch_id = send_report(service.owner, report, "alerted")["id"]
        until(lambda: len(inbox.requests) >= 2, "both alerts")
    send_report(service.owner, replace(report, sequence=3, status=replace(report.status, ending="failed")), "alerted")
    until(lambda: "train has failed" in " ".join(inbox.titles), "the last alert")
    texts = sorted(str(request.json) for request in inbox.requests)
    assert len(texts) == 3
    assert all("train.py:20" in text and f"/watches/{watch_id}" in text for text in texts)
    assert any("Rank 2 on node2 has ended no step" in text for text in texts)


@pytest.mark.parametrize(
    ("name", "endings", "expected"),
    [
        ("raised", [("failed", True), ("failed", False)], "^Rank 1 on node1 failed .* train.py:21"),
        ("ended", [("killed", False), ("failed", False)], "^Rank 1 on node1 failed .* train.py:21"),
        ("crashed", [("killed", False)], "^Rank 0 on node0 was killed or crashed .* train.py:20"),
        ("either", [("failed", True), ("killed", False)], "which was first is unknown.*Rank 1 .*killed.*Rank 0"),
    ],
)
def test_the_alert_of_a_broken_job_blames_no_rank_that_only_followed(service, inbox, name, endings, expected):
    service.owner.post("/projects", json={"name": name}).raise_for_status()
    service.owner.post(f"/destinations?project={name}", json={"name": "a", "address": inbox.webhook}).raise_for_status()
    for rank, (ending, is_waiting) in enumerate(endings):
        report = simulated_report(name=name, rank=rank, world_size=len(endings), ending=ending)
        waits = [CodePlace("torch/autograd/graph.py", 1, "_engine_run_backward", None, True)] * is_waiting
        report.status.stack = [*at(20 + rank).lines, *waits]
        send_report(service.owner, report, name)
    (sent,) = until(lambda: [one.json for one in inbox.requests if f"{name} " in one.json["title"]], "the alert")
    assert re.search(expected, sent["message"], re.DOTALL)
