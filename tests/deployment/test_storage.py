"""S3, PgBouncer, backups, and moving from SQLite to PostgreSQL."""

import contextlib
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.commands import backspan, until
from support.pictures import TRAINING, trace_of
from support.ranks import rank_trace
from support.servers import ROOT, Minio, PgBouncer
from support.service import PASSWORD, Service
from support.stores import StrictStore
from support.team import Team

pytestmark = [pytest.mark.services, pytest.mark.slow]
TRACE = trace_of(TRAINING)
OLD = ROOT / "tests/fixtures/format-1/data.zip"


@pytest.fixture
def minio(tmp_path):
    with Minio(tmp_path) as running:
        yield running


def everything(service):
    """Return all that a reader can see of the service."""
    runs, jobs = (service.owner.get(path).json()["items"] for path in ("/runs", "/jobs"))
    paths = [f"/runs/{run['id']}/{part}" for run in runs for part in ("report", "file", "timeline/16/0")]
    paths += [f"/jobs/{job['id']}/log" for job in jobs] + ["/users", "/members?project=kept"]
    return runs, jobs, {path: service.owner.get(path).raise_for_status().content for path in paths}


def test_with_s3_no_file_stays_in_the_data_folder_and_an_outage_loses_nothing(postgres, minio, tmp_path):
    def objects():
        return sorted(path.parent.name for path in (minio.objects / "bucket/team").glob("[jpr]*/**/xl.meta"))

    def has_no_data():
        # A scratch folder can be removed while it is listed.
        with contextlib.suppress(FileNotFoundError):
            return not any(path.is_file() and path.stat().st_size for path in team.data_dir.rglob("*"))

    with Team(tmp_path, postgres, env=minio.variables, blob_url="s3://bucket/team", lease_s=5) as team:
        job = team.ended_job(team.submit(script="print('from S3')"))
        assert team.job_log(job["id"]) == "from S3\n"
        team.ingest.stop()
        params = ({}, {"group": "g", "rank": 0, "world_size": 1})
        run_ids = [team.owner.post("/runs", content=TRACE, params=one).json()["id"] for one in params]
        minio.kill()
        team.ingest.command[-1] = str(tmp_path / "elsewhere")
        assert team.owner.post("/runs", content=TRACE).status_code == 500
        minio.start()
        team.ingest.start()
        for run_id in run_ids:
            assert team.settled_run(run_id)["step_us"] == 72
            assert team.owner.get(f"/runs/{run_id}/timeline").json()["duration_ns"] > 0
        assert team.owner.get(f"/runs/{run_ids[0]}/file").content == TRACE
        until(has_no_data, "the data folder to empty")
        # The job's code, the rank's result, and for each run its upload, events and schedule.
        assert len(objects()) == 8
        assert team.admin("prune", "--days", 0).stdout == "Runs whose files were dropped: 2.\n"
        team.owner.delete(f"/jobs/{job['id']}")
        assert (objects(), team.owner.get(f"/runs/{run_ids[0]}/file").status_code) == ([], 410)
    wrong = backspan("admin", "prune", "--days", 0, env=os.environ | team.env | {"BACKSPAN_BLOB_URL": "s3://none"})
    assert (wrong.returncode, "NoSuchBucket" in wrong.stderr) == (2, True)


def test_everything_survives_a_copy_to_postgresql_and_s3_a_live_backup_and_a_restore(
    postgres, minio, run_file, tmp_path
):
    first, second, third = (tmp_path / name for name in ("first", "second", "third"))
    for folder in (first, second, third):
        folder.mkdir()
    with Service(first) as embedded:
        embedded.ended_job(embedded.submit(script="print('né')", project="kept"))
        embedded.upload(run_file.read_bytes(), project="kept", tag=["a", "b"], notes="two\nlines")
        for rank in range(3):
            reply = embedded.owner.post(
                "/runs", content=rank_trace(rank), params={"group": "g", "rank": rank, "world_size": 3}
            )
        embedded.settled_run(reply.json()["id"])
        token = embedded.new_token("read", by=embedded.new_user("ada", kept="viewer"))
        before = everything(embedded)
    with Team(second, postgres, "--no-worker", env=minio.variables, blob_url="s3://bucket") as team:
        copied = team.admin("copy-sqlite", embedded.data_dir)
        assert copied.stdout.startswith("Copied 2 runs"), copied.stderr
        assert everything(team) == before
        assert team.client(token).get("/me").json()["name"] == "ada"
        # This takes new ids from PostgreSQL's sequences.
        team.upload(TRACE, project="new")
        assert "already holds" in team.admin("copy-sqlite", embedded.data_dir).stderr
        after = everything(team)
        assert team.admin("backup", tmp_path / "backup.zip").stdout.startswith("Backed up 3 runs")
    assert (tmp_path / "backup.zip").stat().st_mode & 0o077 == 0
    restored = Service(third, "--no-worker")
    assert restored.admin("restore", tmp_path / "backup.zip").returncode == 0
    with restored:
        assert everything(restored) == after
        assert restored.anyone.post("/login", json={"name": "ada", "password": PASSWORD}).is_success


def test_a_store_that_refuses_boto3s_checksums_takes_uploads(minio, tmp_path):
    with StrictStore(minio) as store:
        service = Service(tmp_path, "--no-worker", blob_url="s3://bucket")
        service.env |= store.variables
        with service:
            # The second is sent to the store in several parts.
            for content in (TRACE, TRACE + b" " * (20 << 20)):
                run_id = service.upload(content)["id"]
                assert service.owner.get(f"/runs/{run_id}/file").content == content
                assert service.owner.get(f"/runs/{run_id}/timeline").is_success


def test_a_store_that_cannot_be_written_stops_the_start(minio, tmp_path):
    with StrictStore(minio) as store:
        settings = {"BACKSPAN_BLOB_URL": "s3://bucket", "AWS_REQUEST_CHECKSUM_CALCULATION": "when_supported"}
        done = backspan(
            "serve", "--port", 0, "--data-dir", tmp_path / "data", env=os.environ | store.variables | settings
        )
    assert (done.returncode, "Cannot write" in done.stderr, "NotImplemented" in done.stderr) == (2, True, True)


def test_a_team_works_through_pgbouncer(postgres, tmp_path):
    with PgBouncer(postgres) as bouncer, Team(tmp_path, bouncer) as team:
        job = team.ended_job(team.submit(script="print('pooled')"))
        run = team.upload(TRACE)
        assert (team.job_log(job["id"]), run["step_us"], run["created_at"].endswith("Z")) == ("pooled\n", 72, True)
        # A driver prepares a statement once it has been run a few times.
        with ThreadPoolExecutor(6) as pool:
            statuses = pool.map(lambda _: team.owner.get(f"/runs/{run['id']}/report").status_code, range(100))
        assert set(statuses) == {200}
        assert team.admin("backup", tmp_path / "backup.zip").stdout.startswith("Backed up 1 run")


def test_a_backup_of_an_earlier_release_is_migrated_and_a_bad_one_changes_nothing(postgres, tmp_path):
    with zipfile.ZipFile(OLD) as archive:
        archive.extractall(tmp_path / "old")
    assert backspan("admin", "backup", tmp_path / "old.zip", "--data-dir", tmp_path / "old").returncode == 0
    service = Service(tmp_path, "--no-worker", database_url=postgres.new_database())
    (tmp_path / "cut.zip").write_bytes((tmp_path / "old.zip").read_bytes()[:-100])
    (tmp_path / "escaping.zip").write_bytes((tmp_path / "old.zip").read_bytes())
    with zipfile.ZipFile(tmp_path / "escaping.zip", "a") as archive:
        archive.writestr("blobs/runs/../../escaped", "x")
    for name, cause in (("cut.zip", "is damaged"), ("escaping.zip", "points outside")):
        done = service.admin("restore", tmp_path / name)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "escaped").exists()
    assert service.admin("restore", tmp_path / "old.zip").stdout.startswith("Restored 1 run:")
    with service:
        (job,) = service.owner.get("/jobs").json()["items"]
        assert (job["pool"], "writing the run file" in service.job_log(job["id"])) == ("default", True)
        assert service.owner.get(f"/runs/{job['run_id']}/report").json()["lines"][0]["file"] == "tiny.py"
