"""What a list says of a run's change against the one before."""

import pytest
from sqlalchemy import event

from backspan.server.auth.identity import OWNER
from backspan.server.history.trends import trends_of
from backspan.server.storage.database import Database

pytestmark = pytest.mark.slow
STEADY = [1000, 1030, 980, 1010, 970, 1020, 990, 1000, 1025]


@pytest.fixture(scope="module")
def service(starter, tmp_path_factory):
    with starter(tmp_path_factory.mktemp("trends"), "--no-worker") as running:
        yield running


@pytest.fixture(scope="module")
def runs(service):
    """Steady runs, a disturbed one and a slow one on main, with two runs of a branch around the last."""

    def add(steps_us, branch):
        return service.add_runs("trends", steps_us, name="train", git_branch=branch)

    *steady, disturbed = add([*STEADY, 3000], "main")
    service.sql("update runs set disturbance = 'Other load.' where id = :id", id=disturbed)
    (fork,), (slow,), (again,) = add([500], "fix"), add([1500], "main"), add([505], "fix")
    return {"steady": steady, "disturbed": disturbed, "fork": fork, "slow": slow, "again": again}


def trend(service, run_id):
    (found,) = service.owner.get("/trends", params={"run": run_id}).json()
    return found["previous"] and found["previous"]["run_id"], found["may_differ"], found["recent_us"]


def test_no_change_is_offered_within_the_scatter_or_for_a_disturbed_run(service, runs):
    assert [trend(service, run_id)[1] for run_id in runs["steady"]] == [False] * len(STEADY)
    assert trend(service, runs["disturbed"]) == (None, False, pytest.approx(STEADY))


def test_a_run_follows_the_last_undisturbed_one_of_its_branch_or_else_of_main(service, runs):
    assert trend(service, runs["slow"]) == (runs["steady"][-1], True, pytest.approx([*STEADY, 1500]))
    assert trend(service, runs["fork"])[:2] == (runs["steady"][-1], True)
    assert trend(service, runs["again"]) == (runs["fork"], False, pytest.approx([*STEADY, 500, 505]))


def test_a_change_has_the_verdict_of_the_comparison(service, runs):
    verdicts = []
    for base, new in (runs["steady"][-2:], (runs["steady"][-1], runs["slow"]), (runs["steady"][-1], runs["fork"])):
        change, whole = (
            service.owner.get(path, params={"base": base, "new": new}).json() for path in ("/change", "/compare")
        )
        assert change == {"verdict": whole["verdict"], "ratio": pytest.approx(whole["ratio"], rel=1e-3)}
        verdicts.append(change["verdict"])
    assert verdicts == ["inconclusive", "slower", "faster"]


def test_the_trends_of_a_page_take_two_queries(service, runs):
    database = Database(service.env.get("BACKSPAN_DATABASE_URL") or service.data_dir / "backspan.sqlite")
    statements = []
    with database.read() as session:
        event.listen(session.connection(), "before_cursor_execute", lambda *given: statements.append(given[2]))
        found = trends_of(session, OWNER, runs["steady"])
    database.engine.dispose()
    assert (len(found), len(statements)) == (len(STEADY), 2)
