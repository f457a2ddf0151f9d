"""benchmarks/gpu_check.py: all of it on a GPU if there is one, and its own logic on the CPU."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from support.simulated import Machine
from support.warm import warm_python

pytestmark = pytest.mark.slow
BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"


def gpu_check(*arguments, flags=()):
    command = [sys.executable, *flags, BENCHMARKS / "gpu_check.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def failures(output):
    return [line.split(maxsplit=1)[1].partition(" (")[0] for line in output.splitlines() if "FAILED" in line]


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """Two cases, taken by an interpreter that sees no installed package."""
    folder, cases = tmp_path_factory.mktemp("runs"), ("--only", "hidden_sync", "--only", "out_of_memory")
    return folder, gpu_check(folder, "--device", "cpu", "--python", warm_python(), *cases, flags=["-S"])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA or ROCm device")
def test_every_check_passes_on_a_gpu(tmp_path):
    done = gpu_check(tmp_path)
    assert done.returncode == 0, done.stdout


def test_it_captures_with_no_other_package_and_says_what_is_left_to_check(captured):
    _, done = captured
    assert (done.returncode, "7 passed, 0 failed. The reports were not checked" in done.stdout) == (0, True), done


def test_another_machine_judges_the_saved_runs_and_a_broken_case_does_not_stop_the_rest(captured, tmp_path):
    folder = shutil.copytree(captured[0], tmp_path / "copy")
    done = gpu_check(folder, "--python", "absent")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "13 passed, 0 failed."), done
    (folder / "hidden_sync/fix.backspan").write_text("damaged")
    done = gpu_check(folder)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "11 passed, 2 failed.")


def test_runs_from_a_cpu_fail_the_checks_for_a_gpu(captured, load, capsys):
    assert load("gpu_check").judge(load("gpu.cases").CASES[:1], captured[0], on_gpu=True) == 1
    expected = {"fault: names the GPU", "fix: has device work in every step", "fault: draws hidden_sync"}
    assert expected | {"fault: its report adds up"} <= set(failures(capsys.readouterr().out))


@pytest.mark.skipif(torch.cuda.is_available(), reason="There is a GPU")
def test_a_machine_with_no_gpu_is_told_so(tmp_path):
    done = gpu_check(tmp_path / "runs", "--python", warm_python())
    assert (done.returncode, "cannot use a GPU" in done.stderr, (tmp_path / "runs").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("kernel_us", "unprofiled_us", "failed"),
    [
        (5000, 10_300, []),
        (5000, 40, ["fix: has steps with no profiler"]),
        (2000, 10_300, ["fix: has device work in every step"]),
    ],
)
def test_device_times_must_agree_with_cuda_events(load, tmp_path, kernel_us, unprofiled_us, failed):
    gpu, cases = Machine(), load("gpu.cases")
    for index in range(4):
        with gpu.span(f"backspan:mark:{index}"):
            pass
        gpu.op("mm", us=kernel_us)
        gpu.op("mm", us=kernel_us, call="cudaGraphLaunch")
    saved = cases.Saved(tmp_path)
    saved.write("bare", {"hardware": "H100", "fault": 30_000, "fix": 10_000})
    saved.write("fix", {"status": "done", "wrote_run": True, "message": ""})
    rank = {"unprofiled_us": [unprofiled_us] * 5, "profiled": {"trace": "trace.json", "steps": [[1, 2], [2, 3]]}}
    with zipfile.ZipFile(saved.run_file("fix"), "w") as archive:
        archive.writestr("manifest.json", json.dumps({"hardware": "H100", "ranks": [rank]}))
        archive.writestr("trace.json", json.dumps({"traceEvents": gpu.events}))
    checks = load("gpu.checks").file_checks(cases.Case("dense", "kind", is_device_bound=True), saved, True)
    results = {claim: load("gpu_check")._result(check)[0] for claim, check in checks if not claim.startswith("fault")}
    assert (len(results), [claim for claim, result in results.items() if result != "ok"]) == (5, failed)


def test_a_process_that_hangs_is_ended_at_its_limit(load, tmp_path):
    assert load("gpu.capturing").run_limited(["sleep", "600"], dict(os.environ), tmp_path / "log", 0.1) is None


def test_every_loop_runs_with_its_fault_and_with_its_fix(load):
    script = (
        "import train\nfor make in train.CASES.values():\n"
        "    for fixed in (False, True): make('cpu', fixed)()\nprint(*train.CASES)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=BENCHMARKS / "gpu", capture_output=True, text=True)
    assert set(done.stdout.split()) == {case.name for case in load("gpu.cases").CASES}, done.stderr
