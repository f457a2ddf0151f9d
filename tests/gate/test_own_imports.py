"""Each variant imports its own code, however the environment finds the project."""

import json
import os
import re
import subprocess
import sys

import pytest

from backspan.capture.options import Target
from backspan.capture.own_imports import CodeRoots, ImportNotes
from backspan.launch.variants import variants_of_commands
from support.commands import backspan

pytestmark = pytest.mark.slow
# What setuptools installs for an editable project whose layout a path entry cannot express.
FINDER = """
import importlib.util
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {package!r} + "/__init__.py") if name == "pkg" else None
sys.meta_path.{add}Finder)
"""


@pytest.fixture
def trees(tmp_path):
    for side in ("old", "new", "site-packages"):
        (package := tmp_path / side / ("pkg" if side == "site-packages" else "src/pkg")).mkdir(parents=True)
        (package / "__init__.py").touch()
        (package / "model.py").write_text(f"SIDE = {side!r}")
        (package / f"only_{side}.py").write_text(f"SIDE = {side!r}")
    return tmp_path.resolve()


def imported(trees, module, before="", after="", is_whole=True):
    roots = CodeRoots(str(trees / "old"), str(trees / "new"), str(trees / "new"), is_whole)
    code = f"""
import sys, pathlib
from backspan.capture.own_imports import CodeRoots, install
{before}
install({roots!r}, pathlib.Path({str(trees)!r}))
{after}
import {module}
print({module}.SIDE)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    return done.stdout.strip() or done.stderr.splitlines()[-1].partition(":")[0]


@pytest.mark.parametrize("way", ["path entry", "last finder", "first finder", "the script's own insert"])
def test_the_base_gets_its_own_modules_and_none_that_only_the_other_has(trees, way):
    entry, package = f"sys.path.insert(0, {str(trees / 'new/src')!r})", str(trees / "new/src/pkg")
    ways = {
        "path entry": {"before": entry},
        "last finder": {"before": FINDER.format(package=package, add="append(")},
        "first finder": {"before": FINDER.format(package=package, add="insert(0, ")},
        "the script's own insert": {"after": entry},
    }
    found = [imported(trees, f"pkg.{name}", **ways[way]) for name in ("model", "only_old", "only_new")]
    assert (found, ImportNotes.read(trees)) == (["old", "old", "ModuleNotFoundError"], ImportNotes())


def test_a_folder_that_is_no_whole_revision_may_share_a_module_and_says_so(trees):
    (trees / "new/helper.py").write_text("SIDE = 'new'")
    assert imported(trees, "helper", f"sys.path.append({str(trees / 'new')!r})", is_whole=False) == "new"
    assert "new/helper.py" in ImportNotes.read(trees).warnings()[0]


def test_an_installed_copy_of_code_that_differs_is_noted_as_wrong(trees):
    assert imported(trees, "pkg.model", f"sys.path.append({str(trees / 'site-packages')!r})") == "site-packages"
    assert ImportNotes.read(trees).wrong == [str(trees / "site-packages/pkg/model.py")]


def test_two_scripts_belong_to_the_folders_at_which_their_paths_part(trees):
    base, new = (Target.parse(f"{side}/src/pkg/model.py", []) for side in ("old", "new"))
    assert [one.roots.own for one in variants_of_commands(base, new, trees)] == [str(trees / "old"), str(trees / "new")]
    assert [one.roots for one in variants_of_commands(new, new, trees)] == [None, None]


SCRIPT = """
import os, sys
{first}
import torch
from pkg.model import loss
os.write(2, b"threads %d;" % torch.get_num_threads())
weight = torch.ones(2, requires_grad=True)
while True:
    loss(weight).backward()
"""


def run_against_head(repo, first, *options):
    model = "def loss(weight):\n    return weight.{}().sum()\n"
    repo.commit(
        {"train.py": SCRIPT.format(first=first), "src/pkg/__init__.py": "", "src/pkg/model.py": model.format("exp")}
    )
    repo.write({"src/pkg/model.py": model.format("exp().sin")})
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    options = ("--json", "--out", repo.root.parent / "a.backspan", "--repeats", 1, *options, "--against-rev", "HEAD")
    return backspan(
        "run", *options, "train.py", cwd=repo.root, env=environment | {"PYTHONPATH": str(repo.root / "src")}
    )


def test_one_command_compares_the_working_tree_with_a_revision_although_pythonpath_names_one(repo):
    done = run_against_head(repo, "", "--fail-gradients")
    assert done.returncode == 1, done.stderr
    found = json.loads(done.stdout)
    (line,) = (row for row in found["lines"] if row["file"] == "src/pkg/model.py")
    assert {"name": "ops", "base": 2, "new": 3} in line["work"]
    assert (found["gradients"], found["base"]["git_dirty"], found["new"]["git_dirty"]) == ("differ", False, True)
    assert done.stderr.count("threads") == 2
    assert sorted(path.name for path in repo.root.parent.iterdir()) == ["a-base.backspan", "a.backspan", "project"]


def test_a_script_that_configures_torch_is_not_forked_and_one_that_loads_the_others_file_is_refused(repo):
    first = f"""
os.environ["OMP_NUM_THREADS"] = "1"
import runpy, pkg.model
pkg.model.loss = runpy.run_path({str(repo.root / "src/pkg/model.py")!r})["loss"]"""
    done = run_against_head(repo, first)
    assert done.stderr.count("threads") == 4
    assert re.findall(r"threads (\d+);", done.stderr)[2:] == ["1", "1"]
    assert (done.returncode, f"BASE ran {repo.root}/src/pkg/model.py in place of" in done.stderr) == (2, True)
