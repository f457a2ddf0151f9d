import json

import pytest

from support.commands import backspan
from support.servers import ROOT

pytestmark = pytest.mark.slow
WORKLOADS = ROOT / "tests/support/workloads.py"
QUICK = ("--skip", "compile", "--skip", "bf16")


def test_a_strategy_that_crashes_the_process_is_skipped_and_the_others_are_timed():
    done = backspan("bench", "--json", *QUICK, "--budget", 40, f"{WORKLOADS}:crashing")
    bench = json.loads(done.stdout)
    primal, reverse, forward, _, compiled = bench["strategies"]
    assert (bench["best"], primal["name"], primal["max_error"]) == ("reverse", "primal", None)
    assert reverse["interval_us"][0] <= reverse["median_us"] <= reverse["interval_us"][1]
    assert reverse["peak_bytes"] > 0
    assert "crashed the process with signal 6" in forward["skipped"]
    assert compiled == {"name": "compile", "skipped": "It was left out on request."}


def test_the_file_and_its_children_run_no_handler_and_its_log_is_flushed(tmp_path):
    (tmp_path / "model.py").write_text(
        """import atexit, subprocess, torch
atexit.register(open, "saved", "w")
saver = "trap 'touch saved' TERM; cat; touch saved"
child = subprocess.Popen(saver, shell=True, stdin=subprocess.PIPE, start_new_session=True)
log = open("bench.log", "w")
log.write("loaded")
def make():
    return torch.sum, (torch.ones(2),)
"""
    )
    done = backspan("bench", "--json", *QUICK, "--skip", "forward", "--budget", 60, "model.py:make", cwd=tmp_path)
    assert json.loads(done.stdout)["best"] == "reverse"
    assert ((tmp_path / "saved").exists(), (tmp_path / "bench.log").read_text()) == (False, "loaded")


def test_a_file_that_raises_fails_with_its_own_traceback(tmp_path):
    (tmp_path / "broken.py").write_text("size = 1 / 0")
    done = backspan("bench", "--json", "broken.py:make", cwd=tmp_path)
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["file"], error["line"]) == (1, "broken.py", 1)
    assert "size = 1 / 0" in done.stderr
    assert "backspan/bench" not in done.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["plain.py"], "needs FILE:FUNCTION"),
        (["plain.py:other"], "no function named 'other'"),
        (["plain.py:make", "--skip", "reverse"], "can be skipped"),
    ],
)
def test_bad_input_is_named(tmp_path, words, cause):
    (tmp_path / "plain.py").write_text("def make(): pass")
    done = backspan("bench", *words, cwd=tmp_path)
    assert done.returncode == 2
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
