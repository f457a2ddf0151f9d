"""The database: its migrations, also of old data, and its transactions."""

import contextlib
import json
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from fastapi.testclient import TestClient
from sqlalchemy import inspect, select, text
from sqlalchemy.exc import DatabaseError

from backspan.capture.options import COMPILED_LINES_VARIABLES
from backspan.errors import InputError
from backspan.pipeline import build_report
from backspan.server.app import create_app
from backspan.server.jobs.tables import JobRecord
from backspan.server.runs.report_store import save_rank
from backspan.server.services import Services, Tokens
from backspan.server.settings import Settings
from backspan.server.storage.backup import restore_backup, write_backup
from backspan.server.storage.database import Base
from support.jobs import claim_job
from support.pictures import TRAINING, recording_of, trace_of
from support.servers import ROOT

OWNER = {"Authorization": "Bearer owner"}


def test_a_large_report_is_stored_in_many_short_transactions(services, worker):
    run_id = worker.post("/runs", content=trace_of(TRAINING), headers=OWNER).json()["id"]
    one = build_report(recording_of(TRAINING))
    report, counts = replace(one, ops=one.ops[:1] * 10_000), []

    @contextmanager
    def writing():
        with services.database.write() as session:
            yield session, None
            counts.append(session.scalar(text("select count(*) from timings")))

    save_rank(writing, run_id, report)
    assert (counts[-1] > 10_000, max(after - before for before, after in pairwise(counts))) == (True, 2000)


def test_sending_a_failed_upload_again_reads_it_again(services, worker):
    def send():
        return worker.post("/runs", content=trace_of(TRAINING), headers=OWNER | {"Idempotency-Key": "k"}).json()["id"]

    run_id = send()
    with services.database.write() as session:
        session.execute(text("update runs set status = 'failed', error = 'out of memory'"))
    assert send() == run_id
    assert worker.get(f"/runs/{run_id}", headers=OWNER).json()["status"] == "processing"


def test_a_database_error_does_not_quote_values(services):
    with pytest.raises(DatabaseError) as caught, services.database.write() as session:
        session.execute(text("update jobs set missing = :value"), {"value": "hunter2"})
    assert "hunter2" not in str(caught.value)


def test_the_migrations_give_the_tables_that_the_code_declares(services):
    with services.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_from_a_newer_release_is_refused(services):
    with services.database.write() as session:
        session.execute(text("update alembic_version set version_num = '9999'"))
    with pytest.raises(InputError, match="from a newer Backspan"):
        services.database.migrate()


@pytest.mark.slow
def test_the_schema_lists_every_table_without_the_app_being_imported(services):
    """`admin restore` and Alembic import only this module."""
    program = "from backspan.server.storage.schema import TABLES; print(*TABLES.tables)"
    declared = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {*declared, "alembic_version"} == set(inspect(services.database.engine).get_table_names())


OLD_RERUN, OLD_JOB = "9330aecef4e5", "63a9c559d0d5"


@pytest.fixture
def folder_with_old_rerun(tmp_path):
    """An earlier release's data folder, with one job changed into a queued rerun as that release stored it."""
    with zipfile.ZipFile(ROOT / "tests/fixtures/format-2/data.zip") as archive:
        archive.extractall(tmp_path / "old")
    with contextlib.closing(sqlite3.connect(tmp_path / "old/backspan.sqlite")) as database, database:
        (capture,) = database.execute("select capture from jobs where id = ?", [OLD_RERUN]).fetchone()
        capture = json.dumps(json.loads(capture) | {"repeats": 3, "is_rerun": True})
        change = "update jobs set capture = ?, status = 'queued', finished_at = null where id = ?"
        database.execute(change, [capture, OLD_RERUN])
        erased = json.dumps(dict.fromkeys([*COMPILED_LINES_VARIABLES, "MODE"], ""))
        database.execute("update jobs set env = ? where id = ?", [erased, OLD_JOB])
    return tmp_path / "old"


def assert_the_rerun_was_migrated(services):
    with services.database.read() as session:
        jobs = {job.id: (job.is_rerun, "is_rerun" in job.capture) for job in session.scalars(select(JobRecord))}
        compiled = {
            job.id: list(job.env) for job in session.scalars(select(JobRecord)) if job.capture.get("compiled_lines")
        }
    assert jobs == {OLD_RERUN: (True, False), OLD_JOB: (False, False)}
    assert compiled == {OLD_JOB: ["MODE"]}
    worker = TestClient(create_app(services), "http://localhost/api/v1", headers={"Authorization": "Bearer worker"})
    claim = claim_job(worker, OLD_RERUN)
    assert (claim["is_rerun"], claim["capture"]["repeats"], claim["capture"]["steps"]) == (True, 3, 2)
    assert "writing the run file" in worker.get(f"/jobs/{OLD_RERUN}/log", headers=OWNER).json()["text"]


def test_a_rerun_in_an_earlier_releases_data_folder_stays_a_rerun(folder_with_old_rerun):
    with Services.open(Settings(data_dir=folder_with_old_rerun), Tokens("owner", "worker")) as services:
        assert_the_rerun_was_migrated(services)


@pytest.mark.slow
def test_a_rerun_in_an_earlier_releases_backup_stays_a_rerun(folder_with_old_rerun, services, tmp_path):
    with Services.attach(Settings(data_dir=folder_with_old_rerun)) as old:
        write_backup(old, tmp_path / "backup.zip")
    restore_backup(services, tmp_path / "backup.zip")
    assert_the_rerun_was_migrated(services)
