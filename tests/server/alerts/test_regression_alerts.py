"""Which regressions raise an alert. The runs are stored in this process, with times that the test sets."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from sqlalchemy import delete, update

import backspan
from backspan.server.alerts.regressions import check_new_runs
from backspan.server.alerts.tables import CheckedRunRecord
from backspan.server.runs.report_store import finish_run, save_rank
from backspan.server.runs.tables import RunRecord
from backspan.server.storage.database import new_id
from support.modelled import own_report
from support.pictures import stretched

pytestmark = pytest.mark.slow
STEADY, SLOW, SLOWER = [100, 101, 99, 100, 102, 98, 100], [130, 131, 129, 130], [200, 202, 199]


class Series:
    def __init__(self, project, folder):
        self.project, self.database, self._trace = project, project.services.database, folder / "trace.json"

    def add(self, steps_us, *, check=True, branch="main"):
        """Store a run for each step time, check after each, and return their ids."""
        run_ids = []
        for us in steps_us:
            self._trace.write_bytes(stretched(us))
            run_ids.append(self.store(backspan.report(self._trace), branch))
            if check:
                self.check()
        return run_ids

    def store(self, report, branch="main"):
        run_id = new_id()

        @contextmanager
        def writing():
            with self.database.write() as session:
                yield session, session.get(RunRecord, run_id)

        with writing() as (session, _):
            fields = {"name": "train", "notes": "", "status": "ready", "size_bytes": 0, "git_branch": branch}
            session.add(RunRecord(id=run_id, project_id=self.project.id, git_commit=run_id, **fields))
        save_rank(writing, run_id, report)
        with writing() as (session, run):
            finish_run(session, run, report, [0])
        return run_id

    def check(self, _=None):
        check_new_runs(self.project.services, threading.Event())

    @property
    def first_slow_runs(self):
        return [message.path.rpartition(",")[2] for message in self.project.queued()]


@pytest.fixture
def series(project, tmp_path):
    return Series(project, tmp_path)


def test_a_slowdown_is_told_once_and_so_are_a_further_one_and_a_return(project, series, inbox):
    project.add(inbox)
    series.add([*STEADY, 150, *STEADY])
    series.add(SLOWER, branch="experiment")
    assert project.queued() == []
    slow, slower = series.add(SLOW), series.add(SLOWER)
    assert series.first_slow_runs == [slow[0], slower[0]]
    series.add(STEADY)
    again = series.add(SLOW)
    assert series.first_slow_runs == [slow[0], slower[0], again[0]]
    first = project.queued()[0]
    assert first.title == "Regression: train"
    assert f"First slow run: 130 µs, commit {slow[0]}\nThe runs name no lines." in first.text


def test_no_change_to_a_known_regressions_runs_repeats_it(project, series, inbox):
    project.add(inbox)
    slow = series.add([*STEADY, *SLOW], check=False)[len(STEADY) :]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(series.check, range(3)))
    with series.database.write() as session:
        # As a new analysis might, this changes every figure and makes another run the first slow one.
        session.execute(update(RunRecord).values(step_us=RunRecord.step_us * 1.02))
        session.execute(update(RunRecord).where(RunRecord.id == slow[0]).values(step_us=103))
        session.execute(delete(CheckedRunRecord))
    series.check()
    for run_id in slow[:2]:
        assert project.owner.delete(f"/runs/{run_id}").status_code == 204
        series.add([133])
    assert len(project.owner.get("/project?name=p").json()["regressions"]) == 1
    assert series.first_slow_runs == [slow[0]]


def test_a_slowdown_against_the_baseline_is_not_told_again_as_a_change_point(project, series, inbox):
    project.add(inbox)
    project.owner.put(f"/runs/{series.add(STEADY * 2)[0]}/baseline")
    (first,) = series.add([200])
    assert "2.00× as long as its baseline" in project.queued()[0].text
    series.add(SLOWER)
    assert project.owner.get("/project?name=p").json()["regressions"][0]["cause"] == "change point"
    assert series.first_slow_runs == [first]


def test_what_was_open_before_the_first_destination_is_no_news(project, series, inbox):
    series.add([*STEADY, *SLOW])
    project.add(inbox)
    series.add(SLOW)
    assert project.queued() == []
    slower = series.add(SLOWER)
    assert series.first_slow_runs == [slower[0]]


def test_the_message_names_the_line_that_grew_and_not_the_costliest(project, series, inbox):
    def report_with(rounds):
        def step():
            total = sum(weights * weights for _ in range(40))
            for _ in range(rounds):
                total = total.tanh()
            total.sum().backward()

        return own_report(step)

    project.add(inbox)
    weights = torch.ones(8, requires_grad=True)
    good, slow = report_with(1), report_with(30)
    runs = [series.store(report) for report in (*[good] * 6, *[slow] * 3)]
    series.check()
    (message,) = project.queued()
    costliest, grown = sorted(slow.lines, key=lambda row: -row.forward_us - row.backward_us)[:2]
    assert ("weights * weights" in costliest.source, "tanh" in grown.source) == (True, True)
    assert f"The line that grew most is {grown.file}:{grown.line}, from " in message.text
    assert message.text.endswith("total = total.tanh()")
    assert message.path == f"/compare?runs={runs[5]},{runs[6]}"
