"""Tests of which ranks are compared with each other, and of when the straggler cannot be known."""

import json

import pytest

import backspan
from backspan.combine.matching import match_collectives
from backspan.pipeline import read_reports

STEP_US = 100_000


def trace(rank, calls, *, world=4, host=None, skew_us=0, steps=3):
    """Each call is the start and the end of an all-reduce within the step, and optionally its further arguments."""
    events, kernels = [], []
    for step in range(steps):
        at_us = 10**9 + skew_us + step * STEP_US
        host_event = {"ph": "X", "pid": 100 + rank, "tid": 1}
        events.append(
            {**host_event, "cat": "user_annotation", "name": f"ProfilerStep#{step}", "ts": at_us, "dur": STEP_US}
        )
        for index, (start_us, end_us, *more) in enumerate(calls(step) if callable(calls) else calls):
            link = {"correlation": 100 * step + index}
            timing = {"ts": at_us + 10 * index + 1, "dur": 5}
            events.append({**host_event, **timing, "cat": "cuda_runtime", "name": "cudaLaunchKernel", "args": link})
            args = {**link, "Collective name": "allreduce", "In msg nelems": 64, "dtype": "Float", **dict(*more)}
            timing = {"ts": at_us + start_us, "dur": end_us - start_us}
            kernels.append({"ph": "X", "pid": 0, "tid": 7, **timing, "cat": "kernel", "name": "nccl", "args": args})
    header = {"distributedInfo": {"rank": rank, "world_size": world}} if world else {}
    return json.dumps({**header, "host_name": host, "traceEvents": events + kernels}).encode()


@pytest.fixture
def report_of(tmp_path):
    def read(traces):
        for rank, content in enumerate(traces):
            if content is not None:
                (tmp_path / f"rank{rank}.json").write_bytes(content)
        return backspan.report(tmp_path)

    return read


def one_group(**options):
    """Rank 1 is late, and rank 3 is later still."""
    return [trace(rank, [(ms * 1000, 61_000)], **options) for rank, ms in enumerate((10, 40, 10, 60))]


def assert_unknown(report, cause):
    assert report.straggler is None
    assert {(row.wait_us, row.late_us) for row in report.ranks} == {(None, None)}
    assert "straggler" not in [finding.kind for finding in report.findings]
    assert any(cause in warning for warning in report.warnings), report.warnings


@pytest.mark.parametrize("world", [4, None])
@pytest.mark.parametrize("loss", ["empty", "no events", "no kernels"])
def test_no_other_rank_is_blamed_when_the_stragglers_file_is_cut_off(report_of, world, loss):
    traces = one_group(world=world)
    last = traces[3]
    traces[3] = last[: {"empty": 0, "no events": last.index(b'"ph"') + 9, "no kernels": last.index(b'"kernel"')}[loss]]
    assert_unknown(report_of(traces), "rank 1 is the latest, by 30")


@pytest.mark.parametrize(("world", "absent"), [(4, 3), (None, 2)])
def test_the_straggler_is_unknown_while_a_rank_is_missing(report_of, world, absent):
    traces = one_group(world=world)
    traces[absent] = None
    assert_unknown(report_of(traces), "Only 3 of the job's 4")


def test_the_steps_before_a_cut_still_name_the_straggler(report_of):
    traces = one_group()
    traces[3] = traces[3][: traces[3].rindex(b'"kernel"')]
    report = report_of(traces)
    assert (report.straggler.rank, report.straggler.late_us, report.straggler.collectives) == (3, 50_000, 2)
    assert any("In 1 of 3 steps the collectives of rank 3 are missing" in one for one in report.warnings)


@pytest.mark.parametrize("skew_us", [0, 700, 3_000, 86_400 * 10**6])
def test_one_group_on_two_hosts_stays_one_whatever_their_clocks(report_of, skew_us):
    report = report_of(one_group(host="a")[:2] + one_group(host="b", skew_us=skew_us)[2:])
    assert (report.straggler.rank, report.straggler.late_us) == (3, 50_000)
    assert "ranks" not in report.warning_codes


def test_one_devices_clock_that_is_off_makes_no_group(report_of):
    report = report_of(one_group(host="a")[:3] + one_group(host="a", skew_us=9_000)[3:])
    assert (report.straggler.rank, "ranks" in report.warning_codes) == (3, False)


LONG, SHORT = (10_000, 50_000), (48_000, 50_000)


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ([LONG], [(*SHORT, {"In msg nelems": 8})], {}),
        ([LONG], [SHORT, (60_000, 61_000)], {}),
        ([LONG], [(*SHORT, {"Collective name": "allgather"})], {}),
        ([LONG], [(10_000, 12_000)], {}),
        ([LONG], [(70_000, 72_000)], {"host": "a", "skew_us": 30_000}),
        ([LONG], lambda step: [(10_000 + 30_000 * step, 12_000 + 30_000 * step)], {"skew_us": 10**10}),
    ],
    ids=["sizes", "counts", "kinds", "ends", "ends on one host", "ends on two clocks"],
)
def test_a_group_with_quicker_collectives_is_not_late_for_another(report_of, first, second, options):
    host = {"host": options.get("host")}
    report = report_of(
        [trace(rank, second, **options) if rank % 2 else trace(rank, first, **host) for rank in range(4)]
    )
    assert (report.straggler, [row.wait_us for row in report.ranks]) == (None, [0, 0, 0, 0])
    assert any("only within (0, 2), (1, 3)" in warning for warning in report.warnings)


def test_the_straggler_of_an_unnamed_group_is_found_and_its_calls_are_matched(report_of, tmp_path):
    calls = [(10_000, 11_000), (10_000, 11_000), (10_000, 50_000), (48_000, 50_000)]
    report = report_of([trace(rank, [call], steps=2) for rank, call in enumerate(calls)])
    assert (report.straggler.rank, [row.wait_us for row in report.ranks]) == (3, [0, 0, 38_000, 0])
    ranks = {}
    read_reports([tmp_path], on_rank=lambda recording, found: ranks.update({recording.origin.rank: found.collectives}))
    assert match_collectives(ranks).rounds == [{0: [0], 1: [0]}, {2: [0], 3: [0]}, {0: [1], 1: [1]}, {2: [1], 3: [1]}]


def test_unnamed_groups_that_cross_each_other_leave_the_straggler_unknown(report_of):
    calls = [[(1000, 9000 + 9000 * (rank // 2)), (40_000, 49_000 + 9000 * (rank % 2))] for rank in range(4)]
    assert_unknown(report_of([trace(rank, own) for rank, own in enumerate(calls)]), "could not be matched")


def test_ranks_are_not_one_group_if_their_collectives_give_a_smaller_size(report_of):
    traces = [trace(rank, [(*(SHORT if rank > 1 else LONG), {"Group size": 2})]) for rank in range(4)]
    assert_unknown(report_of(traces), "could not be matched")
