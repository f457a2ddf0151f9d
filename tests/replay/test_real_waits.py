"""Captures real ranks and loader workers, whose planted sleeps are long enough to outweigh a busy machine."""

from textwrap import dedent

import numpy as np
import pytest

from backspan.analysis.replay.targets import parse_scales
from backspan.analysis.replay.what_if import what_if
from backspan.errors import InputError
from backspan.importers.runs import open_run
from backspan.pipeline import read_opened, read_run
from backspan.timeline.build import build_timeline
from support.cluster import free_port
from support.commands import Script, backspan
from support.reports import assert_adds_up, row

pytestmark = pytest.mark.slow
FEW_STEPS = ("--warmup", 1, "--baseline", 3, "--steps", 3)
TRAINING = """
    torch.set_num_threads(1)
    model = nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
"""


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def gain_us(read, target):
    answer = what_if(read.schedule, parse_scales([f"{target}=0"]))
    return answer.base_us - answer.predicted_us


def two_ranks(folder, body, *options):
    """Return a script that runs this body on two gloo ranks, and its run."""
    start = 'torch.distributed.init_process_group("gloo")\nrank = torch.distributed.get_rank()\n'
    script, out = Script(folder, dedent(TRAINING) + start + dedent(body)), folder / "ranks.backspan"
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    done = backspan("run", "--out", out, *FEW_STEPS, *options, *launcher, script.path, cwd=folder)
    assert done.returncode == 0, done.stderr
    return script, read_run([out])


def test_a_sleep_on_the_late_rank_is_on_the_path_and_one_on_the_early_rank_is_not(tmp_path):
    body = """
    model = nn.parallel.DistributedDataParallel(model)
    for _ in range(100):
        loss = model(torch.ones(8)).sum()
        if rank:
            time.sleep(0.3)  # late
        else:
            time.sleep(0.1)  # early
        loss.backward()
        optimizer.step()
    """
    script, read = two_ranks(tmp_path, body)
    assert_adds_up(report := read.reports[0])
    assert (report.critical_lines[0].line, report.critical_lines[0].rank) == (script.line("late"), 1)
    early_us, late_us = (gain_us(read, f"train.py:{script.line(mark)}") for mark in ("early", "late"))
    assert early_us < 20_000 < 100_000 < late_us
    assert all(one.severity == "info" for one in report.findings if one.line == script.line("early"))


def test_python_beside_an_asynchronous_collective_is_not_a_wait_for_it(tmp_path):
    body = """
    for _ in range(100):
        model(torch.ones(8)).sum().backward()
        time.sleep(0.15 * rank)  # hidden
        work = torch.distributed.all_reduce(torch.ones(8), async_op=True)
        time.sleep(0.3 * (1 - rank))  # beside
        work.wait()
        optimizer.step()
    """
    script, read = two_ranks(tmp_path, body)
    hidden_us, beside_us = (gain_us(read, f"train.py:{script.line(mark)}") for mark in ("hidden", "beside"))
    assert hidden_us < 20_000 < 70_000 < beside_us


def test_python_that_a_collective_hides_limits_the_step_once_the_collective_is_quick(tmp_path):
    body = """
    for _ in range(100):
        model(torch.ones(8)).sum().backward()
        time.sleep(0.5 * rank)  # late
        work = torch.distributed.all_reduce(torch.ones(8), async_op=True)
        time.sleep(0.2 * (1 - rank))  # first
        time.sleep(0.1 * (1 - rank))  # second
        work.wait()
        optimizer.step()
    """
    script, read = two_ranks(tmp_path, body)
    for marks, step_us in (("late", 300_000), ("late second", 200_000), ("late first", 100_000)):
        answer = what_if(read.schedule, parse_scales([f"train.py:{script.line(mark)}=0" for mark in marks.split()]))
        assert step_us - 30_000 < answer.predicted_us < step_us + 90_000
        assert not any("ran Python" in note for note in answer.notes)


def test_each_of_several_waits_is_one_and_so_is_a_librarys_before_an_unrelated_wait(tmp_path):
    body = """
    import operator
    (ready := threading.Event()).set()
    for _ in range(100):
        works = []
        for _ in range(2):
            time.sleep(0.15 * rank)  # late
            works.append(torch.distributed.all_reduce(torch.ones(8), async_op=True))
        model(torch.ones(8)).sum().backward()
        for work in works:
            work.wait()
        time.sleep(0.15 * rank)  # last
        work = torch.distributed.all_reduce(torch.ones(8), async_op=True)
        operator.methodcaller("wait")(work)
        optimizer.step()
        ready.wait()
    """
    script, read = two_ranks(tmp_path, body)
    answer = what_if(read.schedule, parse_scales([f"train.py:{script.line(mark)}=0" for mark in ("late", "last")]))
    assert answer.base_us > 440_000
    assert answer.predicted_us < 120_000
    assert any("ran Python" in note for note in answer.notes)


def with_late_threads(read, random):
    """Return a reader of the same rank, as if a busy machine had held up the threads that run its collectives."""

    def delayed(progress):
        whole = read(progress)
        for recording in (whole, whole.detail):
            events, steps = recording.events, recording.steps
            most_ns = np.median(steps.end_ns - steps.start_ns) * random.choice([0.1, 0.5, 2])
            for lane in set(events.lane.tolist()) - {steps.lane}:
                rows = events.lane == lane
                edges_ns = np.column_stack([events.start_ns[rows], events.end_ns[rows]]).ravel()
                late_ns = random.uniform(0, most_ns, len(edges_ns)) * (random.random(len(edges_ns)) < 0.4)
                edges_ns = np.maximum.accumulate(edges_ns + late_ns.astype(int))
                events.start_ns[rows], events.end_ns[rows] = edges_ns[::2], edges_ns[1::2]
        return whole

    return delayed


def test_a_run_adds_up_however_late_its_collectives_ran(tmp_path):
    body = """
    model = nn.parallel.DistributedDataParallel(model)
    for _ in range(100):
        work = torch.distributed.all_reduce(torch.ones(8), async_op=True)
        model(torch.ones(8)).sum().backward()
        work.wait()
        optimizer.step()
        torch.distributed.all_reduce(torch.ones(8))
    """
    two_ranks(tmp_path, body)
    for seed in range(25):
        with open_run([tmp_path / "ranks.backspan"]) as run:
            random = np.random.default_rng(seed)
            for rank in run.ranks:
                rank.read = with_late_threads(rank.read, random)
            read = read_opened(run, lambda _: None, lambda _, one: (build_timeline(one), build_timeline(one.detailed)))
        assert len(read.reports) == 2
        for report in read.reports:
            assert_adds_up(report)


def test_ranks_that_wait_in_receives_are_not_replayed_together(tmp_path):
    body = """
    for _ in range(100):
        model(torch.ones(8)).sum().backward()
        if rank:
            time.sleep(0.2)  # sender
            torch.distributed.send(torch.ones(8), 0)
        else:
            torch.distributed.recv(torch.ones(8), 1)
        torch.distributed.all_reduce(torch.ones(8))
        optimizer.step()
    """
    script, read = two_ranks(tmp_path, body)
    assert max(read.reports[0].critical_path, key=lambda cause: cause.us).name == "communication"
    with pytest.raises(InputError, match="Only rank 0 is replayed"):
        gain_us(read, f"train.py:{script.line('sender')}")


def test_workers_are_timed_so_that_a_full_queue_does_not_hide_that_they_are_too_slow(tmp_path):
    body = """
    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            time.sleep(0.3)
            return torch.ones(8)

    quick = torch.utils.data.DataLoader(range(1000), num_workers=1)
    for batch, _ in zip(torch.utils.data.DataLoader(Slow(), num_workers=2), quick):
        model(batch).sum().backward()
        time.sleep(0.06)  # hidden
        optimizer.step()
    """
    script, out = Script(tmp_path, TRAINING + body), tmp_path / "loader.backspan"
    done = script.run("--out", out, *FEW_STEPS)
    assert done.returncode == 0, done.stderr
    read = read_run([out])
    assert read.schedule.ranks[0].loader_ns >= 0.15e9
    assert (gain_us(read, f"train.py:{script.line('hidden')}"), gain_us(read, "data") > 0) == (0, True)
    assert row(read.reports[0].findings, kind="data_loading").recoverable_us > 0
