"""Reading by rank. The test does each task itself, so it sees every state between two."""

import contextlib
import os
import pickle
import runpy
import threading
import zipfile
from queue import SimpleQueue
from unittest import mock

import msgspec
import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import select, text

import backspan as api
from backspan.files.source import zstd
from backspan.packaged.folders import bundled
from backspan.server.ingest import messages, pool, publishing, queue, rank_results
from backspan.server.ingest.lease import MAX_ATTEMPTS, RankLease
from backspan.server.ingest.queue import Task, new_tasks, outdated_tasks
from backspan.server.ingest.reading import do_task
from backspan.server.runs import deletion
from backspan.server.runs.tables import RankRecord, TimingRecord
from backspan.server.storage.backup import write_backup
from backspan.server.what_if import schedule_file
from support import leaks
from support.archives import tar_of, zip_of
from support.pictures import TRAINING, trace_of
from support.ranks import JOB, rank_trace

OWNER = {"Authorization": "Bearer owner"}


class Ingest:
    def __init__(self, services, client):
        self.services, self.client = services, client

    def send(self, content, **params):
        return self.client.post("/runs", content=content, params=params, headers=OWNER).raise_for_status().json()["id"]

    def send_ranks(self, *ranks, group="job"):
        (run_id,) = {self.send(rank_trace(rank), group=group, rank=rank, world_size=3) for rank in ranks}
        return run_id

    def get(self, run_id, path="", **params):
        return self.client.get(f"/runs/{run_id}{path}", params=params, headers=OWNER)

    def sql(self, statement):
        with self.services.database.write() as session:
            session.execute(text(statement))

    def due(self, **options):
        with self.services.database.read() as session:
            return list(new_tasks(session, 100, **options) or outdated_tasks(session, 100))

    def do(self, task):
        do_task(self.services, task, threading.Event())

    def finish(self):
        """Do all tasks with no wait for further ranks, and return the rank of each, or None for the run's own."""
        done = []
        self.sql("update runs set ingest_after = null")
        while due := self.due():
            self.do(due[0])
            done.append(due[0].rank)
        return done

    def finish_killing(self, kind, number=None):
        """Do all tasks, and kill the child of each order of this kind, as the kernel would."""
        start = self.services.children.start

        @contextlib.contextmanager
        def killing(order, folder):
            with start(order, folder) as child:
                if isinstance(order, kind) and getattr(order, "number", None) == number:
                    child.kill()
                yield child

        with mock.patch.object(self.services.children, "start", killing):
            self.finish()

    def outdate(self):
        self.sql("update runs set analysis_version = 1")
        self.sql("update rank_reads set version = 'earlier'")

    def reports(self, run_id):
        return [self.get(run_id, "/report", rank=rank).json() for rank in range(3)]

    def files(self, run_id):
        return sorted(path.name for path in (self.services.blobs.root / "runs" / run_id).iterdir())


@pytest.fixture
def ingest(services, worker):
    return Ingest(services, worker)


@pytest.fixture(scope="module")
def of_the_folder(tmp_path_factory):
    """Each rank's report, as `backspan report` makes it."""
    (path := tmp_path_factory.mktemp("job") / "job.zip").write_bytes(zip_of(JOB))
    return [msgspec.to_builtins(api.report(path, rank=rank)) for rank in range(3)]


@pytest.mark.slow
def test_a_late_rank_is_the_only_one_read_and_the_earlier_report_stays_until_the_join(ingest, of_the_folder):
    run_id = ingest.send_ranks(1, 2)
    assert ingest.finish() == [1, 2, None]
    earlier, tile = ingest.get(run_id, "/report").json(), ingest.get(run_id, "/timeline/8/0", rank=2).json()
    ingest.send_ranks(0)
    assert ingest.due() == [Task(run_id, 0)]
    ingest.do(Task(run_id, 0))
    run = ingest.get(run_id).json()
    assert (run["status"], run["has_report"], run["edition"]) == ("processing", True, 1)
    assert (ingest.get(run_id, "/report").json(), ingest.get(run_id, "/report", rank=0).status_code) == (earlier, 404)
    assert ingest.get(run_id, "/timeline/8/0", rank=2).json() == tile
    assert ingest.finish() == [None]
    assert (ingest.reports(run_id), ingest.get(run_id).json()["edition"]) == (of_the_folder, 2)
    assert ingest.get(run_id, "/timeline/8/0", rank=2).json() == tile
    with (ingest.services.blobs.root / "runs" / run_id / schedule_file.NAME).open("rb") as file:
        assert [steps.rank for steps in schedule_file.read_schedule(file).ranks] == [0, 1, 2]


@pytest.mark.slow
def test_a_join_writes_only_the_tables_that_it_changes(ingest):
    ingest.send_ranks(0, 1)
    ingest.finish()
    ingest.sql("update timings set name = 'untouched' where rank = 1")
    ingest.send_ranks(2)
    ingest.finish()
    with ingest.services.database.read() as session:
        rewritten = set(
            session.scalars(select(TimingRecord.grouping).filter_by(rank=1).where(TimingRecord.name != "untouched"))
        )
    assert ("collectives" in rewritten, rewritten & {"kernels", "self_times", "phases"}) == (True, set())


@pytest.mark.slow
def test_an_archive_is_read_a_rank_at_a_time_and_leaves_only_its_events(ingest, of_the_folder):
    for archive in (zip_of(JOB), tar_of(JOB)):
        run_id = ingest.send(archive)
        assert ingest.finish() == [None, 0, 1, 2, None]
        assert ingest.reports(run_id) == of_the_folder
        assert [name for name in ingest.files(run_id) if not name.startswith("events-")] == ["upload"]


@pytest.mark.slow
def test_a_result_that_is_damaged_or_gone_has_only_its_rank_read_again(ingest, of_the_folder):
    run_id = ingest.send_ranks(0, 1)
    ingest.finish()
    folder = ingest.services.blobs.root / "runs" / run_id
    (folder / "rank-0.result").unlink()
    (folder / "rank-1.result").write_bytes((folder / "rank-1.result").read_bytes()[:-1])
    ingest.send_ranks(2)
    assert ingest.finish() == [2, None, 0, 1, None]
    assert ingest.reports(run_id) == of_the_folder


@pytest.mark.slow
def test_a_run_that_is_analysed_again_keeps_its_joined_reports_meanwhile(ingest, of_the_folder):
    run_id = ingest.send_ranks(0, 1, 2)
    ingest.finish()
    ingest.outdate()
    done = []
    while due := ingest.due():
        ingest.do(due[0])
        done.append(due[0].rank)
        assert ingest.reports(run_id) == of_the_folder
    assert done == [None, 0, 1, 2, None]


@pytest.mark.slow
def test_a_rank_that_keeps_killing_its_reader_is_left_out_until_it_is_sent_again(ingest, of_the_folder):
    run_id = ingest.send_ranks(0, 1, 2)
    for _ in range(MAX_ATTEMPTS):
        assert RankLease(ingest.services, Task(run_id, 1)).take("killed")
        assert Task(run_id, 1) not in ingest.due()
        ingest.sql("update rank_reads set ingest_after = null")
    ingest.finish()
    assert ingest.get(run_id, "/report").json()["warnings"][0].startswith("Rank 1 was left out. The server began")
    ingest.send_ranks(1)
    assert (ingest.finish(), ingest.reports(run_id)) == ([1, None], of_the_folder)


@pytest.mark.slow
def test_a_rank_that_cannot_be_analysed_again_stays_as_it_was(ingest, of_the_folder):
    run_ids = ingest.send(zip_of(JOB)), ingest.send_ranks(0, 1, 2)
    ingest.finish()
    ingest.outdate()
    ingest.finish_killing(messages.ReadRank, 1)
    assert [ingest.reports(run_id) for run_id in run_ids] == [of_the_folder] * 2


@pytest.mark.slow
def test_a_failed_join_is_an_error_until_a_rank_is_sent_again(ingest, of_the_folder):
    run_id = ingest.send_ranks(0, 1)
    ingest.finish()
    ingest.send_ranks(2)
    for _ in range(2):
        ingest.finish_killing(messages.JoinRanks)
        assert ingest.get(run_id).json()["error"].startswith("The latest ranks are missing")
        ingest.outdate()
    ingest.send_ranks(2)
    ingest.finish()
    assert (ingest.get(run_id).json()["error"], ingest.reports(run_id)) == (None, of_the_folder)


@pytest.mark.slow
def test_a_first_rank_that_had_to_be_read_whole_is_joined_with_later_ones(ingest, of_the_folder):
    run_id = ingest.send_ranks(0)
    ingest.finish_killing(messages.ReadRank, 0)
    ingest.send_ranks(1, 2)
    ingest.finish()
    assert ingest.reports(run_id) == of_the_folder


@pytest.mark.slow
def test_a_join_that_a_further_rank_cancels_shows_nothing(ingest):
    run_id, save = ingest.send_ranks(1), publishing._save_ranks
    ingest.finish()
    earlier = ingest.get(run_id, "/report").json()
    ingest.do(Task(ingest.send_ranks(0), 0))
    ingest.sql("update runs set ingest_after = null")
    with mock.patch.object(publishing, "_save_ranks", lambda *a, **k: (save(*a, **k), ingest.send_ranks(2))[0]):
        ingest.do(Task(run_id))
    assert (ingest.due(), ingest.get(run_id, "/report").json()) == ([Task(run_id, 2)], earlier)


@pytest.mark.slow
def test_no_unmasked_copy_of_an_archives_rank_is_stored(ingest):
    content = leaks.unmasked_run_file()
    run_id = ingest.send(zip_of({f"backspan-rank-{rank}.backspan": content for rank in (0, 1)}))
    ingest.do(Task(run_id))
    assert [name for name in ingest.files(run_id) if not name.startswith("events")] == ["upload"]
    assert ingest.get(run_id, "/report", rank=1).status_code == 200


def test_a_file_that_a_task_stores_during_a_deletion_goes_too(ingest):
    run_id, delete_files = ingest.send_ranks(0, 1), deletion.delete_files
    folder = ingest.services.blobs.root / "runs" / run_id

    def delete_and_store(*args):
        delete_files(*args)
        folder.mkdir(parents=True)
        (folder / "rank-0.result").touch()

    with mock.patch.object(deletion, "delete_files", delete_and_store):
        ingest.client.delete(f"/runs/{run_id}", headers=OWNER).raise_for_status()
    assert not folder.exists()


@pytest.mark.slow
def test_a_backup_has_no_results_and_a_deleted_run_has_no_tasks(ingest, tmp_path):
    run_id = ingest.send_ranks(0, 1)
    ingest.do(Task(run_id, 0))
    assert "rank-0.result" in ingest.files(run_id)
    write_backup(ingest.services, tmp_path / "backup.zip")
    with zipfile.ZipFile(tmp_path / "backup.zip") as backup:
        assert ([name for name in backup.namelist() if "result" in name and "blobs" in name]) == []
        assert backup.read("tables/rank_reads.jsonl") == b""
    ingest.client.delete(f"/runs/{run_id}", headers=OWNER).raise_for_status()
    assert (ingest.finish(), (ingest.services.blobs.root / "runs" / run_id).exists()) == ([], False)


@pytest.mark.slow
def test_a_report_is_served_before_its_timeline_is_stored(ingest, monkeypatch):
    run_id, seen, publish = ingest.send(trace_of(TRAINING)), [], publishing.publish

    def run_to_the_end(self, order, meanwhile):
        """The child may end before the server looks, so look once more."""
        with self.lease.services.children.start(order, self.folder) as child:
            child.wait()
        meanwhile()

    def look_and_publish(*args, **options):
        seen.extend(ingest.get(run_id, path) for path in ("", "/report", "/timeline"))
        publish(*args, **options)

    monkeypatch.setattr(publishing.Attempt, "run", run_to_the_end)
    monkeypatch.setattr(publishing, "publish", look_and_publish)
    ingest.finish()
    run, report, timeline = seen
    assert (run.json()["waiting"], report.json()) == ("Building the timeline…", ingest.get(run_id, "/report").json())
    assert (timeline.status_code, timeline.headers["Retry-After"]) == (503, "2")
    assert ingest.get(run_id, "/timeline").status_code == 200


def test_whole_uploads_and_runs_with_fewer_ranks_go_first(ingest, monkeypatch):
    many, few, whole = ingest.send_ranks(0, 1, 2), ingest.send_ranks(0, group="few"), ingest.send(b"small")
    assert ingest.due() == [Task(whole), Task(few, 0), Task(many, 0), Task(many, 1), Task(many, 2)]
    monkeypatch.setattr(queue, "SMALL_BYTES", 5)
    assert ingest.due(only_small=True) == [Task(whole)]


@pytest.mark.parametrize(("fit", "count"), [(True, 2), (False, 1)], ids=["by cores", "by memory"])
def test_a_full_pool_still_starts_one_small_run(ingest, monkeypatch, fit, count):
    started, stop = SimpleQueue(), threading.Event()
    monkeypatch.setattr(pool, "do_task", lambda services, task, stop: (started.put(task), stop.wait()))
    monkeypatch.setattr(pool, "usable_cores", lambda: 2)
    monkeypatch.setattr(pool, "fit_in_memory", lambda sizes: fit)
    monkeypatch.setattr(queue, "SMALL_BYTES", 5)
    readers, large = pool.Pool(ingest.services), ingest.send_ranks(0, 1, 2)
    readers.start_due(stop)
    ingest.send(b"medium")
    small = ingest.send(b"small")
    readers.start_due(stop)
    stop.set()
    readers.close()
    tasks = {started.get() for _ in range(started.qsize())}
    assert tasks == {Task(small), *(Task(large, rank) for rank in range(count))}


@pytest.mark.slow
def test_a_launcher_that_was_killed_is_started_again(ingest):
    def read():
        run_id = ingest.send(trace_of(TRAINING))
        ingest.finish()
        return ingest.get(run_id).json()["status"]

    assert read() == "ready"
    launcher, _ = ingest.services.children._launcher
    launcher.kill()
    launcher.wait()
    assert read() == "ready"


def test_an_earlier_releases_ranks_keep_their_events(ingest):
    run_id, database = ingest.send(b"any"), ingest.services.database
    for statement in (
        *(f"drop table {table}" for table in ("rank_reads", "ingest_services")),
        *(f"alter table runs drop column {column}" for column in ("has_report", "edition")),
        "alter table ranks drop column events",
        "update runs set status = 'ready'",
        *(f"insert into ranks values ('{run_id}', {rank}, '{{}}')" for rank in (9, 2, 5)),
    ):
        ingest.sql(statement)
    with database.write() as session, Operations.context(MigrationContext.configure(session.connection())):
        runpy.run_path(str(bundled("migrations") / "versions/0012_rank_reads.py"))["upgrade"]()
        names = session.scalars(select(RankRecord.events).order_by(RankRecord.rank)).all()
    assert (names, ingest.get(run_id).json()["has_report"]) == (["events", "events-1", "events-2"], True)


def test_a_result_cannot_name_code(tmp_path):
    class Remover:
        def __reduce__(self):
            return os.remove, (str(tmp_path / "kept"),)

    (tmp_path / "kept").touch()
    (tmp_path / "result").write_bytes(zstd.compress(pickle.dumps(Remover())))
    with pytest.raises(rank_results.DamagedResultError):
        rank_results.read_result(tmp_path / "result")
    assert (tmp_path / "kept").exists()
