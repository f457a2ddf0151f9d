"""Findings and tables of runs that other load disturbed."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from backspan.analysis.attribution.stalls import remove_stalls
from backspan.findings.disturbance import doubtful_share
from backspan.model.report import StepTimes
from backspan.model.step_load import StepLoad
from backspan.render.notebook import as_html
from backspan.render.table_choice import DEFAULT_TABLE
from backspan.render.terminal.report import print_reports
from support.modelled import own_recording, pause, report_of
from support.stalled import disturbed_report, load_of, stalled


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores):
        ctx.save_for_backward(probs := scores.softmax(-1))
        return probs

    @staticmethod
    def backward(ctx, grad):
        (probs,) = ctx.saved_tensors
        jacobian = torch.diag_embed(probs) - probs[:, :, None] * probs[:, None, :]
        return (jacobian @ grad[:, :, None]).squeeze(-1)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + x

    @staticmethod
    def backward(ctx, grad):
        return grad.mul(2)


def healthy():
    model = nn.Sequential(*(layer for _ in range(3) for layer in (nn.Linear(256, 256), nn.ReLU())))
    batch = torch.randn(256, 256)

    def step():
        hidden = Doubled.apply(model(batch))
        hidden.tanh().sum().backward()

    return step


def scalar_graph():
    heights = torch.rand(100, requires_grad=True)
    return lambda: torch.stack([heights[index] * 2 for index in range(100)]).sum().backward()


def slice_in_loop():
    drive = torch.rand(32, 40, 128, requires_grad=True)
    return lambda: sum(drive[:, t] for t in range(40)).sum().backward()


def slice_write_in_loop():
    state = torch.rand(64, 64, requires_grad=True)

    def step():
        out = torch.empty(40, 64, 64)
        for t in range(40):
            out[t] = state
        out.sum().backward()

    return step


def slow_custom_backward():
    scores = torch.rand(32, 128, requires_grad=True)
    return lambda: Softmax.apply(scores).square().sum().backward()


def python_time():
    train = healthy()

    def step():
        pause(50_000)
        train()

    return step


@cache
def quiet(workload):
    return own_recording(workload(), steps=5)


def alarms(report):
    return {one.kind: one for one in report.findings if one.severity != "info"}


def lengths_us(recording):
    return (recording.steps.end_ns - recording.steps.start_ns) / 1e3


@pytest.mark.parametrize("baseline_factor", [1, 30])
@pytest.mark.parametrize("workload", [scalar_graph, slice_in_loop, slice_write_in_loop, slow_custom_backward])
def test_a_fault_that_counts_show_keeps_its_line_and_its_share(workload, baseline_factor):
    expected = alarms(report_of(quiet(workload)))[workload.__name__]
    for seed in range(3):
        noise = {"per_step": 2, "barriers": {"aten::sum": 0.5}, "baseline_factor": baseline_factor}
        report = disturbed_report(*stalled(quiet(workload), seed, **noise))
        found = alarms(report)[workload.__name__]
        assert found.line == expected.line == max(report.lines, key=lambda row: row.backward_us).line
        assert found.share == pytest.approx(expected.share, abs=0.2)
        assert expected.recoverable_us / 3 < found.recoverable_us < 1.5 * expected.recoverable_us
        assert "disturbed" in found.caveats[-1]


def test_a_forward_op_that_always_stalls_does_not_hide_a_jacobian():
    report = disturbed_report(*stalled(quiet(slow_custom_backward), per_step=0, barriers={"aten::_softmax": 1}))
    assert "slow_custom_backward" in alarms(report)


@pytest.mark.parametrize("op", ["aten::tanh", "aten::mul", "aten::addmm", "aten::sum"])
def test_an_op_that_stalls_in_every_call_draws_no_alarm(op):
    assert report_of(quiet(healthy)).diagnosis.verdict == "healthy"
    report = disturbed_report(*stalled(quiet(healthy), per_step=0, barriers={op: 1}))
    assert not alarms(report)
    assert report.diagnosis.verdict == "unknown"


def test_a_check_that_stands_down_leaves_a_note_with_no_estimate():
    report = disturbed_report(*stalled(quiet(healthy), per_step=0, barriers={"aten::mul": 1}))
    (note,) = (one for one in report.findings if one.kind == "slow_custom_backward")
    assert (note.severity, note.recoverable_us) == ("info", None)
    assert "Other load" in note.evidence[-1]


def test_a_time_that_the_measured_load_cannot_explain_stays_an_alarm():
    assert "python_time" in alarms(disturbed_report(*stalled(quiet(python_time), per_step=2)))


@pytest.mark.parametrize("seed", range(3))
def test_the_lines_are_those_of_a_quiet_run(seed):
    recording, load = stalled(quiet(healthy), seed, per_step=2, barriers={"aten::addmm": 0.6, "aten::mm": 0.6})
    assert lengths_us(recording).mean() > 3 * lengths_us(quiet(healthy)).mean()
    report, expected = disturbed_report(recording, load), report_of(quiet(healthy))
    assert {row.line: row.total_us for row in report.lines} == pytest.approx(
        {row.line: row.total_us for row in expected.lines}, rel=0.01
    )
    assert any("were cut out" in warning for warning in report.warnings)
    assert "less their stalls" in as_html(report, DEFAULT_TABLE)


def test_a_step_loses_no_more_than_it_is_known_to_have_waited():
    recording, load = stalled(quiet(healthy), per_step=2)
    before_us = lengths_us(recording)
    remove_stalls(recording, [replace(step, summed_wait_us=1000) for step in load])
    assert before_us - lengths_us(recording) == pytest.approx(np.full(5, 1000), abs=0.01)


def test_steps_that_are_not_spoiled_keep_their_own_variation():
    recording, load = stalled(quiet(healthy))
    before_us = lengths_us(recording)
    remove_stalls(recording, [replace(step, is_spoiled=False) for step in load])
    assert lengths_us(recording).tolist() == before_us.tolist()


@pytest.mark.parametrize(
    ("step", "host", "device"),
    [
        (load_of("profiled", 100, 100), 0, 0),
        (load_of("profiled", 100, 70), 0.3, 0),
        # Half of the 60 µs that it waited were cut out.
        (load_of("profiled", 130, 70), 0.3, 0),
        (StepLoad("profiled", 100, 70, None, is_spoiled=True), 1, 0),
        (StepLoad("profiled", 100, 100, 0, is_device_busy=True, is_spoiled=True), 1, 1),
    ],
)
def test_only_the_clock_that_was_disturbed_is_doubted(step, host, device):
    steps = StepTimes(1, 100, 100, [100], None, [], False, disturbed=True, load=[step])
    assert (doubtful_share(steps, "host"), doubtful_share(steps, "device")) == pytest.approx((host, device))


def test_the_captures_own_work_in_a_traced_step_does_not_hide_its_wait():
    steps = StepTimes(1, 100, 100, [100], None, [], True, disturbed=True, load=[load_of("detail", 400, 200)])
    assert doubtful_share(steps, "host") == 0.5


@pytest.mark.parametrize("workload", [healthy, scalar_graph])
def test_the_disturbance_is_said_first_and_once(workload, capsys):
    report = disturbed_report(*stalled(quiet(workload), per_step=0, baseline_factor=5))
    assert report.diagnosis.verdict != "healthy"
    assert report.diagnosis.summary.startswith("Other load on the machine disturbed this run")
    print_reports([("run", report)], as_json=False)
    for text in (capsys.readouterr().out, as_html(report, DEFAULT_TABLE)):
        assert (text.count("Other processes kept"), "less their stalls" in text) == (1, False)
        assert text.index("Other load") < text.index("Other processes kept") < text.index("Step:")
