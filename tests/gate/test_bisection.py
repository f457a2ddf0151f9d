"""The search, on real git. Each commit's script holds its step time, which a stand-in for the processes reports."""

import json
import zipfile

import numpy as np
import pytest

from backspan.capture.options import Target
from backspan.capture.request import Outcome
from backspan.cli.saved_search import SavedSearch
from backspan.errors import InputError
from backspan.gate.bisection import Bisection, CommitError
from backspan.gate.history import History
from backspan.gate.pairs import PairSettings
from backspan.launch.checkouts import Repository
from support.commands import DELAY_US, Script, backspan
from support.warm import warm_python

pytestmark = pytest.mark.slow
TARGET = Target.parse("train.py", [])


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    script = Script(tmp_path_factory.mktemp("tiny"), "while True: torch.ones(2, requires_grad=True).sum().backward()")
    assert script.run("--json", "--python", warm_python(), "--steps", 1, "--out", "a.backspan").returncode == 0
    with zipfile.ZipFile(script.path.with_name("a.backspan")) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


class Processes:
    def __init__(self, members, interrupt_at=None):
        self.members, self.interrupt_at, self.groups = members, interrupt_at, 0
        self.chance = np.random.default_rng(0)

    def __call__(self, launches):
        self.groups += 1
        return list(map(self.run, launches))

    def run(self, launch):
        text = (launch.working_folder / "train.py").read_text()
        if self.groups == self.interrupt_at:
            return Outcome("done", ending="was interrupted")
        if text == "broken":
            return Outcome("failed", "The script raised ValueError.")
        manifest = json.loads(self.members["manifest.json"])
        noise = self.chance.normal(0, 0.01) + self.chance.normal(0, 0.03, 30)
        manifest["ranks"][0]["unprofiled_us"] = (200 * float(text) * np.exp(noise)).tolist()
        with zipfile.ZipFile(launch.request.out, "w") as archive:
            for name, content in (self.members | {"manifest.json": json.dumps(manifest)}).items():
                archive.writestr(name, content)
        return Outcome("done", wrote_run=True, ending="was stopped")


@pytest.fixture
def bisection(repo, members, tmp_path_factory):
    def make(good, bad, processes=None, **more):
        repository = Repository(repo.root)
        history = History(repository, repository.resolve(good), repository.resolve(bad))
        scratch = tmp_path_factory.mktemp("scratch")
        return Bisection(
            history, TARGET, repo.root, PairSettings(), processes or Processes(members), scratch, print, **more
        )

    return make


def commits_of(repo, levels):
    return [repo.commit({"train.py": level and str(level)}, f"Commit {at}") for at, level in enumerate(levels)]


@pytest.mark.parametrize("planted", [1, 11, 16])
def test_the_planted_commit_is_found_among_sixteen_and_the_working_tree_is_left_alone(repo, bisection, planted):
    commits = commits_of(repo, [100] * planted + [115] * (17 - planted))
    repo.write({"train.py": "my edit"})
    before = repo.snapshot()
    result = bisection(commits[0], commits[-1]).run()
    assert (result.status, result.commit, result.subject) == ("found", commits[planted], f"Commit {planted}")
    assert (result.comparison.verdict, len(result.trials)) == ("slower", 5)
    assert repo.snapshot() == before


def test_commits_that_fail_or_lack_the_script_are_skipped(repo, bisection):
    commits = commits_of(repo, [100, 100, 100, None, "broken", 100, 115, 115, 115])
    result = bisection(commits[0], commits[-1]).run()
    assert result.commit == commits[6]
    assert "The script raised ValueError." in [trial.reason for trial in result.trials]


def test_a_skipped_commit_just_before_the_slow_one_leaves_both_as_suspects(repo, bisection):
    commits = commits_of(repo, [100, 100, None, 115, 115])
    result = bisection(commits[0], commits[-1]).run()
    assert (result.status, result.commit, set(result.suspects)) == ("undecided", None, set(commits[2:4]))
    assert result.comparison.verdict == "slower"


def test_a_commit_on_a_merged_branch_is_found(repo, bisection):
    good = repo.commit({"train.py": "100"})
    repo.git("checkout", "-qb", "side")
    planted = commits_of(repo, [100, 115, 115])[1]
    repo.git("checkout", "-q", "main")
    repo.commit({"notes": ""})
    repo.git("merge", "-q", "--no-edit", "side")
    assert bisection(good, "main").run().commit == planted


def test_of_two_slowdowns_the_first_is_found_and_the_rest_is_mentioned(repo, bisection):
    commits = commits_of(repo, [100, 100, 115, 115, 115, 200, 200])
    result = bisection(commits[0], commits[-1]).run()
    assert (result.commit, "explains only a part" in result.summary) == (commits[2], True)


@pytest.mark.parametrize(("last", "said"), [(100, "does not differ"), (70, "is faster than")])
def test_it_says_so_when_bad_is_not_slower(repo, bisection, last, said):
    commits = commits_of(repo, [100, 130, last])
    result = bisection(commits[0], commits[-1]).run()
    assert (result.status, result.commit, said in result.summary) == ("not_slower", None, True)


def test_an_interrupted_search_goes_on_where_it_was(repo, bisection, members, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    commits = commits_of(repo, [100] * 3 + [130] * 6)
    first = bisection(commits[0], commits[-1], Processes(members, interrupt_at=5))
    first.on_trial = SavedSearch(first.history, TARGET, first.settings, None).save
    with pytest.raises(KeyboardInterrupt):
        first.run()
    assert (len(first.search.trials), list(repo.root.parent.iterdir())) == (2, [repo.root])
    search = SavedSearch(first.history, TARGET, first.settings, None).load()
    result = bisection(commits[0], commits[-1], search=search).run()
    assert (result.commit, result.trials[:2]) == (commits[3], first.search.trials)
    assert not SavedSearch(first.history, Target.parse("train.py", ["-x"]), first.settings, None).load().trials


def test_ends_that_fail_or_are_in_the_wrong_order_are_errors(repo, bisection):
    commits = commits_of(repo, [100, "broken"])
    with pytest.raises(CommitError, match=f"At {commits[1]}: The script raised"):
        bisection(*commits).run()
    with pytest.raises(InputError, match="Give the older commit first"):
        bisection(*reversed(commits)).run()


def test_the_command_names_the_commit_and_its_line(repo):
    body = """
        weight = torch.ones(2, requires_grad=True)
        while True:
            hidden = {}  # changed
            hidden.sum().backward()
    """
    commits = []
    # No load could hide that one step sleeps and the other, a hundredth as long, does not.
    for code in ("weight.exp()", "Slow.apply(weight)"):
        script = Script(repo.root, body.format(code))
        commits.append(repo.commit({}))
    done = backspan("bisect", "--json", "--python", warm_python(), commits[0], "main", "train.py", cwd=repo.root)
    found = json.loads(done.stdout)
    assert (done.returncode, found["commit"]) == (0, commits[1]), done.stderr
    (changed,) = (row for row in found["comparison"]["lines"] if row["line"] == script.line("changed"))
    assert changed["backward"]["new_us"] >= DELAY_US
