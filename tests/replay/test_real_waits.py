"""Captures real ranks and loader workers, whose planted sleeps are long enough to outweigh a busy machine."""

import pytest

from backspan.analysis.replay.targets import parse_scales
from backspan.analysis.replay.what_if import what_if
from backspan.pipeline import read_run
from support.cluster import free_port
from support.commands import Script, backspan
from support.reports import assert_adds_up, row

pytestmark = pytest.mark.slow
TRAINING = """
    torch.set_num_threads(1)
    model = nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
"""


def gain_us(read, target):
    answer = what_if(read.schedule, parse_scales([f"{target}=0"]))
    return answer.base_us - answer.predicted_us


def test_a_sleep_on_the_late_rank_is_on_the_path_and_one_on_the_early_rank_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    body = """
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
    for _ in range(100):
        loss = model(torch.ones(8)).sum()
        if torch.distributed.get_rank():
            time.sleep(0.3)  # late
        else:
            time.sleep(0.1)  # early
        loss.backward()
        optimizer.step()
    """
    script, out = Script(tmp_path, TRAINING + body), tmp_path / "ranks.backspan"
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    done = backspan(
        "run", "--out", out, "--warmup", 1, "--baseline", 3, "--steps", 3, *launcher, script.path, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert_adds_up(report := (read := read_run([out])).reports[0])
    assert (report.critical_lines[0].line, report.critical_lines[0].rank) == (script.line("late"), 1)
    assert (
        gain_us(read, f"train.py:{script.line('early')}")
        < 20_000
        < 100_000
        < gain_us(read, f"train.py:{script.line('late')}")
    )
    assert all(one.severity == "info" for one in report.findings if one.line == script.line("early"))


def test_workers_are_timed_so_that_a_full_queue_does_not_hide_that_they_are_too_slow(tmp_path):
    body = """
    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            time.sleep(0.3)
            return torch.ones(8)

    for batch in torch.utils.data.DataLoader(Slow(), num_workers=2):
        model(batch).sum().backward()
        time.sleep(0.06)  # hidden
        optimizer.step()
    """
    script, out = Script(tmp_path, TRAINING + body), tmp_path / "loader.backspan"
    done = script.run("--out", out, "--warmup", 1, "--baseline", 3, "--steps", 3)
    assert done.returncode == 0, done.stderr
    read = read_run([out])
    assert read.schedule.ranks[0].loader_ns >= 0.15e9
    assert (gain_us(read, f"train.py:{script.line('hidden')}"), gain_us(read, "data") > 0) == (0, True)
    assert row(read.reports[0].findings, kind="data_loading").recoverable_us > 0
