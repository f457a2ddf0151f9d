"""Tests of reading several ranks as one run."""

import gzip
import subprocess
import sys

import pytest

import backspan
from backspan.errors import InputError
from support.archives import tar_of, zip_of
from support.ranks import JOB, rank_trace
from support.reports import assert_adds_up, row


@pytest.fixture
def folder_of(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        return tmp_path

    return write


def test_the_straggler_is_the_rank_that_the_others_wait_for_whatever_their_clocks(folder_of):
    report = backspan.report(folder_of(JOB))
    assert (report.straggler.rank, report.straggler.late_us, report.straggler.came_last) == (2, 9, 1)
    assert [(one.rank, one.collective_us, one.wait_us) for one in report.ranks] == [(0, 18, 9), (1, 18, 9), (2, 9, 0)]
    (collective,) = report.collectives
    assert (collective.name, collective.bytes, collective.wait_us) == ("all_reduce", 1024, 9)
    assert (report.rank, report.totals.kernel_count, report.ranks[0].totals.kernel_count) == (0, 6, 2)
    assert_adds_up(report)


def test_ranks_in_step_have_no_straggler(folder_of):
    report = backspan.report(folder_of({f"{rank}.json": rank_trace(rank, slow=False) for rank in range(3)}))
    assert (report.straggler, [one.wait_us for one in report.ranks]) == (None, [0, 0, 0])


def test_lateness_that_moves_from_rank_to_rank_makes_no_straggler(folder_of):
    files = {
        f"{rank}-{step}.json": rank_trace(rank, slow=rank == step, later_us=step * 10**6, step=step)
        for rank in range(3)
        for step in range(3)
    }
    report = backspan.report(folder_of(files))
    assert (report.straggler, [one.wait_us for one in report.ranks]) == (None, [6, 6, 6])


def test_files_a_folder_and_archives_of_a_log_folder_give_the_same_run(folder_of):
    log = {**JOB, "logs/events.out.tfevents.1": b"\x18\0\0", "logs/hparams.json": b"{}", "logs/._a.json": b"\0\5"}
    folder = folder_of(
        {**log, "a.zip": zip_of(log), "b": gzip.compress(tar_of(log)), "c": zip_of({"in.zip": zip_of(log)})}
    )
    expected = backspan.report(*(folder / name for name in reversed(JOB)), rank=2)
    assert row(expected.kernels, name="k").us == 39
    for name in ("logs", "a.zip", "b", "c"):
        assert backspan.report(folder / name, rank=2) == expected


def test_the_windows_of_a_repeating_schedule_are_further_steps_and_are_matched_by_number(folder_of):
    later = {f"logs/later/{rank}.json": rank_trace(rank, slow=rank == 0, later_us=10**7, step=9) for rank in (0, 1)}
    report = backspan.report(folder_of({**JOB, **later}))
    assert [(one.steps, one.wait_us) for one in report.ranks] == [(2, 9), (2, 9), (1, 0)]
    assert any("In 1 of 2 steps the collectives of rank 2 are missing" in warning for warning in report.warnings)


@pytest.mark.parametrize("copy", [gzip.compress(rank_trace(0)), rank_trace(0)[:400]], ids=["whole", "cut off"])
def test_of_two_copies_of_a_trace_the_fuller_counts(folder_of, copy):
    report = backspan.report(folder_of({**JOB, "logs/copy.json": copy}))
    assert report.totals.kernel_count == 6
    assert any("covers the same time" in warning for warning in report.warnings)


def test_a_rank_that_cannot_be_read_is_left_out_and_damage_to_another_is_told(folder_of):
    files = {"rank0.json": rank_trace(0), "rank1.json": b"", "rank2.json": rank_trace(2)[:-30]}
    warnings = " ".join(backspan.report(folder_of(files)).warnings)
    for told in ("rank1.json was left out. It is empty", "Only 2 of the job's 3 ranks", "Rank 2: The trace is cut off"):
        assert told in warnings


def test_damage_to_an_archive_is_told_and_an_unrelated_one_stops_nothing(folder_of):
    whole = tar_of(JOB)
    second = whole.index(b"logs/host1")
    folder = folder_of({**JOB, "logs/data.zip": b"PK\x03\x04", "bad": whole[:second] + b"X" + whole[second + 1 :]})
    beside, damaged = backspan.report(folder / "logs"), backspan.report(folder / "bad")
    assert (len(beside.ranks), beside.warnings[0][:21]) == (3, "data.zip was left out")
    assert ([one.rank for one in damaged.ranks], damaged.warnings[0][:22]) == ([0, 2], "The archive is damaged")


def test_traces_that_name_no_rank_are_numbered_with_a_warning(folder_of):
    files = {f"w{name}.17.pt.trace.json": rank_trace(rank, declared=False) for rank, name in enumerate((2, 9, 10))}
    report = backspan.report(folder_of(files))
    assert report.straggler.rank == 2
    assert "2 is w10" in report.warnings[0]


def test_ranks_that_ran_different_collectives_are_not_compared(folder_of):
    report = backspan.report(
        folder_of({"0.json": rank_trace(0), "2.json": rank_trace(2).replace(b"_reduce", b"_gather")})
    )
    assert (report.straggler, report.ranks[0].wait_us) == (None, None)
    assert any("could not be matched" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    "other",
    [rank_trace(0, later_us=10**7, pid=5), rank_trace(1).replace(b'size": 3', b'size": 8')],
    ids=["again", "larger"],
)
def test_a_folder_of_several_runs_is_refused(folder_of, other):
    with pytest.raises(InputError, match="several runs"):
        backspan.report(folder_of({**JOB, "other/trace.json": other}))


DDP = """
import sys, time, torch, torch.distributed as dist
from torch.profiler import profile, schedule, tensorboard_trace_handler
rank, folder = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
handler = tensorboard_trace_handler(f"{folder}/log", use_gzip=True)
with profile(schedule=schedule(wait=1, warmup=1, active=2, repeat=2), on_trace_ready=handler, record_shapes=True) as p:
    for _ in range(8):
        dist.barrier()
        time.sleep(0.3 * rank)
        model(torch.ones(4, 64)).sum().backward()
        p.step()
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_a_real_job_over_gloo_names_the_rank_that_sleeps(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = [subprocess.Popen([sys.executable, "-c", DDP, str(rank), tmp_path]) for rank in range(2)]
    try:
        assert [process.wait(120) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    report = backspan.report(tmp_path / "log")
    assert ([one.steps for one in report.ranks], report.straggler.rank) == ([4, 4], 1)
    assert max(report.op_rest, key=lambda one: one.us).name == "Communication"
    assert report.ranks[0].wait_us <= report.ranks[0].collective_us <= report.steps.mean_us
    assert row(report.collectives, name="all_reduce").bytes == (64 * 64 + 64) * 4
