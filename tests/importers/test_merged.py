"""Tests of traces into which a tool has merged several ranks."""

import json

import pytest

import backspan
from backspan.errors import InputError
from support.simulated import trace_of

RANKS = range(3)
END = {"ph": "i", "name": "Record Window End", "pid": "", "tid": "", "ts": 99_000}


def events_of(rank, *, pid=None, device=None):
    """Rank 1 computes for longer, and the others wait for it in an all-reduce."""

    def step(machine, _):
        compute_us = 3000 if rank == 1 else 1000
        machine.node("MmBackward0", machine.op("mm", us=compute_us, has_node=True), "gemm_grad", 500)
        machine.launch("ncclDevKernel_AllReduce", 3100 - compute_us)
        machine.synchronise()

    events = json.loads(trace_of(step))["traceEvents"]
    for event in events:
        event["ts"] += rank
        if event["cat"] == "kernel":
            event["pid"] = event["args"]["device"] = rank if device is None else device
        else:
            event["pid"] = event["tid"] = pid or 500 + rank
    return [*sorted(events, key=lambda event: event["cat"] == "kernel"), dict(END)]


def tagged(rank):
    return [{**event, "args": {**event.get("args", {}), "rank": rank}} for event in events_of(rank, pid=1)]


def with_prefix(prefix, key="pid"):
    return lambda rank: [{**event, key: f"{prefix.format(rank)}{event[key]}"} for event in events_of(rank, pid=9)]


def with_offset_and_names(rank):
    events = events_of(rank)[:-1]
    for event in events:
        event["pid"], event["tid"] = event["pid"] + rank * 10**8, event["tid"] + rank * 10**8
    name = {"ph": "M", "name": "process_name", "args": {"name": f"python_rank{rank}"}}
    return events + [{**name, "pid": pid} for pid in {event["pid"] for event in events}]


def with_rank_as_pid(rank):
    return [{**event, "pid": rank} for event in events_of(rank, pid=9)]


@pytest.fixture
def read(tmp_path):
    def report(events, rank=None, **header):
        (tmp_path / "merged.json").write_text(json.dumps({**header, "traceEvents": events}))
        return backspan.report(tmp_path / "merged.json", rank=rank)

    return report


def by_time(events):
    return sorted(events, key=lambda event: event.get("ts", 0))


def assert_is_the_job(report):
    assert [(row.rank, row.steps, row.totals.kernel_count) for row in report.ranks] == [(rank, 3, 9) for rank in RANKS]
    assert (report.straggler.rank, report.straggler.late_us, report.gradient.nodes) == (1, 2000, 1)
    assert [(row.name, row.forward_us, row.backward_us) for row in report.ops] == [("aten::mm", 1000, 500)]


@pytest.mark.parametrize("order", [list, by_time])
@pytest.mark.parametrize(
    "layout",
    [tagged, with_prefix("[TP{:02}] "), with_prefix("rank {}: "), with_prefix("rank{}/", "tid"), with_offset_and_names],
    ids=["TraceLens", "SGLang", "process ids", "thread ids", "process names"],
)
def test_ranks_that_are_labelled_keep_their_numbers_in_any_order(read, layout, order):
    report = read(order([event for rank in (1, 2, 0) for event in layout(rank)]), distributedInfo={"rank": 2})
    assert_is_the_job(report)
    assert [device.name for device in report.devices] == ["GPU 0"]
    assert "recording" not in report.warning_codes


@pytest.mark.parametrize(
    "events",
    [
        [event for rank in (1, 2, 0) for event in events_of(rank)],
        [event for rank in RANKS for event in events_of(rank, device=0)],
        [event for rank in RANKS for event in events_of(rank, pid=1, device=0)],
        by_time(event for rank in RANKS for event in with_rank_as_pid(rank)),
    ],
    ids=["own devices", "one device index", "one process id", "rank as process id"],
)
def test_ranks_with_no_labels_are_numbered_with_a_warning(read, events):
    report = read(events)
    assert_is_the_job(report)
    assert "does not give their ranks" in report.warnings[0]


def test_shuffled_ranks_are_told_apart_by_their_launches_or_else_refused(read):
    events = [event for rank in RANKS for event in events_of(rank, device=2 - rank)]
    with pytest.raises(InputError, match="kernels cannot be told apart"):
        read(by_time(events))
    events = [event for rank in RANKS for event in events_of(rank)]
    for index, event in enumerate(events):
        if "correlation" in event.get("args", {}):
            event["args"]["correlation"] += 1000 * (3 * index // len(events))
    assert_is_the_job(read(by_time(events)))


def test_a_merge_of_some_ranks_or_one_that_is_cut_off_names_no_straggler(read, tmp_path):
    events = [event for rank in RANKS for event in tagged(rank)]
    assert read(events, distributedInfo={"rank": 0, "world_size": 8}).straggler is None
    (tmp_path / "cut.json").write_text(json.dumps({"traceEvents": events})[:-40])
    report = backspan.report(tmp_path / "cut.json")
    assert (len(report.ranks), report.straggler) == (3, None)


def test_a_loaders_workers_and_several_gpus_are_one_process(read):
    events = events_of(0)
    for event in [event for event in events if event.get("cat") == "kernel"][::2]:
        event["pid"] = 1
    worker = {"ph": "X", "cat": "cpu_op", "name": "aten::stack", "ts": 1500, "dur": 40}
    report = read([*events, *({**worker, "pid": pid, "tid": pid} for pid in (601, 602))])
    assert (report.ranks, len(report.devices), report.totals.kernel_count) == ([], 2, 9)


def test_a_merged_file_beside_the_ranks_own_files_is_left_out(tmp_path):
    for rank in RANKS:
        header = {"distributedInfo": {"rank": rank, "world_size": 3}}
        (tmp_path / f"{rank}.json").write_text(json.dumps({**header, "traceEvents": events_of(rank)}))
    merged = [event for rank in RANKS for event in with_prefix("[TP{:02}] ")(rank)]
    (tmp_path / "merged.json").write_text(json.dumps({"distributedInfo": {"rank": 0}, "traceEvents": merged}))
    report = backspan.report(tmp_path)
    assert_is_the_job(report)
    assert any("merged.json was left out. It holds several ranks" in warning for warning in report.warnings)


@pytest.mark.parametrize("label", ["rank{} ", ""])
def test_merged_ascend_traces_are_split_by_their_labels_or_else_refused(read, label):
    events = []
    for rank in range(2):
        host, device = f"{label.format(rank)}{100 + rank}", f"{label.format(rank)}{800 + rank}"
        events += [
            {"ph": "X", "cat": "cpu_op", "name": "ProfilerStep#1", "pid": host, "tid": 1, "ts": 1000, "dur": 900},
            {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": host, "tid": 1, "ts": 1010, "dur": 20},
            {"ph": "M", "name": "process_name", "pid": device, "args": {"name": "Ascend Hardware"}},
            {"ph": "X", "name": "MatMul", "pid": device, "tid": 3, "ts": 1100, "dur": 100 * (rank + 1)},
        ]
    if label:
        assert [row.totals.kernel_us for row in read(events).ranks] == [100, 200]
    else:
        with pytest.raises(InputError, match="devices cannot be told apart"):
            read(events)
