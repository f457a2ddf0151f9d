"""Pairs of real processes: the order of their steps, short scripts, loaders, failures and interruptions."""

import json
import os
import re
import signal
import subprocess

import pytest

from backspan import report
from support.commands import BACKSPAN, Script, backspan, until
from support.warm import warm_python

pytestmark = pytest.mark.slow
LOOP = """
    torch.set_num_threads(1)
    weight = torch.ones(2, requires_grad=True)
    {setup}
    for step in {steps}:
        with open("order", "a") as order:
            order.write(sys.argv[1])
        {extra}
        Slow.apply(weight).sum().backward()  # slow
"""


def run_pair(folder, *options, steps="range(1000)", setup="", extra="", sides="bn"):
    script = Script(folder, LOOP.format(steps=steps, setup=setup, extra=extra))
    options = ("--out", "a.backspan", "--repeats", 1, *options, "--against", f"train.py {sides[0]}")
    done = backspan("run", "--json", "--python", warm_python(), *options, "train.py", sides[1], cwd=folder)
    return script, done, (folder / "order").read_text()


def test_serial_steps_alternate_one_by_one_and_each_is_then_profiled_alone(tmp_path):
    _, done, order = run_pair(tmp_path, "--baseline", 12)
    assert done.returncode == 0, done.stderr
    assert re.search("(nb){12}b{8}n{8}$", order), order
    base, new = (report(tmp_path / name).steps.unprofiled_us for name in ("a-base.backspan", "a.backspan"))
    assert len(base) == len(new) >= 12
    # A wait for a core is taken out of a step, and a sleep is not.
    assert min(base + new) >= 19_000


def test_a_loader_with_workers_gets_one_long_turn_that_first_uses_up_what_they_fetched(tmp_path):
    _, done, order = run_pair(tmp_path, steps="torch.utils.data.DataLoader(range(1000), num_workers=2)")
    assert done.returncode == 0, done.stderr
    timed = len(report(tmp_path / "a.backspan").steps.unprofiled_us)
    (turn,) = re.findall("n{9,}", order)
    # The two workers hold four batches, and deliver in rounds.
    assert (timed % 2, len(turn) - timed > 4) == (0, True), order


def test_a_script_that_the_turns_would_use_up_is_still_profiled(tmp_path):
    script, done, _ = run_pair(tmp_path, "--baseline", 3, steps="range(19)", setup="time.sleep = lambda seconds: None")
    assert "fewer of its steps are timed" in done.stderr
    found = report(tmp_path / "a.backspan")
    assert (found.steps.count, found.steps.traced, bool(found.memory)) == (5, False, True)
    assert script.line("slow") in [row["line"] for row in json.loads(done.stdout)["lines"]]


def test_a_script_of_three_steps_is_compared_but_passes_no_gate(tmp_path):
    _, done, _ = run_pair(tmp_path, "--fail-slower", 5, steps="range(3)")
    assert (done.returncode, json.loads(done.stdout)["basis"]) == (3, "profiled"), done.stderr


def test_variants_that_cannot_run_at_once_run_one_after_the_other(tmp_path):
    setup = "import fcntl; fcntl.flock(lock := open('device', 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    _, done, order = run_pair(tmp_path, setup=setup)
    assert (done.returncode, "now run one after the other" in done.stderr) == (0, True), done.stderr
    assert re.search("n{16}b{16}$", order), order


def test_a_variant_that_fails_frees_the_other_and_is_named(tmp_path):
    _, done, _ = run_pair(tmp_path, extra="assert sys.argv[1] != 'x' or step < 6, 'stops'", sides="xn")
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["kind"], error["file"], error["runs"]) == (1, "script", "train.py", [])
    assert re.search("backspan: BASE: .*AssertionError: stops", done.stderr)
    assert not list(tmp_path.glob("*.backspan"))


def test_ctrl_c_prints_no_report_and_decides_nothing(tmp_path):
    Script(tmp_path, LOOP.format(steps="range(10**6)", setup="", extra=""))
    command = [BACKSPAN, "run", "--json", "--apart", "--baseline", "100000", "--against", "train.py b", "train.py", "n"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A test run that was started in the background ignores the signal, and so would its children.
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, cwd=tmp_path, **options, **pipes) as process:
        try:
            until(lambda: (tmp_path / "order").exists() and len((tmp_path / "order").read_text()) > 5, "steps")
            os.killpg(process.pid, signal.SIGINT)
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.terminate()
    kind = json.loads(stdout)["error"]["kind"]
    assert (process.returncode, kind, "nothing is decided" in stderr) == (130, "interrupted", True), stderr
    assert not list(tmp_path.glob("*.backspan"))
