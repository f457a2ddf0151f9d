"""Findings in whole runs: real GPU traces, several ranks, repeats, and function workloads."""

import json

import pytest
import torch

import backspan
from backspan.analysis.attribution.build import attribute
from backspan.combine.repeats import pool
from backspan.model.recording import Passes
from backspan.pipeline import build_report
from backspan.render.terminal.report import print_reports
from backspan.timeline.blocks import BlocksInMemory
from backspan.timeline.build import build_timeline
from backspan.timeline.search import Query, count_matches
from support.commands import DELAY_US, Script
from support.commands import backspan as command
from support.modelled import PAUSE_PREFIX, own_recording, pause, report_of, with_modelled_times
from support.programs import AllReduce, Launch, Sync, write_traces
from support.recordings import load
from support.reports import alarms, kinds, row
from support.simulated import simulate
from support.warm import warm_python


@pytest.mark.slow
def test_real_traces_have_their_known_findings_and_each_leads_to_the_timeline(real_traces):
    cases = json.loads((real_traces / "expected.json").read_text())
    known = {name: case for name, case in cases.items() if case.keys() & {"finding", "absent"}}
    assert known
    for name, case in known.items():
        recording = load(real_traces / name)
        report = build_report(recording, attribution := attribute(recording))
        assert ((case.get("finding") or case["absent"]) in alarms(report)) == ("finding" in case), name
        blocks = BlocksInMemory(build_timeline(attribution))
        assert all(sum(count_matches(blocks, Query(blocks, one.find))) for one in report.findings), name


@pytest.mark.parametrize(("steps", "late_us", "severities"), [(2, 500, ["medium"]), (1, 500, ["info"]), (2, 0, [])])
def test_a_straggler_needs_a_late_rank_and_more_than_one_step(tmp_path, steps, late_us, severities):
    programs = [[Launch("mm", 10, 2000 + late_us * (rank == 2)), AllReduce(50, stream=7), Sync()] for rank in range(3)]
    write_traces(tmp_path, [[step] * steps for step in programs])
    assert [one.severity for one in backspan.report(tmp_path).findings if one.kind == "straggler"] == severities


def test_repeats_keep_what_most_processes_show():
    slow, fine = (simulate(lambda gpu, _, k=kernel: [gpu.op("mm", k) for _ in range(5)]) for kernel in ("sgemm", "k"))
    most, few = pool([slow, slow, fine], [0] * 3), pool([slow, fine, fine], [0] * 3)
    assert (kinds(most), most.diagnosis.verdict) == (["fp32_products"], "findings")
    assert most.findings[0].recoverable_us == pytest.approx(slow.findings[0].recoverable_us)
    assert (kinds(few), few.diagnosis.verdict) == ([], "healthy")


@pytest.mark.slow
def test_a_function_is_timed_alone_and_its_findings_open_the_report(tmp_path, capsys):
    script = Script(
        tmp_path,
        f"""
        class Paused(Slow):
            @staticmethod
            def backward(ctx, grad):
                with torch.profiler.record_function("{PAUSE_PREFIX}{DELAY_US}"):
                    return Slow.backward(ctx, grad)
        def workload():
            def function(x):
                time.sleep(0.002)
                return Paused.apply(x).sum()  # slow
            return function, (torch.ones(3),)
        """,
    )
    done = command("run", "--python", warm_python(), "--out", "run.backspan", f"{script.path}:workload", cwd=tmp_path)
    assert "× the function, where 2 to 4 is usual" in done.stdout
    recording = with_modelled_times(load(tmp_path / "run.backspan"))
    # A sleep lasts at least as long as it was asked to, however busy the machine is.
    assert min(recording.passes.function_us, recording.passes.forward_us) >= 2000
    assert recording.passes.backward_us >= DELAY_US
    recording.passes = Passes(function_us=2000, forward_us=2000, backward_us=DELAY_US)
    report = report_of(recording)
    assert (report.gradient.multiple, report.gradient.nodes, report.gradient.bookkeeping_share) == (11, 3, 1)
    assert row(report.findings, kind="slow_custom_backward").line == script.line("slow")
    print_reports([("run", report)], as_json=False)
    text = capsys.readouterr().out
    assert text.index("A custom backward") < text.index("× the function, where 2 to 4 is usual")


def test_work_that_only_the_profiler_makes_slow_is_capped_and_says_so():
    class Slowed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            pause(150_000)
            return gradient

    x = torch.ones(3, requires_grad=True)
    recording = own_recording(lambda: Slowed.apply(x).sum().backward())
    recording.unprofiled_us, recording.passes = [20_000], Passes(10_000, 10_000, backward_us=10_000)
    found = row(report_of(recording).findings, kind="slow_custom_backward")
    assert 9900 < found.recoverable_us <= 10_000
    assert "the estimate is too high" in found.caveats[-1]
