"""`backspan watch` with no server, on real scripts."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.commands import BACKSPAN, Script, backspan, until
from support.service import Process
from support.watched import endless_script

pytestmark = pytest.mark.slow
TORCH_AND_ITS_NEEDS = (
    "torch",
    "functorch",
    "typing_extensions",
    "sympy",
    "mpmath",
    "networkx",
    "jinja2",
    "markupsafe",
    "fsspec",
    "filelock",
)


def watch(script, *options):
    return backspan("watch", *options, script.path.name, fresh=True, cwd=script.path.parent)


@pytest.fixture
def python_with_only_torch(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if path.name.lower().startswith((*TORCH_AND_ITS_NEEDS, "nvidia", "triton", "cuda")):
            (packages / path.name).symlink_to(path)
    return tmp_path / "env" / "bin" / "python"


def test_a_stall_and_a_leak_are_found_at_their_lines_in_an_interpreter_with_only_torch(
    tmp_path, python_with_only_torch
):
    script = Script(
        tmp_path,
        """
        import importlib.util
        assert importlib.util.find_spec("httpx") is None
        class Log:
            def __init__(self):
                self.kept = {"outputs": [], "losses": []}
            def note(self, loss):
                self.kept["losses"].append(loss.item())
                self.kept["outputs"].append(torch.ones(100_000))  # leaks
        def save():
            time.sleep(0.3); token = "ghp_" "x"; password = "hunter2-hunter2-9xQ"  # stalls
        model, log = nn.Linear(8, 8), Log()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(400):
            loss = model(torch.randn(4, 8)).sum()
            loss.backward()
            optimizer.step()
            log.note(loss)
            if step % 40 == 5:
                save()
        print("done")
        """,
    )
    done = watch(script, "--json", "--python", python_with_only_torch, "--out", "kept")
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert (summary["steps"]["count"], summary["state"], "done" in done.stderr) == (400, "ended", True)
    lines = {(one["kind"], one["file"], one["line"]) for one in summary["findings"] if one["kind"] != "step_drift"}
    assert lines == {
        ("periodic_stall", "train.py", script.line("stalls")),
        ("memory_leak", "train.py", script.line("leaks")),
    }
    assert "hunter2" not in done.stdout
    (capture,) = (one for one in summary["captures"] if one["reason"] == "scheduled")
    report = json.loads(backspan("report", "--json", capture["file"]).stdout)
    assert (report["steps"]["count"], report["attribution"]) == (5, "line")


def test_output_generators_and_an_errors_traceback_are_those_of_the_script_alone(tmp_path):
    script = Script(
        tmp_path,
        """
        import atexit, os, random, signal
        random.seed(1), torch.manual_seed(1)
        atexit.register(print, "exit handler")
        generator, critic = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5)), nn.Linear(8, 1)
        optimizers = [torch.optim.Adam(part.parameters()) for part in (critic, critic, generator)]
        data = torch.utils.data.DataLoader(torch.randn(60, 8), batch_size=2, shuffle=True)
        for batch in [*data, *data]:
            for optimizer in (optimizers[0], optimizers[0], optimizers[2]):
                loss = critic(generator(batch * random.random())).sum()
                loss.backward()
                optimizer.step()
        print(loss.item(), random.random(), torch.rand(1), sys.argv, sys.path[0], __name__, threading.active_count())
        print([signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)])
        print("a warning", file=sys.stderr)
        torch.ones(2) @ torch.ones(3)
        """,
    )
    alone = subprocess.run([sys.executable, "train.py"], cwd=tmp_path, capture_output=True, text=True)
    watched = watch(script)
    errors, _, summary = watched.stderr.partition("Watched job train ")
    assert (watched.returncode, watched.stdout, errors) == (1, alone.stdout, alone.stderr)
    assert summary.startswith("failed after 60 steps")
    assert "step20.backspan" in summary


def test_a_loop_with_no_optimizer_is_captured_and_its_growing_graph_is_a_leak(tmp_path):
    script = Script(
        tmp_path,
        """
        weight, total = torch.ones(200_000, requires_grad=True), 0
        for step in range(200):
            (weight * 2).sum().backward()
            total += (weight * torch.rand(200_000)).sum()  # leaks
        sys.exit(7)  # exits
        """,
    )
    done = watch(script, "--json")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["steps"]["count"]) == (7, 200)
    assert (summary["error"]["kind"], summary["error"]["line"]) == ("script", script.line("exits"))
    assert summary["error"]["message"] == "The script failed with SystemExit: 7"
    assert [(one["step"], one["ranks"]) for one in summary["captures"] if one["reason"] == "scheduled"] == [(20, 1)]
    (leak,) = (one for one in summary["findings"] if one["kind"] == "memory_leak")
    assert (leak["line"], ".detach()" in leak["advice"]) == (script.line("leaks"), True)


def test_a_signal_reaches_the_script_once_and_one_that_kills_it_is_its_exit_status(tmp_path):
    setup = "import signal; signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b'got it\\n'))"
    endless_script(tmp_path, setup=setup)
    with Process([BACKSPAN, "watch", "--out", "kept", "train.py"], tmp_path / "log", cwd=tmp_path) as job:
        until((tmp_path / "kept" / "step20.backspan").exists, "the first capture")
        os.killpg(job.process.pid, signal.SIGUSR1)
        job.wait_for("got it")
        job.process.terminate()
        assert job.process.wait(60) == -signal.SIGTERM
        until(lambda: "train was killed after" in job.log.read_text(), "the summary")
    assert job.log.read_text().count("got it") == 1


def test_a_script_with_no_steps_says_so(tmp_path):
    (tmp_path / "plain.py").write_text("print(input())")
    done = backspan("watch", "--json", "plain.py", fresh=True, cwd=tmp_path, input="typed\n")
    summary = json.loads(done.stdout)
    assert (done.returncode, done.stderr, summary["steps"]["count"], summary["findings"]) == (0, "typed\n", 0, [])
    assert "No step was found" in summary["warnings"][0]
    assert [path.name for path in tmp_path.iterdir()] == ["plain.py"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["missing.py"], "There is no file"),
        (["plain.py:loss"], "Only a Python script"),
        (["--python", "/nowhere", "plain.py"], "does not exist"),
        (["--out", "plain.py", "plain.py"], "Cannot keep the captures"),
    ],
)
def test_bad_input_is_refused_before_the_script_starts(tmp_path, words, cause):
    (tmp_path / "plain.py").write_text("print('ran')")
    done = backspan("watch", *words, cwd=tmp_path)
    assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True)


def test_the_exception_of_a_signals_handler_reaches_the_script_while_a_capture_starts(tmp_path):
    text = """
        import gc, signal
        class Preempted(Exception):
            pass
        def preempt(*_):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            raise Preempted
        def listing(*args, list_them=gc.get_objects):
            gc.get_objects = list_them
            signal.raise_signal(signal.SIGTERM)
            return list_them(*args)
        signal.signal(signal.SIGTERM, preempt)
        model = nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(60):
            try:
                if step == 19:
                    gc.get_objects = listing
                model(torch.randn(4, 8)).sum().backward()
                optimizer.step()
            except Preempted:
                print("saved at", step)
        """
    done = watch(Script(tmp_path, text), "--out", "kept")
    assert done.stdout == "saved at 19\n"
    assert (tmp_path / "kept" / "step20.backspan").exists()


def test_no_lasting_worker_inherits_a_profiler_of_memory(tmp_path):
    text = """
        from torch.utils.data import DataLoader
        class States:
            def __len__(self):
                return 1
            def __getitem__(self, index):
                return torch._C._autograd._profiler_enabled()
        model = nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(45):
            model(torch.randn(4, 8)).sum().backward()
            if torch._C._autograd._profiler_enabled() and sys.gettrace():
                print(*DataLoader(States(), None, num_workers=1, persistent_workers=True))
            optimizer.step()
        """
    printed = watch(Script(tmp_path, text), "--out", "kept").stdout.split()
    assert printed[-1] == "False"
    assert (tmp_path / "kept" / "step20.backspan").exists()
