"""On real torch: the ranks that a script or torchrun starts are one run."""

import json
import os
import signal
import subprocess

import pytest

from backspan.capture.processes.launchers import _script_position
from backspan.pipeline import read_reports
from support.commands import BACKSPAN, DELAY_US, Script, backspan, report_of, until
from support.reports import assert_adds_up, costliest_backward, row, times
from support.warm import warm_python

pytestmark = pytest.mark.slow

TRAIN = """
    import os
    import torch.distributed as dist

    def train(rank=None, each_step=lambda rank, step: None, wrap=nn.parallel.DistributedDataParallel):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        place = {"init_method": f"file://{os.getcwd()}/store{os.getppid()}", "rank": rank, "world_size": 2}
        dist.init_process_group("gloo", **({} if rank is None else place))
        rank = dist.get_rank()
        open(f"drawn{rank}", "w").write(str(torch.rand(1).item()))
        model = wrap(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        log = open(f"steps{rank}", "w")
        try:
            for step in range(200):
                print(step, file=log)
                each_step(rank, step)
                out = model(torch.ones(2, 4))  # model
                # The steps of rank 1 differ in size, so by itself it would trace more of them.
                out = out * 1 if rank == 1 and step == 4 else out
                Slow.apply(out).sum().backward()  # slow
                optimizer.step()
        finally:
            time.sleep(float(os.environ.get("SLOW_SAVE", 0)))
            open(f"saved{rank}", "w").write(str(step))
"""
TORCHRUN = ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]


def forked(folder, arguments="", before=""):
    launch = f"""
    try:
        torch.multiprocessing.start_processes(train, [{arguments}], nprocs=2, start_method="fork")
        open("went on", "w")
    finally:
        open("saved by the parent", "w")
    """
    return Script(folder, TRAIN + before + launch)


def assert_is_one_run(script, done, saved=()):
    folder = script.path.parent
    assert done.returncode == 0, done.stderr
    assert all(line.startswith(("backspan: ", "Run file", "Reading")) for line in done.stderr.splitlines()), done.stderr
    reports = read_reports([folder / "r"])
    assert [(one.rank, one.world_size, one.steps.count) for one in reports] == [(0, 2, 5), (1, 2, 5)]
    for report in reports:
        slow = row(report.lines, line=script.line("slow"))
        assert slow.backward_us >= DELAY_US
        assert all(one.wait_us is not None for one in report.collectives)
        assert report.collectives
        # Tests run beside each other, so a rank may be disturbed.
        others = [one.text for one in report.notices if one.code not in ("profiler_overhead", "disturbed")]
        assert not [warning for warning in others if "rank" in warning.lower()]
        assert_adds_up(report)
    assert (folder / "steps0").read_text().split()[-1] == (folder / "steps1").read_text().split()[-1] == "18"
    assert sorted(path.name for path in folder.glob("saved*")) == list(saved)
    for report in reports:
        assert {"drawn0", "drawn1", "steps0", "steps1", *saved} <= set(report.provenance.written_files)
    assert (folder / "drawn0").read_text() != (folder / "drawn1").read_text()
    assert not (folder / "went on").exists()
    return reports


def test_spawned_ranks_are_one_run_and_stop_at_the_same_step(tmp_path):
    script = forked(tmp_path)
    assert_is_one_run(script, script.run("--python", warm_python(), "--out", "r"))


def test_ranks_and_their_parent_run_their_handlers_to_the_end_on_request(tmp_path, monkeypatch):
    monkeypatch.setenv("SLOW_SAVE", "4")
    script = forked(tmp_path)
    done = script.run("--python", warm_python(), "--run-exit-handlers", "--out", "r")
    assert_is_one_run(script, done, ["saved by the parent", "saved0", "saved1"])


def test_torchrun_is_ended_with_its_ranks_and_none_runs_a_handler(tmp_path):
    script = Script(tmp_path, f"{TRAIN}\n    train()")
    done = backspan("run", "--python", warm_python(), "--out", "r", "torchrun", *TORCHRUN, "train.py", cwd=tmp_path)
    assert_is_one_run(script, done)


def test_ranks_that_are_out_of_step_are_ended_with_no_handler_too(tmp_path):
    profile = """
    def profile_once(rank, step):
        if (rank, step) == (1, 6):
            with torch.profiler.profile():
                pass
    """
    script = forked(tmp_path, "profile_once", profile)
    assert any("in step" in warning for warning in script.report().warnings)
    assert not list(tmp_path.glob("saved*"))
    assert all("18" in (tmp_path / f"steps{rank}").read_text().split() for rank in "01")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("1 / 0", "Rank 1: The script raised ZeroDivisionError"),
        pytest.param("os.kill(os.getpid(), 9)", "Rank 1: The script was killed by signal 9", marks=pytest.mark.slow),
        pytest.param("sys.exit()", "Rank 1 ended while others were training", marks=pytest.mark.slow),
    ],
)
def test_the_rank_that_failed_first_is_named_with_its_cause(tmp_path, fault, cause):
    script = forked(tmp_path, f"lambda rank, step: (rank, step) == (1, 2) and {fault}")
    done = script.run("--python", warm_python(), "--out", "r")
    assert (done.returncode, f"backspan: {cause}" in done.stderr) == (1, True), done.stderr
    if "kill" not in fault:
        assert "Slow.apply" in costliest_backward(read_reports([tmp_path / "r"])[-1].lines).source


@pytest.mark.parametrize("launcher", [["torchrun"], ["-m", "torch.distributed.run"], []])
def test_torchrun_and_fresh_interpreters_give_one_run(tmp_path, launcher):
    spawn = "torch.multiprocessing.spawn(train, nprocs=2); open('went on', 'w')"
    script = Script(tmp_path, f"{TRAIN}\n    if __name__ == '__main__': {'train()' if launcher else spawn}")
    done = backspan("run", "--out", "r", *launcher, *(TORCHRUN if launcher else []), "train.py", cwd=tmp_path)
    assert_is_one_run(script, done)


def test_a_job_of_torchrun_is_one_run(tmp_path, service):
    script = Script(tmp_path, TRAIN + "\n    train()")
    remote = ["--server", service.url, "--token", service.token]
    done = backspan("submit", *remote, "--wait", "--json", "torchrun", *TORCHRUN, "train.py", cwd=tmp_path)
    report = report_of(done)
    assert [one.rank for one in report.ranks] == [0, 1]
    assert row(report.lines, file="train.py", line=script.line("slow")).backward_us >= DELAY_US


def test_ctrl_c_keeps_what_the_ranks_of_torchrun_recorded(tmp_path):
    pause = "(rank, step) == (1, 2) and (open('ready', 'w'), time.sleep(200))"
    Script(tmp_path, f"{TRAIN}\n    train(None, lambda rank, step: {pause})")
    command = [BACKSPAN, "run", "--json", "torchrun", *TORCHRUN, "train.py"]
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, **options) as process:
        until((tmp_path / "ready").exists, "the script")
        os.killpg(process.pid, signal.SIGINT)
        report = json.load(process.stdout)
    assert (process.returncode, len(report["ranks"])) == (0, 2)
    assert any("interrupted after 2 steps" in warning for warning in report["warnings"])


def test_the_hooks_of_fsdp_are_communication_and_its_layers_keep_their_backward(tmp_path):
    shard = """
    def shard(model):
        from torch.distributed.fsdp import fully_shard
        mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
        return [fully_shard(part, mesh=mesh) for part in (*model, model)][-1]
    """
    script = forked(tmp_path, "lambda rank, step: None, shard", shard)
    report = report_of(script.run("--python", warm_python(), "--json"))
    assert "Backward with no recorded forward op" not in times(report.rest)
    assert times(report.rest)["Communication"] > 0
    assert all(row(report.modules, path=path).backward_us > 0 for path in "01")
    assert_adds_up(report)


def test_repeated_launches_keep_the_lowest_rank_and_run_one_at_a_time_against_each_other(tmp_path):
    script = forked(tmp_path)
    report = script.report("--repeats", 2)
    assert report.steps.by_process == [5, 5]
    assert any("only the lowest rank" in warning for warning in report.warnings)
    done = script.run("--against", "train.py", "--repeats", 1)
    assert (done.returncode, "one after the other" in done.stderr) == (0, True), done.stderr
    assert not list(tmp_path.glob("saved*"))


def test_only_a_command_that_runs_one_python_script_is_a_rank():
    commands = ["python -u a.py", "numactl -l python3 -m a", "mpirun -n 2 python a.py", "python -c 1", "./a.sh", ""]
    assert [_script_position(command.split()) for command in commands] == [2, 3, None, None, None, None]


def test_a_spawned_process_that_joins_no_group_is_left_alone(tmp_path):
    script = Script(
        tmp_path,
        """
        weights = torch.ones(4, requires_grad=True)
        def prepare(index):
            for _ in range(50):
                weights.sum().backward()
            open("prepared", "w")
        torch.multiprocessing.start_processes(prepare, start_method="fork")
        for _ in range(3):
            Slow.apply(weights).sum().backward()
        """,
    )
    assert costliest_backward(script.report().lines).backward_us >= DELAY_US
    assert (tmp_path / "prepared").exists()
