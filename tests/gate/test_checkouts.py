"""A revision beside the working tree, on real git."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from backspan.capture.options import Options, Target
from backspan.capture.provenance import find_checkout
from backspan.capture.request import Outcome, Request
from backspan.errors import InputError
from backspan.launch.checkouts import MissingFileError, Repository
from backspan.launch.commands import capture_command
from backspan.launch.variants import variants_of_revisions

pytestmark = pytest.mark.slow


def against(root, name, script="train.py", *args, here=""):
    repository = Repository.around(root)
    return variants_of_revisions(repository, repository.resolve(name), None, Target.parse(script, [*args]), root / here)


def test_the_copy_has_the_revision_and_untracked_data_and_nothing_of_the_users_changes(repo, monkeypatch):
    commit = repo.commit({"train.py": "old", "gone.py": "old", ".gitignore": "data/*.bin\n", "data/README": ""})
    repo.git("checkout", "-qb", "work")
    repo.commit({"train.py": "new", "gone.py": None, "added.py": "new"})
    repo.write({"train.py": "staged"})
    repo.git("add", "train.py")
    repo.write(
        {"train.py": "edited", "data/a.bin": "data", "runs/1/log": "log", "__pycache__/train.pyc": "", "../up": "up"}
    )
    before = repo.snapshot()
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo.root / ".git/index"))
    with against(repo.root, "main") as (base, new):
        monkeypatch.delenv("GIT_INDEX_FILE")
        copy = base.working_folder
        names = ("train.py", "gone.py", "data/a.bin", "runs/1/log", "../up")
        assert [(copy / name).read_text() for name in names] == ["old", "old", "data", "log", "up"]
        assert not any((copy / name).exists() for name in ("added.py", "__pycache__"))
        found = find_checkout(copy)
        assert (found.commit, found.branch, found.dirty, new.working_folder) == (commit, "main", False, repo.root)
    assert repo.snapshot() == before


def test_the_current_subfolder_and_paths_into_the_working_tree_lead_into_the_copy(repo):
    repo.commit({"jobs/train.py": "old", "config.yaml": "old"})
    repo.write({"jobs/train.py": "new", "config.yaml": "new"})
    script, config = str(repo.root / "jobs/train.py"), f"--config={repo.root}/config.yaml"
    with against(repo.root, "HEAD", script, config, "../config.yaml", "/usr", "a=", here="jobs") as (base, _):
        first, second, *others = base.target.args
        paths = (base.target.source, first.removeprefix("--config="), second)
        assert [(base.working_folder / path).read_text() for path in paths] == ["old"] * 3
        assert (base.working_folder.name, others) == ("jobs", ["/usr", "a="])


def test_an_untracked_script_runs_in_the_copy_and_a_newly_tracked_one_is_refused(repo):
    repo.commit({"model.py": ""})
    repo.commit({"train.py": ""})
    repo.write({"bench/time_it.py": "mine"})
    with against(repo.root, "HEAD~", "bench/time_it.py") as (base, _):
        script = (base.working_folder / "bench/time_it.py").resolve()
        assert (script.read_text(), script.is_relative_to(base.working_folder)) == ("mine", True)
    with pytest.raises(MissingFileError, match="HEAD~ has no file train"), against(repo.root, "HEAD~"):
        pass


def test_a_submodule_is_at_the_revisions_commit(repo, new_repo):
    library = new_repo("library")
    library.commit({"ops.py": "old"})
    repo.git("submodule", "add", "-q", library.root, "library")
    repo.commit({"train.py": ""})
    library.commit({"ops.py": "new"})
    repo.git("submodule", "update", "-q", "--remote")
    repo.commit({})
    before = repo.snapshot()
    with against(repo.root, "HEAD~") as (base, _):
        assert (base.working_folder / "library/ops.py").read_text() == "old"
    assert ((repo.root / "library/ops.py").read_text(), repo.snapshot()) == ("new", before)


def test_a_shallow_clone_serves_a_fetched_branch_and_explains_a_missing_commit(repo):
    repo.commit({"train.py": "first"})
    repo.commit({"train.py": "old"})
    repo.git("checkout", "-qb", "work")
    repo.commit({"train.py": "new"})
    repo.git(
        "clone", "-q", "--depth=1", "--no-single-branch", f"file://{repo.root}", clone := repo.root.parent / "clone"
    )
    with against(clone, "main") as (base, _):
        assert (base.working_folder / "train.py").read_text() == "old"
    with pytest.raises(InputError, match="This clone is shallow"):
        Repository(clone).resolve("origin/main~")


@pytest.mark.parametrize("name", ["nothing", "--all", ""])
def test_what_is_no_revision_is_refused(repo, name):
    repo.commit({})
    with pytest.raises(InputError, match="has no revision"):
        Repository(repo.root).resolve(name)


def test_a_folder_outside_git_is_refused(tmp_path):
    with pytest.raises(InputError, match="needs a git repository"):
        Repository.around(Path(tmp_path))


def test_a_module_that_became_an_untracked_package_does_not_hide_the_revisions(repo):
    repo.commit({"train.py": "", "model.py": "old"})
    repo.write({"model.py": None, "model/__init__.py": "new"})
    with against(repo.root, "HEAD") as (base, _):
        assert [path.name for path in base.working_folder.glob("model*")] == ["model.py"]


SAVING = """
import os, shutil, torch
assert open("saved/last.pt").read() == "mine"
torch.save(1, "saved/last.pt")
with open("train.log", "a") as log:
    log.write(" and more")
assert open("train.log").read() == "mine and more"
open("saved/deep/new", "w").close()
os.replace("saved/deep/new", "saved/deep/best.pt")
os.remove("saved/old.pt")
shutil.rmtree("outputs")
os.chdir("runs")
open("1", "w").close()
weight = torch.ones(2, requires_grad=True)
while True:
    weight.sum().backward()
"""


@pytest.mark.slow
def test_a_revisions_script_changes_none_of_the_working_trees_files(repo):
    repo.commit({"train.py": SAVING})
    names = ("saved/last.pt", "saved/old.pt", "saved/deep/best.pt", "train.log", "outputs/1", "runs/1")
    repo.write(dict.fromkeys(names, "mine"))
    before = repo.snapshot()
    with against(repo.root, "HEAD") as (base, _), tempfile.TemporaryDirectory() as scratch:
        request = Request(base.target, Options(), f"{scratch}/run.backspan", 0, None, base.roots)
        command = capture_command(request, Path(scratch), None)
        subprocess.run(command, cwd=base.working_folder, capture_output=True)
        assert Outcome.read(Path(scratch)).status == "done"
    assert repo.snapshot() == before
