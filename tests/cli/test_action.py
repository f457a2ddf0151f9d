"""The GitHub Action's script, in shallow clones like those of actions/checkout."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.histories import History, training
from support.warm import warm_python

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
SCRIPT = "".join(f"print({number})\n" for number in range(20))


class Runner:
    """A pull request of the branch `topic`, whose base has moved on twice since it branched."""

    def __init__(self, folder, monkeypatch, base_files, topic_files):
        self.folder, self._patch, self.calls = folder, monkeypatch, []
        origin = self.origin = History(folder / "origin")
        self.fork = origin.commit(base_files)
        origin.git("switch", "--create", "topic")
        self.head = origin.commit(topic_files)
        origin.git("switch", "main")
        self.named_base, self.merged_base = origin.commit({"a": ""}), origin.commit({"b": ""})
        origin.git("switch", "--create", "merge")
        origin.git("merge", "--no-ff", "topic")
        self.check_out("merge")
        self.on({"pull_request": {"base": {"sha": self.named_base}, "head": {"sha": self.head}}})
        for name, value in {"STEP_SUMMARY": "summary", "OUTPUT": "output", "EVENT_PATH": "event"}.items():
            monkeypatch.setenv(f"GITHUB_{name}", str(folder / value))
        monkeypatch.setenv("RUNNER_TEMP", str(folder))

    def check_out(self, branch):
        self.origin.git("clone", "--depth=1", "--branch", branch, self.origin.url, str(self.folder / branch))
        self._patch.chdir(self.folder / branch)

    def on(self, event):
        (self.folder / "event").write_text(json.dumps(event))

    def run(self, status=0, **inputs):
        """Run the script with a stand-in for Backspan that exits with `status`. Return its status and result."""
        spec = importlib.util.spec_from_file_location("action", ROOT / "ci/gate.py")
        spec.loader.exec_module(action := importlib.util.module_from_spec(spec))
        action.run = lambda options: (self.calls.append(options), (status, "The table"))[1]
        self._give(inputs)
        return action.main(), self.outputs["result"]

    def run_for_real(self, **inputs):
        self._give(inputs)
        done = subprocess.run([sys.executable, ROOT / "ci/gate.py"], capture_output=True, text=True, timeout=400)
        return (done.returncode, self.outputs["result"]), done.stderr

    def _give(self, inputs):
        for name, value in ({"script": "train.py"} | inputs).items():
            self._patch.setenv(f"INPUT_{name.upper()}", value)

    @property
    def base(self):
        """The commit that the last comparison was against, which must be in the clone."""
        commit = self.calls[-1][0].removeprefix("--against-rev=")
        subprocess.run(["git", "cat-file", "-e", f"{commit}^{{tree}}"], check=True)
        return commit

    @property
    def outputs(self):
        return dict(line.split("=", 1) for line in (self.folder / "output").read_text().splitlines())

    @property
    def summary(self):
        return (self.folder / "summary").read_text()


@pytest.fixture
def runner(tmp_path, monkeypatch):
    return Runner(tmp_path, monkeypatch, {"train.py": SCRIPT}, {"train.py": SCRIPT + "pass"})


def test_a_pull_request_runs_against_the_commit_that_lacks_only_its_changes(runner):
    assert runner.run() == (0, "passed")
    assert (runner.base, runner.calls[-1][1:]) == (runner.merged_base, ["--fail-slower=5", "--markdown"])
    runner.check_out("topic")
    runner.run()
    assert runner.base == runner.fork
    runner.check_out("main")
    assert runner.run() == (2, "error")


def test_the_exit_status_and_the_summary_are_backspans(runner):
    assert [runner.run(status) for status in (1, 2, 3)] == [(1, "failed"), (2, "error"), (3, "undecided")]
    assert "## Backspan: undecided\n\nThe table" in runner.summary


def test_a_push_runs_against_the_commit_before_it(runner):
    runner.on({"before": runner.fork})
    runner.run()
    assert runner.base == runner.fork
    runner.on({"before": "0" * 40})
    assert runner.run() == (0, "no-base")
    runner.on({"schedule": "daily"})
    assert runner.run() == (2, "error")
    assert "Set the input `against`" in runner.summary


@pytest.mark.parametrize("revision", ["main", "origin/main", "main~1", "short", "v1"])
def test_a_named_revision_is_fetched(runner, revision):
    runner.origin.git("tag", "--annotate", "--message=v1", "v1", runner.fork)
    revision = runner.fork[:9] if revision == "short" else revision
    runner.run(against=revision)
    assert runner.base == runner.origin.git("rev-parse", f"{revision.removeprefix('origin/')}^{{commit}}")


@pytest.mark.parametrize("revision", ["gone", "--upload-pack=touch made", "$(touch made)", "main:refs/heads/made"])
def test_a_revision_is_never_an_option_a_command_or_a_refspec(runner, revision):
    assert (runner.run(against=revision), runner.calls) == ((2, "error"), [])
    assert repr(revision) in runner.summary
    assert not list(runner.folder.rglob("made"))


@pytest.mark.parametrize(
    "inputs",
    [
        {"script": "kit/train.py:make"},
        {"script": "kit.train", "options": "-m"},
        {"script": "torchrun", "args": "--standalone kit/train.py"},
    ],
)
def test_a_first_pull_request_passes_only_if_its_script_can_be_profiled(tmp_path, monkeypatch, inputs):
    runner = Runner(tmp_path, monkeypatch, {}, {"kit/train.py": SCRIPT})
    assert [runner.run(status, **inputs) for status in (0, 1)] == [(0, "no-base"), (1, "failed")]
    assert (runner.calls, "has no kit/train.py" in runner.summary) == ([[], []], True)


@pytest.mark.parametrize("inputs", [{"script": "kit/train.py:added"}, {"script": "pkg.train", "options": "-m"}])
def test_a_new_function_or_a_new_module_under_src_has_no_base(tmp_path, monkeypatch, inputs):
    added = {"kit/train.py": f"{SCRIPT}\ndef added(): ...", "src/pkg/train.py": "new"}
    assert Runner(tmp_path, monkeypatch, {"kit/train.py": SCRIPT}, added).run(**inputs) == (0, "no-base")


def test_renaming_the_script_does_not_pass_the_gate(tmp_path, monkeypatch):
    runner = Runner(tmp_path, monkeypatch, {"kit/old.py": SCRIPT}, {"kit/old.py": None, "kit/train.py": SCRIPT})
    os.chdir("kit")
    assert runner.run() == (3, "undecided")
    assert runner.run(allow_undecided="true") == (0, "no-base")


@pytest.mark.parametrize("inputs", [{"fail_gradients": "yes"}, {"args": "'open"}, {"script": ""}])
def test_a_bad_input_is_named(runner, inputs):
    assert runner.run(**inputs) == (2, "error")
    assert f"`{next(iter(inputs)).replace('_', '-')}`" in runner.summary


def test_a_slow_pull_request_fails_with_its_line_in_the_summary(tmp_path, monkeypatch):
    runner = Runner(tmp_path, monkeypatch, {"train.py": training()}, {"train.py": training(is_slow=True)})
    ending, log = runner.run_for_real(python=warm_python(), args="--note '$(touch made) and' -- -x")
    assert ending == (1, "failed"), log
    assert "['--note', '$(touch made) and', '--', '-x']" in log
    assert "Wait.apply" in runner.summary
    assert len(list(Path(runner.outputs["run-files"]).glob("*.backspan"))) == 2


def test_each_input_reaches_the_script_and_only_through_the_environment():
    action, script = (ROOT / "action.yml").read_text(), (ROOT / "ci/gate.py").read_text()
    names = re.findall(r"^  ([\w-]+):$", action.partition("\ninputs:")[2].partition("\noutputs:")[0], re.M)
    for name in set(names) - {"working-directory"}:
        assert f"INPUT_{name.upper().replace('-', '_')}: ${{{{ inputs.{name} }}}}" in action
        assert f'("{name}")' in script or f"('{name}')" in script
    assert all(re.match(r" +(INPUT_\w+|working-directory|value): ", line) for line in re.findall(r".*\${{.*", action))
