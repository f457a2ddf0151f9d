"""Managing destinations, and keeping their addresses secret."""

import zipfile

import pytest

from backspan.server.alerts.tables import DestinationRecord
from backspan.server.services import Services, Tokens
from backspan.server.settings import Settings
from backspan.server.storage.backup import restore_backup, write_backup
from support.inboxes import SECRET

pytestmark = pytest.mark.slow


def test_a_refusal_names_its_cause_and_no_part_of_the_address(project, inbox):
    def refusal(name, url):
        body = {"name": name, "address": {"kind": "webhook", "url": url}}
        reply = project.owner.post("/destinations?project=p", json=body)
        assert SECRET not in reply.text
        assert "127.0.0.1" not in reply.text
        return f"{reply.status_code} {reply.json()['detail']}"

    url = inbox.webhook["url"]
    assert refusal("a", url).startswith("400 The destination's host or port is not allowed")
    project.add(inbox, name="a")
    assert refusal("a", f"{url}/2").startswith("409 The project already has a destination with this name")
    assert refusal("b", url).startswith("409 The destination 'a' has this address")
    assert refusal(url, url).startswith("422 name: must not hold a URL")
    assert refusal("b", f"{url} ").startswith("422 address.webhook.url: must look like")
    for number in range(9):
        project.add(inbox, {"kind": "webhook", "url": f"{url}/{number}"}, str(number))
    assert refusal("b", f"{url}/b") == "409 A project can have at most 10 destinations."
    assert inbox.requests == []


def test_a_destination_is_reached_only_through_its_own_project(project, inbox):
    path, body = f"/destinations/{project.add(inbox)}", {"name": "x", "address": inbox.slack}
    project.owner.post("/projects", json={"name": "other"})
    replies = (
        project.owner.put(f"{path}?project=other", json=body),
        project.owner.post(f"{path}/test?project=other"),
        project.owner.delete(f"{path}?project=other"),
    )
    assert [reply.status_code for reply in replies] == [404] * 3
    assert project.owner.get("/destinations?project=other").json()["items"] == []


def test_a_test_is_queued_once_and_not_retried(project, inbox):
    inbox.status = 503
    path = f"/destinations/{project.add(inbox)}/test?project=p"
    assert [project.owner.post(path).status_code for _ in range(2)] == [202, 202]
    assert [(one["is_testing"], one["waiting"]) for one in project.listed()] == [(True, 1)]
    (listed,) = project.send()
    assert (listed["is_testing"], listed["last_delivery"]["status"]) == (False, "failed")
    assert inbox.requests[0].json["link"] == "http://localhost/project?name=p"


def test_removal_erases_the_address_and_drops_what_waited(project, inbox, tmp_path):
    destination = project.add(inbox)
    project.alert()
    assert project.owner.delete(f"/destinations/{destination}?project=p").status_code == 204
    assert (project.listed(), project.queued()) == ([], [])
    assert [file for file in tmp_path.glob("*.sqlite*") if SECRET.encode() in file.read_bytes()] == []


def test_a_backup_holds_no_address_and_a_restored_service_repeats_nothing(project, inbox, tmp_path_factory):
    destination, folder = project.add(inbox), tmp_path_factory.mktemp("restored")
    project.alert("before")
    write_backup(project.services, folder / "backup.zip")
    with zipfile.ZipFile(folder / "backup.zip") as archive:
        assert [name for name in archive.namelist() if SECRET.encode() in archive.read(name)] == []
    with project.services.database.read() as session:
        assert session.get(DestinationRecord, destination).address == inbox.webhook
    with Services.open(Settings(data_dir=folder / "data"), Tokens("owner")) as services:
        restore_backup(services, folder / "backup.zip")
        restored = type(project)(services)
        services.settings.alert_hosts.append(inbox.host)
        restored.alert("without an address")
        (listed,) = restored.send()
        assert (listed["needs_address"], listed["last_delivery"]["status"]) == (True, "failed")
        body = {"name": "hook", "address": inbox.webhook}
        assert restored.owner.put(f"/destinations/{destination}?project=p", json=body).status_code == 204
        restored.alert("before")
        restored.alert("after", "After")
        assert [(one["needs_address"], one["waiting"]) for one in restored.send()] == [(False, 0)]
    assert inbox.titles == ["[p] After"]
