"""A rank that the system kills for memory. The rank sends itself the signal, and counts it as the kernel would."""

import signal
import subprocess

import pytest

from backspan.capture.options import Options, Target
from backspan.capture.processes.rank_results import _cause
from backspan.capture.request import Outcome, Request
from backspan.launch import commands, memory
from support.commands import Script
from support.warm import warm_python

TRAIN = """
    import os
    import torch.distributed as dist

    def die():
        open("vmstat", "w").write("oom_kill 4")
        os.kill(os.getpid(), 9)

    def train(rank=None, is_early=False):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        if is_early and rank == 1:
            die()
        place = {"init_method": f"file://{os.getcwd()}/store", "rank": rank, "world_size": 2}
        dist.init_process_group("gloo", **({} if rank is None else place))
        weights = torch.ones(2, requires_grad=True)
        for step in range(200):
            weights.sum().backward()
            dist.all_reduce(weights.grad)
            if (dist.get_rank(), step) == (1, 2):
                die()
"""
SPAWN = "torch.multiprocessing.start_processes(train, [{}], nprocs=2, start_method='fork')"
TORCHRUN = ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2", "train.py"]


@pytest.fixture
def vmstat(tmp_path, monkeypatch):
    (file := tmp_path / "vmstat").write_text("oom_kill 3")
    monkeypatch.setattr(memory, "_VMSTAT", file)
    return file


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "start"),
    [(TORCHRUN, "train()"), (["train.py"], SPAWN.format(False)), (["train.py"], SPAWN.format(True))],
    ids=["torchrun", "spawn", "spawn, before the group is joined"],
)
def test_a_rank_that_is_killed_for_memory_is_named(tmp_path, vmstat, words, start):
    Script(tmp_path, f"{TRAIN}\n    {start}")
    (folder := tmp_path / "scratch").mkdir()
    request = Request(Target.parse(words[0], words[1:]), Options(), str(folder / "run"))
    watch = memory.MemoryWatch()
    command = commands.capture_command(request, folder, warm_python())
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=240)
    outcome = commands.read_outcome(folder, done.returncode)
    assert watch.explained(outcome).message == "The script ran out of memory, and the system killed rank 1."
    assert memory.MemoryWatch().lack(outcome) is None


def test_a_rank_that_aborts_on_losing_a_killed_one_is_not_the_cause():
    cause = _cause({0: None, 1: None}, {0: -signal.SIGABRT, 1: -signal.SIGKILL})
    assert (cause.rank, cause.killed) == (1, True)


def test_another_programs_kill_does_not_explain_an_ordinary_error(vmstat):
    watch = memory.MemoryWatch()
    vmstat.write_text("oom_kill 4")
    assert watch.lack(Outcome("failed", "The script raised KeyError: 'layer'")) is None
    assert watch.lack(Outcome.of_exit(-signal.SIGKILL)) == "The script ran out of memory, and the system killed it."
