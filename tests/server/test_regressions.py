"""Which regressions are open, and since when. The runs are stored in this process, with times that the test sets."""

import itertools
import zipfile
from contextlib import contextmanager
from datetime import timedelta

import pytest
from fastapi.testclient import TestClient

import backspan
from backspan.server.app import create_app
from backspan.server.jobs.tables import JobRecord
from backspan.server.projects.lookup import ensure_project
from backspan.server.runs.report_store import finish_run, save_rank
from backspan.server.runs.tables import RunRecord
from backspan.server.services import Services, Tokens
from backspan.server.settings import Settings
from backspan.server.storage.database import now
from support.pictures import stretched
from support.servers import ROOT

STEADY, SLOW = [100, 101, 99, 100, 102, 98, 100], [130, 131, 129]
pytestmark = pytest.mark.slow
BUSY = "Other processes kept the steps waiting for a core."


def client_of(services):
    return TestClient(create_app(services), "http://localhost/api/v1", headers={"Authorization": "Bearer owner"})


class History:
    def __init__(self, services, folder):
        self.services, self.folder, self.owner = services, folder, client_of(services)
        self.numbers = itertools.count()

    def add(self, steps_us, *, branch="main", name="train", disturbed=(False,)):
        """`disturbed` has an item for each rank."""
        return [self._add(us, branch, name, disturbed) for us in steps_us]

    def _add(self, us, branch, name, disturbed):
        number = next(self.numbers)
        run_id, created_at = f"{number:012x}", now() + timedelta(minutes=number)

        @contextmanager
        def writing():
            with self.services.database.write() as session:
                yield session, session.get(RunRecord, run_id)

        with writing() as (session, _):
            run = RunRecord(id=run_id, name=name, notes="", status="ready", size_bytes=0, created_at=created_at)
            run.project, run.git_branch, run.git_commit = ensure_project(session, "p"), branch, f"{number:08x}"
            session.add(run)
        (self.folder / "trace.json").write_bytes(stretched(us))
        reports = [backspan.report(self.folder / "trace.json") for _ in disturbed]
        for rank, (report, is_disturbed) in enumerate(zip(reports, disturbed, strict=True)):
            report.rank, report.steps.disturbed = rank, is_disturbed
            if is_disturbed:
                report.warnings.insert(0, BUSY)
                report.warning_codes.insert(0, "disturbed")
            save_rank(writing, run_id, report)
        with writing() as (session, run):
            finish_run(session, run, reports[0], list(range(len(reports))))
        return run_id

    def pin(self, run_id):
        assert self.owner.put(f"/runs/{run_id}/baseline").status_code == 204

    def regressions(self):
        return self.owner.get("/project?name=p").json()["regressions"]

    def open(self):
        return [(one["last_good"]["run_id"], one["new"]["run_id"]) for one in self.regressions()]


@pytest.fixture
def history(services, tmp_path):
    return History(services, tmp_path)


def test_only_a_slow_run_of_the_same_branch_accepts_a_regression(history):
    good, slow = history.add(STEADY), history.add(SLOW)
    others = history.add([90, 130], branch="trial") + history.add([100])
    history.add(SLOW)
    for other in others:
        history.pin(other)
        assert history.open() == [(good[-1], slow[0])]
    history.pin(slow[1])
    assert history.open() == []


def test_a_branch_that_was_never_as_fast_as_the_pinned_one_has_not_regressed(history):
    history.add([250])
    history.pin(history.add([100], branch="trial")[0])
    history.add([250])
    assert history.open() == []


def test_slow_since_is_the_first_slow_run_after_the_baseline(history):
    base, good, first, _ = history.add([100, 101, 250, 900])
    history.pin(base)
    (found,) = history.regressions()
    assert (found["cause"], found["base"]["run_id"], history.open()) == ("baseline", base, [(good, first)])


def test_a_revert_closes_a_regression_within_the_scatter(history):
    history.add([100, 104, 96, 99, 105, 95, 101, 140, 146, 135, 142])
    assert len(history.open()) == 1
    history.add([104, 107, 99, 105])
    assert history.open() == []


def test_disturbed_runs_are_shown_with_the_reason_and_make_no_regression(history):
    history.pin(history.add(STEADY)[0])
    history.add([300, 310], disturbed=[True])
    history.add([305], disturbed=[False, True])
    series = history.owner.get("/series?project=p&name=train").json()
    assert [one["disturbance"] for one in series["points"][-4:]] == [None, BUSY, BUSY, f"Rank 1: {BUSY}"]
    assert (series["change_points"], history.open()) == ([], [])


def test_a_disturbed_run_is_neither_end_of_a_regression_and_does_not_close_it(history):
    good = history.add(STEADY)
    history.add([130], disturbed=[True])
    slow = history.add(SLOW)
    history.add([100, 100, 100], disturbed=[True])
    assert history.open() == [(good[-1], slow[0])]


def test_a_regression_names_the_commits_and_jobs_on_either_side(history):
    history.add(STEADY)
    first = history.add(SLOW)[0]
    with history.services.database.write() as session:
        job = JobRecord(id="job", name="train", notes="", target="train.py", is_module=False, status="succeeded")
        job.tags, job.args, job.env, job.capture, job.timeout_s = [], [], {}, {}, 60
        job.project, job.run_id = ensure_project(session, "p"), first
        session.add(job)
    (found,) = history.regressions()
    ends = [(one["git_commit"], one["job_id"]) for one in (found["last_good"], found["new"])]
    assert ends == [("00000006", None), ("00000007", "job")]


def test_a_renamed_run_keeps_its_pin_unless_the_other_series_has_one(history):
    (run,), (other,) = history.add([100]), history.add([100], name="taken")
    history.pin(run)
    history.pin(other)
    refused = history.owner.patch(f"/runs/{run}", json={"name": "taken"})
    assert (refused.status_code, other in refused.text) == (409, True)
    for change in ({"name": "free"}, {"name": "taken", "project": "new"}):
        assert history.owner.patch(f"/runs/{run}", json=change).json()["is_baseline"]


def test_an_earlier_releases_runs_are_not_taken_for_disturbed(tmp_path):
    with zipfile.ZipFile(ROOT / "tests/fixtures/format-3/data.zip") as archive:
        archive.extractall(tmp_path)
    with Services.open(Settings(data_dir=tmp_path), Tokens("owner", "worker")) as services:
        assert {run["disturbance"] for run in client_of(services).get("/runs").json()["items"]} == {None}
