"""Gates and bisects on the real local worker."""

import io
import json
import zipfile

import pytest

from backspan.gate.history import Search, Trial
from backspan.launch.checkouts import Revision
from backspan_worker.comparing import _search_from, _sendable_search
from support.commands import backspan, is_gone, until
from support.histories import SLOW_LINE, History, training
from support.jobs import SLEEPER, claim_job, pids_in_log
from support.warm import warm_python

pytestmark = pytest.mark.slow


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "repository")


def submit(service, history, *options):
    done = backspan("submit", "--server", service.url, "--python", warm_python(), *options, cwd=history.folder)
    return done, (done.stderr + done.stdout).partition("/jobs/")[2][:12]


def test_a_slower_working_tree_fails_with_its_line_and_each_run_has_its_own_code(service, history):
    base = history.commit({"train.py": "import model, local", "model.py": training()})
    (history.folder / "model.py").write_text(training(is_slow=True))
    head = history.commit({})
    (history.folder / "local.py").touch()
    done, job_id = submit(service, history, "--wait", "--json", "--against-rev=HEAD~", "--fail-slower=5", "train.py")
    assert (done.returncode, "The gate failed" in done.stderr) == (1, True), done.stderr
    first = json.loads(done.stdout)["lines"][0]
    assert (first["file"], first["line"]) == ("model.py", SLOW_LINE)
    job = service.ended_job(job_id)
    assert (job["status"], job["decision"]["result"]) == ("failed", "failed")
    for run_id, commit, is_slow in ((job["base_run_id"], base, False), (job["run_id"], head, True)):
        assert service.settled_run(run_id)["git_commit"] == commit
        text = service.owner.get(f"/runs/{run_id}/rerun/file", params={"path": "model.py"}).json()["text"]
        assert text == training(is_slow=is_slow)
    service.owner.delete(f"/jobs/{job_id}")
    assert not list((service.data_dir / "jobs").glob(f"{job_id}*"))


def test_a_gate_that_cannot_decide_exits_3_unless_that_is_allowed(service, history):
    base = history.commit({"train.py": training()})
    history.commit({"train.py": training(start=2.0)})
    options = ["--wait", "--git", history.url, "--against-rev=main~1", "--fail-gradients", "--repeats=1"]
    done, job_id = submit(service, history, *options, "--markdown", "train.py")
    assert (done.returncode, "could not decide" in done.stdout) == (3, True), done.stderr
    assert service.settled_run(service.ended_job(job_id)["base_run_id"])["git_commit"] == base
    done, job_id = submit(service, history, *options, "--allow-undecided", "train.py")
    assert (done.returncode, service.ended_job(job_id)["decision"]["result"]) == (0, "undecided"), done.stderr


def test_bad_input_exits_2_and_a_failing_script_1(service, history):
    history.commit({})
    history.commit({"train.py": "raise KeyError('layer')"})
    for options, status, cause in (
        (["--against-rev=gone"], 2, "no branch, tag or commit 'gone'"),
        (["--against-rev=main~1"], 2, "main~1 has no file train.py"),
        (["--fail-slower=5"], 2, "need a base"),
        (["--against-rev=main"], 1, "NEW: The script raised KeyError"),
    ):
        done, _ = submit(service, history, "--wait", "--git", history.url, *options, "train.py")
        assert (done.returncode, cause in done.stderr) == (status, True), done.stderr


def test_the_base_is_sent_as_it_was_with_the_untracked_files_and_every_option(service, history):
    base = history.commit({"train.py": "old", "gone.py": "", ".gitignore": "*.pt"})
    history.commit({"train.py": "new", "gone.py": None, "added/new.py": ""})
    for name in ("data.txt", "weights.pt", "large.pt"):
        (history.folder / name).write_text(name)
    options = [
        "--against-rev=main~",
        "--fail-slower=7",
        "--fail-memory=3",
        "--fail-gradients",
        "--allow-undecided",
        "--time-budget=900",
    ]
    done, job_id = submit(service, history, *options, "--apart", "--pool=gates", "--include=weights.pt", "train.py")
    assert done.stderr == "backspan: The gate has not decided yet. With --wait, the exit status is its answer.\n"
    worker = service.client(service.new_token("worker"))
    claim = claim_job(worker, job_id, "gates")
    given = {
        "fail_slower": 7,
        "fail_memory": 3,
        "fail_gradients": True,
        "allow_undecided": True,
        "time_budget_s": 900,
        "together": False,
    }
    assert (claim["gate"], claim["timeout_s"]) == ({"against_rev": base, **given}, 1500)
    archive = zipfile.ZipFile(io.BytesIO(worker.get(f"/attempts/{claim['attempt']}/code?base=true").content))
    worker.post(f"/attempts/{claim['attempt']}/finish", json={"status": "succeeded"})
    assert sorted(archive.namelist()) == [".gitignore", "data.txt", "gone.py", "train.py", "weights.pt"]
    assert (archive.read("train.py"), archive.read("data.txt")) == (b"old", b"data.txt")


def test_a_gate_shows_its_progress_and_cancelling_it_ends_both_sides(service, history):
    history.commit({"train.py": SLEEPER, "pydantic.py": "raise SystemExit('The job is on the path of the worker')"})
    job_id = service.submit(git_url=history.url, gate={"against_rev": "main"})
    pids = pids_in_log(service, job_id, 1) + pids_in_log(service, job_id, 2)
    until(lambda: "Pair 1" in (service.owner.get(f"/jobs/{job_id}").json()["progress_text"] or ""), "its progress")
    service.owner.post(f"/jobs/{job_id}/cancel")
    assert service.ended_job(job_id)["status"] == "cancelled"
    assert all(map(is_gone, pids))


def test_a_bisect_skips_a_broken_commit_and_names_the_first_slow_one_and_its_line(service, history):
    good = history.commit({"train.py": training()})
    slow = history.commit({"train.py": training(is_slow=True)}, "Add a <b>layer")
    broken = history.commit({"train.py": "raise KeyError('layer')"})
    history.commit({"train.py": training(is_slow=True)})
    bad = history.commit({})
    job_id = service.submit(git_url=history.url, bisect={"good": good}, python=warm_python())
    until(lambda: service.owner.get(f"/jobs/{job_id}").json()["finished_at"], "the bisect", 600)
    job = service.ended_job(job_id)
    found = job["bisection"]
    assert (job["status"], found["commit"], found["subject"]) == ("succeeded", slow, "Add a <b>layer"), job
    findings = {one["commit"]: one["finding"] for one in found["tried"]}
    assert findings.items() >= {bad: "slow", broken: "skipped", slow: "slow"}.items()
    assert (found["line"]["line"], "0.08" in found["line"]["source"]) == (SLOW_LINE, True)
    assert [service.settled_run(job[name])["git_commit"] for name in ("base_run_id", "run_id")] == [good, slow]


def test_another_attempt_goes_on_with_a_bisect_unless_its_branch_has_moved():
    search = Search([Trial("a" * 40, "Tidy", "slow", 1.2), Trial("b" * 40, "", "skipped", reason="Broken")], 0.03, True)
    assert _search_from(_sendable_search(search), Revision("a" * 40, "main")) == search
    assert _search_from(_sendable_search(search), Revision("c" * 40, "main")) == Search()
