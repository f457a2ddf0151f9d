import json
import os
import subprocess
import sys
import venv

import pytest
import torch

from backspan.pipeline import build_report
from support.commands import Script, backspan, report_of
from support.recordings import load
from support.reports import assert_adds_up, costliest_backward
from support.warm import warm_python

pytestmark = pytest.mark.slow
LOOP = """
    weights = torch.ones(4, requires_grad=True)
    for _ in range(50):
        Slow.apply(weights).sum().backward()  # slow
"""


def test_a_run_prints_a_short_report_and_writes_a_file_that_gives_it_again(tmp_path):
    script = Script(tmp_path, LOOP)
    done = script.run()
    (written,) = tmp_path.glob("train-*.backspan")
    assert done.stderr.splitlines() == [
        "backspan: found the step (by backward pass); measuring",
        "backspan: writing the run file",
        f"Run file: {written.name}",
    ]
    for expected in ("with no profiler", "backward", f"train.py:{script.line('slow')}", "Slow.apply(weights)"):
        assert expected in done.stdout
    script.path.unlink()
    assert backspan("report", written).stdout.splitlines()[2:] == done.stdout.splitlines()[2:]


def test_the_script_runs_as_under_python_and_owns_all_arguments_after_its_name(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "sibling.py").write_text("import sys; torch_was_loaded = 'torch' in sys.modules")
    script = Script(tmp_path / "code", "\n    print([__name__, sys.argv[1:], sibling.torch_was_loaded])" + LOOP)
    script.path.write_text("import sibling\n" + script.path.read_text())
    done = backspan("run", "--json", "code/train.py", "--out", "-m", "a b", "--", "--help", cwd=tmp_path)
    assert report_of(done).lines[0].file == "code/train.py"
    assert "['__main__', ['--out', '-m', 'a b', '--', '--help'], False]" in done.stderr


def test_a_module_runs_with_its_package_and_its_commit_is_recorded(tmp_path):
    Script(tmp_path, "def train():" + LOOP, "lab/model.py")
    (tmp_path / "lab" / "__main__.py").write_text("from .model import train\ntrain()")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *command], cwd=tmp_path, check=True)
    report = report_of(backspan("run", "--json", "--python", warm_python(), "-m", "lab", cwd=tmp_path))
    assert costliest_backward(report.lines).file == "lab/model.py"
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=tmp_path, text=True).strip()
    assert (report.provenance.git_commit, report.provenance.git_dirty) == (head, False)


def test_a_function_is_differentiated_by_its_arguments(tmp_path):
    script = Script(
        tmp_path,
        """
        def workload():
            def signal(x, picks):
                return Slow.apply(x)[picks]  # slow
            return signal, (torch.ones(4), torch.tensor([0, 2]))
        """,
    )
    report = report_of(backspan("run", "--json", "--python", warm_python(), "train.py:workload", cwd=tmp_path))
    assert costliest_backward(report.lines).line == script.line("slow")
    assert report.steps.count == 5
    assert_adds_up(report)


def test_the_generators_are_seeded_unless_told_not_to(tmp_path):
    script = Script(tmp_path, "import random, numpy; print(random.random(), numpy.random.rand(), torch.rand(1).item())")
    seeded, again, unseeded = (script.run(*flags).stdout.split()[:3] for flags in ([], [], ["--no-seed"]))
    assert seeded == again
    assert not set(seeded) & set(unseeded)


def test_a_failing_script_shows_its_own_traceback_and_keeps_its_steps(tmp_path):
    script = Script(tmp_path, LOOP.replace("50", "3") + "    weights.sum().backward(torch.ones(9))")
    done = script.run("--out", "kept")
    alone = subprocess.run([sys.executable, script.path], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert alone.stderr in done.stderr
    assert "failed after 3 steps" in build_report(load(tmp_path / "kept")).warnings[0]


@pytest.mark.parametrize(
    ("text", "target", "status", "cause"),
    [
        ("def f(:", "s.py", 1, "SyntaxError"),
        ("import sys; sys.exit(3)", "s.py", 1, "exited with status 3"),
        ("import os; os.kill(os.getpid(), 9)", "s.py", 1, "killed by signal 9"),
        ("import threading; threading.Thread(target=lambda: 1 / 0).start()", "s.py", 1, "raised ZeroDivisionError"),
        ("print('no torch')", "s.py", 2, "never imported torch"),
        ("import torch", "s.py", 2, "before it ran any PyTorch operation"),
        ("", "missing.py", 2, "There is no file missing.py"),
        ("", "s.py:absent", 2, "no function named 'absent'"),
        ("def f(): return 1", "s.py:f", 2, "must return a function and the tuple"),
        ("", "-m absent", 2, "No module named 'absent'"),
        ("", "--out nowhere/r s.py", 2, "Cannot write nowhere/r"),
        ("", "--out s.py s.py", 2, "would overwrite the script"),
        ("", "--python nowhere s.py", 2, "interpreter 'nowhere'"),
    ],
)
def test_a_run_that_cannot_be_made_says_why(tmp_path, text, target, status, cause):
    (tmp_path / "s.py").write_text(text)
    done = backspan("run", "--json", *target.split(), cwd=tmp_path)
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["exit_status"], error["kind"]) == (status, status, ["script", "input"][status - 1])
    assert cause in done.stderr
    assert cause in error["message"]
    assert status == 1 or "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("name", "options"), [("last.pt", ["--out", "last.pt"]), ("r-base.pt", ["--out", "r.pt", "--against", "train.py"])]
)
def test_a_run_file_never_replaces_a_file_of_another_kind(tmp_path, name, options):
    torch.save({"weights": torch.ones(2)}, tmp_path / name)
    before = (tmp_path / name).read_bytes()
    done = Script(tmp_path, LOOP).run("--json", "--python", warm_python(), "--repeats", 1, *options)
    assert (done.returncode, f"{name} exists and is no run file" in done.stderr) == (2, True), done.stderr
    assert (tmp_path / name).read_bytes() == before


def test_a_run_file_replaces_an_older_one_but_not_what_the_script_saves_in_its_place(run_file, tmp_path):
    (tmp_path / "r").write_bytes(run_file.read_bytes())
    script = Script(tmp_path, "\n    torch.save(7, 'r')" + LOOP)
    done = script.run("--json", "--python", warm_python(), "--out", "r")
    (kept,) = tmp_path.glob("r-*.backspan")
    assert f"Run file: {kept.name}" in done.stderr
    assert torch.load(tmp_path / "r") == 7


def test_another_interpreter_without_torch_is_named(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    done = Script(tmp_path, LOOP).run("--python", tmp_path / "bare/bin/python")
    assert done.returncode == 2
    assert f"PyTorch is not installed in {tmp_path}/bare/bin/python" in done.stderr


def test_report_needs_no_torch_and_lists_several_files(run_file, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    done = backspan("report", "--json", run_file, run_file, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert [report["attribution"] for report in json.loads(done.stdout)] == ["line", "line"]
