"""A job's stored code: in backups, when it is damaged, and when the job keeps no source."""

import base64
import io
import threading
import zipfile
from datetime import timedelta

import pytest
from fastapi.testclient import TestClient

from backspan.errors import InputError
from backspan.masking import MASK
from backspan.remote import job_code
from backspan.server.app import create_app
from backspan.server.ingest.queue import Task, runs_being_read
from backspan.server.ingest.reading import do_task
from backspan.server.services import Services, Tokens
from backspan.server.settings import Settings
from backspan.server.storage import orphans
from backspan.server.storage.backup import restore_backup, write_backup
from support.archives import zip_of
from support.huge import RUN_FILE
from support.jobs import claim_job
from support.leaks import HF_TOKEN, secrets_in

OWNER = {"Authorization": "Bearer owner"}
WITH_SECRETS = {
    "config.yaml": b"# caf\xe9\r\nlr: 0.1\r\npassword: yaml-hush-1\r\n",
    "launch.sh": b"export WANDB_API_KEY=shell-hush-2\n",
    "settings.json": b'{"api_key": "json-hush-3"}',
    "NOTES": f"Log in with {HF_TOKEN}\n".encode(),
}
WITHOUT_SECRETS = {
    "train.py": b"password = arguments.password\n",
    "vocab.json": b'{"password": 9206, "secret": 3200}',
    "weights.bin": b"\0\xff password: 123456",
}


def submit(worker, files=WITHOUT_SECRETS, **job):
    job["archive"] = base64.b64encode(zip_of(files)).decode()
    return worker.post("/jobs", json=job, headers=OWNER).raise_for_status().json()["id"]


def finish(services, worker, job_id):
    """End the job as a worker that sends an existing run file, and return the path of its run's rerun."""
    attempt = claim_job(worker, job_id)["attempt"]
    run_id = worker.post(f"/attempts/{attempt}/run", content=RUN_FILE.read_bytes()).json()["id"]
    do_task(services, Task(run_id), threading.Event())
    worker.post(f"/attempts/{attempt}/finish", json={"status": "succeeded"}).raise_for_status()
    return f"/runs/{run_id}/rerun"


def files_in(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def backed_up(services, tmp_path):
    write_backup(services, tmp_path / "backup.zip")
    members = files_in((tmp_path / "backup.zip").read_bytes())
    return {name.removeprefix("blobs/"): held for name, held in members.items() if name.startswith("blobs/")}


def cut(content):
    return content[: len(content) // 2]


def scramble(content):
    """Damage the first member's data, so that the archive still opens."""
    return content[:40] + bytes(10) + content[50:]


def test_a_backup_masks_every_text_file_of_a_job_and_changes_nothing_else(services, worker, tmp_path):
    job_id = submit(worker, WITH_SECRETS | WITHOUT_SECRETS)
    code = backed_up(services, tmp_path)[f"jobs/{job_id}.zip"]
    assert secrets_in(code) == set()
    files = files_in(code)
    assert files["config.yaml"] == WITH_SECRETS["config.yaml"].replace(b"yaml-hush-1", MASK.encode())
    assert {name: files[name] for name in WITHOUT_SECRETS} == WITHOUT_SECRETS


@pytest.mark.slow
def test_a_restored_jobs_rerun_asks_for_the_secrets_of_files_that_cannot_be_edited(services, worker, tmp_path):
    path = finish(services, worker, submit(worker, WITH_SECRETS | WITHOUT_SECRETS))
    write_backup(services, tmp_path / "backup.zip")
    given = {
        "NOTES:1": HF_TOKEN,
        "config.yaml:3": "yaml-hush-1",
        "launch.sh:1": "shell-hush-2",
        "settings.json:1": "json-hush-3",
    }
    with Services.open(Settings(data_dir=tmp_path / "restored"), Tokens("owner")) as restored:
        restore_backup(restored, tmp_path / "backup.zip")
        owner = TestClient(create_app(restored), "http://localhost/api/v1", headers=OWNER)
        plan = owner.get(path).json()["plan"]
        assert (plan["secrets"], plan["files"]) == (list(given), ["train.py"])
        assert owner.post(path, json={"files": {}}).status_code == 400
        job_id = owner.post(path, json={"files": {}, "secrets": given}).json()["id"]
        assert files_in(restored.blobs.job_code(job_id).read_bytes()) == WITH_SECRETS | WITHOUT_SECRETS


@pytest.mark.slow
@pytest.mark.parametrize("damage", [cut, scramble])
def test_a_rerun_says_that_its_jobs_code_is_damaged(services, worker, damage):
    path = finish(services, worker, job_id := submit(worker))
    code = services.blobs.job_code(job_id)
    code.write_bytes(damage(code.read_bytes()))
    assert "stored code is damaged" in worker.get(path, headers=OWNER).json()["obstacle"]
    file = worker.get(f"{path}/file?path=train.py", headers=OWNER)
    for reply in (file, worker.post(path, json={"files": {}}, headers=OWNER)):
        assert (reply.status_code, "stored code is damaged" in reply.json()["detail"]) == (400, True)


@pytest.mark.parametrize("damage", [cut, scramble])
def test_a_worker_says_that_a_jobs_code_is_damaged(tmp_path, damage):
    with pytest.raises(InputError, match="stored code is damaged"):
        job_code.unpack(damage(zip_of(WITHOUT_SECRETS)), tmp_path)


@pytest.mark.parametrize("damage", [cut, scramble])
def test_a_backup_leaves_out_and_names_the_files_that_it_cannot_mask(services, worker, tmp_path, caplog, damage):
    sound, damaged = submit(worker), submit(worker, WITH_SECRETS | WITHOUT_SECRETS)
    code = services.blobs.job_code(damaged)
    code.write_bytes(damage(code.read_bytes()))
    services.blobs.job_edits(damaged).write_text(f'{{"base": {{"train.py": "{HF_TOKEN}')
    bad_run_file = zip_of({"manifest.json": f'{{"format": "backspan-run", "version": 1, "command": ["{HF_TOKEN}'})
    run_id = worker.post("/runs", content=bad_run_file, headers=OWNER).json()["id"]
    assert list(backed_up(services, tmp_path)) == [f"jobs/{sound}.zip"]
    for name in (f"jobs/{damaged}.zip", f"jobs/{damaged}.edits.json", f"runs/{run_id}/upload"):
        assert f"{name} is left out" in caplog.text


def test_the_code_of_a_job_with_no_source_is_kept_only_until_it_ends(services, worker, tmp_path, monkeypatch):
    ordinary, queued, ended = (submit(worker, capture={"keep_source": keep}) for keep in (True, False, False))
    for job_id in (ordinary, ended):
        worker.post(f"/jobs/{job_id}/cancel", headers=OWNER).raise_for_status()
    kept = {f"jobs/{ordinary}.zip", f"jobs/{queued}.zip"}
    assert set(backed_up(services, tmp_path)) == kept
    later = orphans.now() + timedelta(hours=2)
    monkeypatch.setattr(orphans, "now", lambda: later)
    orphans.remove_orphans(services.database, services.blobs, runs_being_read, later, threading.Event())
    assert {f"jobs/{path.name}" for path in (tmp_path / "jobs").iterdir()} == kept
