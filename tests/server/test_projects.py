"""Naming, renaming and deleting projects, and the project that a token implies."""

import contextlib
import os
import sqlite3
import zipfile

import pytest
from fastapi.testclient import TestClient

from backspan.server.app import create_app
from backspan.server.services import Services
from backspan.server.settings import Settings
from backspan.server.storage.backup import restore_backup, write_backup
from backspan.server.storage.schema import TABLES
from support.commands import backspan
from support.jobs import register_worker
from support.pictures import TRAINING, trace_of
from support.ranks import rank_trace
from support.servers import ROOT
from support.watched import as_json, send_report, simulated_report

pytestmark = pytest.mark.slow
TRACE = trace_of(TRAINING)


@pytest.fixture(scope="module")
def service(starter, tmp_path_factory):
    with starter(tmp_path_factory.mktemp("projects"), "--no-worker") as running:
        yield running


def names(client):
    return [project["name"] for project in client.get("/projects").json()]


def project_of(service, reply):
    return service.owner.get(f"/runs/{reply.raise_for_status().json()['id']}").json()["project"]


def rename(client, project, name):
    return client.patch("/projects", params={"project": project}, json={"name": name})


def test_any_spelling_of_a_name_means_the_one_project(service):
    ada = service.new_user("ada", Éclair="manager")
    assert project_of(service, ada.post("/runs?project=éCLAIR", content=TRACE)) == "Éclair"
    assert ada.post("/jobs", json={"script": "pass", "project": "ÉCLAIR"}).json()["project"] == "Éclair"
    send_report(ada, simulated_report(), "éclair")
    service.owner.post("/projects", json={"name": "éclair"}).raise_for_status()
    assert [name for name in names(service.owner) if "clair" in name.lower()] == ["Éclair"]
    assert [ada.get(f"/{kind}?project=éclair").json()["total"] for kind in ("runs", "jobs", "watches")] == [1, 1, 1]
    assert ada.get("/project?name=éclair").json()["name"] == "Éclair"
    assert ada.get("/members?project=éclair").json() == [{"user": "ada", "role": "manager"}]


def test_a_projects_token_needs_no_project_and_says_where_it_belongs(service, tmp_path):
    secret = service.new_token("read", "push", "submit", project="implied")
    token = service.client(secret)
    assert project_of(service, token.post("/runs", content=TRACE)) == "implied"
    assert token.post("/jobs", json={"script": "pass"}).json()["project"] == "implied"
    watch_id = token.put("/watch-reports", json=as_json(simulated_report())).json()["id"]
    assert token.get(f"/watches/{watch_id}").json()["project"] == "implied"
    refusal = token.post("/runs?project=default", content=TRACE)
    assert (refusal.status_code, "limited to the project 'implied'" in refusal.text) == (403, True)
    (trace := tmp_path / "by-command.json").write_bytes(TRACE)
    for variables in ({"BACKSPAN_TOKEN": secret}, {"BACKSPAN_TOKEN": service.token, "BACKSPAN_PROJECT": "named"}):
        done = backspan("push", "--no-wait", "--server", service.url, trace, env=os.environ | variables)
        assert done.returncode == 0, done.stderr
    assert [run["project"] for run in service.owner.get("/runs?q=by-command").json()["items"]] == ["named", "implied"]


def test_a_job_that_runs_through_a_rename_keeps_its_run_and_its_watch(service):
    manager, token = service.new_user("max", before="manager"), service.new_token("push", project="before")
    cluster = service.client(token)

    def send(rank, project):
        params = {"project": project, "group": "job", "rank": rank, "world_size": 3}
        run_id = cluster.post("/runs", content=rank_trace(rank), params=params).raise_for_status().json()["id"]
        return run_id, send_report(cluster, simulated_report(sequence=rank + 1), project)["id"]

    first = send(0, "before")
    rename(manager, "before", "after").raise_for_status()
    assert send(1, "before") == send(2, "after") == first
    assert (names(manager), "before" in names(service.owner)) == (["after"], False)
    assert "after" not in service.new_user("stranger", elsewhere="viewer").get("/project?name=before").text

    service.owner.post("/projects", json={"name": "before"}).raise_for_status()
    assert send_report(service.owner, simulated_report(), "before")["id"] != first[1]
    assert cluster.post("/runs?project=before", content=TRACE).status_code == 403


def test_a_rename_cannot_take_a_name_that_others_use(service):
    manager = service.new_user("mia", mine="manager", theirs="viewer", old="viewer")
    rename(service.owner, "old", "new").raise_for_status()
    assert [rename(manager, "mine", name).status_code for name in ("THEIRS", "old", "Mine")] == [409, 403, 204]
    assert rename(manager, "theirs", "ours").status_code == 403
    assert names(manager) == ["Mine", "new", "theirs"]


def test_deleting_a_project_waits_for_its_jobs_and_then_leaves_nothing_of_it(service):
    manager, owner = service.new_user("dora", doomed="manager"), service.owner
    token = service.client(service.new_token("read", project="doomed"))
    gone, moved = (service.upload(TRACE, project="doomed")["id"] for _ in range(2))
    owner.patch(f"/runs/{moved}", json={"project": "spared"}).raise_for_status()
    job = service.submit(script="pass", project="doomed")
    send_report(owner, simulated_report(world_size=100_000), "doomed")
    hook = {"name": "chat", "address": {"kind": "slack", "url": "https://hooks.slack.com/services/T1/B1/abc"}}
    owner.post("/destinations?project=doomed", json=hook).raise_for_status()
    ((project_id,),) = service.sql("select id from projects where name = 'doomed'")

    def refusal(name="doomed"):
        reply = manager.delete("/projects", params={"project": name})
        assert (reply.status_code, token.get(f"/runs/{gone}").status_code) == (409, 200)
        return reply.json()["detail"]

    assert "has not ended" in refusal()
    owner.post(f"/jobs/{job}/cancel").raise_for_status()
    assert "still reports" in refusal()
    service.sql("update watch_ranks set state = 'ended'")
    assert owner.delete("/projects?project=DOOMED").status_code == 409
    manager.delete("/projects?project=doomed").raise_for_status()

    for table in (name for name, table in TABLES.tables.items() if "project_id" in table.columns):
        assert service.sql(f"select * from {table} where project_id = :id", id=project_id) == []
    assert "doomed" not in names(owner)
    assert (token.get("/runs").status_code, owner.get(f"/runs/{moved}/file").content) == (401, TRACE)
    assert [path for path in service.data_dir.rglob("*") if gone in path.name or job in path.name] == []


def test_adding_a_member_again_or_dropping_ones_own_rights_changes_nothing(service):
    solo, root = service.new_user("solo", kept="manager"), service.new_user("root", is_admin=True)
    service.new_user("second", is_admin=True, kept="developer")
    replies = [
        solo.post("/members?project=kept", json={"user": "second", "role": "viewer"}),
        solo.put("/members?project=kept", json={"user": "solo", "role": "viewer"}),
        solo.delete("/members?project=kept&user=solo"),
    ]
    (root_id,) = (one["id"] for one in root.get("/users").json() if one["name"] == "root")
    replies += [root.patch(f"/users/{root_id}", json={flag: False}) for flag in ("is_admin", "is_active")]
    assert [reply.status_code for reply in replies] == [409] * 5
    assert [one["role"] for one in root.get("/members?project=kept").json()] == ["developer", "manager"]
    solo.put("/members?project=kept", json={"user": "second", "role": "manager"}).raise_for_status()
    solo.delete("/members?project=kept&user=solo").raise_for_status()


def test_an_offline_worker_says_why(service):
    maker = service.new_user("maker", is_admin=True)
    service.new_user("successor", is_admin=True)
    token = maker.post("/tokens", json={"name": "gpu", "scopes": ["worker"]}).json()
    worker = service.client(token["secret"])
    worker_id = register_worker(worker)

    def reason():
        return next(one for one in service.owner.get("/workers").json() if one["id"] == worker_id)["why_offline"]

    worker.delete(f"/workers/{worker_id}").raise_for_status()
    assert reason() == "It was shut down."
    (maker_id,) = (one["id"] for one in maker.get("/users").json() if one["name"] == "maker")
    service.owner.patch(f"/users/{maker_id}", json={"is_admin": False}).raise_for_status()
    assert "no longer an administrator" in reason()
    service.owner.delete(f"/tokens/{token['id']}").raise_for_status()
    assert "was revoked" in reason()


def test_an_earlier_database_keeps_both_spellings_and_gains_its_verdicts(services, tmp_path):
    with zipfile.ZipFile(ROOT / "tests/fixtures/format-2/data.zip") as archive:
        archive.extractall(old := tmp_path / "old")
    with contextlib.closing(sqlite3.connect(old / "backspan.sqlite")) as database, database:
        database.execute("insert into projects (id, name) values (101, 'Vision'), (102, 'vision')")
        (first,), (second,), *_ = database.execute("select id from runs where status = 'ready'").fetchall()
        database.executemany("update runs set project_id = ? where id = ?", [(101, first), (102, second)])
    with Services.attach(Settings(data_dir=old)) as earlier:
        write_backup(earlier, tmp_path / "backup.zip")
    restore_backup(services, tmp_path / "backup.zip")
    owner = TestClient(create_app(services), "http://localhost/api/v1", headers={"Authorization": "Bearer owner"})
    listed = [owner.get("/runs", params={"project": name}).json()["items"] for name in ("Vision", "vision", "VISION")]
    assert [[run["id"] for run in runs] for runs in listed] == [[first], [second], [first]]
    assert listed[0][0]["verdict"] == owner.get(f"/runs/{first}/report").json()["diagnosis"]["verdict"]
    rename(owner, "Vision", "vision-old").raise_for_status()
    assert [run["id"] for run in owner.get("/runs?project=Vision").json()["items"]] == [second]
