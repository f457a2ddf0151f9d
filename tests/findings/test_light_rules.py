"""Findings in recordings that hold only lines and backward nodes."""

import numpy as np
import pytest
import torch
from torch import nn

import backspan
from support.blame import alarm_at
from support.modelled import pause, report_of, with_modelled_times
from support.recordings import load
from support.reports import kinds
from support.stalled import delay


@pytest.fixture
def light_report(tmp_path):
    def report(step, slow_node=None, us=0):
        """Each call of `slow_node` takes `us` longer."""
        with backspan.profile(tmp_path / "run", warmup=1, baseline=1, recording="light") as profile:
            while not profile.path:
                step()
                profile.step()
        recording = with_modelled_times(load(tmp_path / "run"))
        at_ns = recording.events.start_ns[recording.named(lambda name: name == slow_node)]
        delay(recording, at_ns, np.full(len(at_ns), 1000 * us))
        recording.unprofiled_us = ((recording.steps.end_ns - recording.steps.start_ns) / 1e3).tolist()
        return report_of(recording)

    return report


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def test_a_scalar_loop_is_found_and_limits_the_step(light_report):
    heights = torch.rand(100, requires_grad=True)

    def step():
        values = [heights[at] * 2 for at in range(100)]  # here
        torch.stack(values).sum().backward()

    report = light_report(step)
    alarm_at(report, "scalar_graph")
    assert report.diagnosis.limit == "launches"


def test_small_nodes_that_take_long_are_no_scalar_loop(light_report):
    weight, table = torch.rand(8, requires_grad=True), torch.rand(8, 8)

    def step():
        torch.stack([table @ weight for _ in range(100)]).sum().backward()

    assert "scalar_graph" not in kinds(light_report(step, "MvBackward0", 1000))


def test_slices_of_one_tensor_are_a_loop_and_those_of_many_are_not(light_report):
    drives = [torch.rand(16, 1024, requires_grad=True) for _ in range(16)]

    def step(count):
        parts = [drives[t % count][t] for t in range(16)]  # here
        sum(parts).sum().backward()

    alarm_at(light_report(lambda: step(1), "SelectBackward0", 100), "slice_in_loop")
    assert "slice_in_loop" not in kinds(light_report(lambda: step(16), "SelectBackward0", 100))


def test_only_a_lookup_that_takes_as_long_as_zeroing_its_table_is_dense(light_report):
    table, ids = nn.Embedding(100_000, 64, sparse=True), torch.arange(8)

    def step():
        table.zero_grad()
        table(ids).sum().backward()  # here

    alarm_at(light_report(step, "EmbeddingBackward0", 5000), "dense_gradient")
    assert "dense_gradient" not in kinds(light_report(step, "EmbeddingBackward0", 100))


def test_a_custom_backward_is_compared_with_the_whole_forward_pass(light_report):
    x = torch.rand(8, requires_grad=True)

    def step(forward_us):
        pause(forward_us)
        Doubled.apply(x).sum().backward()  # here

    alarm_at(light_report(lambda: step(1), "DoubledBackward", 5000), "slow_custom_backward")
    assert kinds(light_report(lambda: step(4000), "DoubledBackward", 5000)) == []


def test_passes_that_store_gradients_are_not_taken_for_a_jacobian(light_report):
    layer, x = nn.Linear(2, 16), torch.rand(4, 2, requires_grad=True)

    def step(differentiate):
        out = layer(x).tanh()
        for column in out.T:
            differentiate(column.sum())

    assert "repeated_backward" in kinds(light_report(lambda: step(lambda y: torch.autograd.grad(y, x, None, True))))
    assert "repeated_backward" not in kinds(light_report(lambda: step(lambda y: y.backward(retain_graph=True))))


def test_a_light_run_is_never_healthy(light_report):
    layer, x = nn.Linear(64, 64), torch.rand(64, 64)
    report = light_report(lambda: layer(x).sum().backward())
    assert (report.findings, report.diagnosis.verdict) == ([], "unknown")
    assert "a light recording leaves out" in report.diagnosis.summary
