"""Tests of backward work that runs outside autograd."""

import contextlib

import pytest

from support.reports import row
from support.simulated import simulate


def training(by_hand=lambda machine: None, around=None, before=lambda machine: None):
    def step(machine, _):
        before(machine)
        sequence = machine.op("mm", us=2000, has_node=True)
        with machine.span(around, "user_annotation") if around else contextlib.nullcontext():
            machine.node("MmBackward0", sequence, "gemm_input_grad", 2000)
            by_hand(machine)
        with machine.span("Optimizer.step#SGD.step", "user_annotation"):
            machine.op("mm", us=300)
        machine.synchronise()

    return simulate(step)


@pytest.mark.parametrize(
    "by_hand",
    [
        lambda machine: machine.op("mm", us=2000),
        lambda machine: machine.op("native_layer_norm_backward", "norm", us=500),
        lambda machine: machine.launch("flash_bwd_kernel", 500),
        lambda machine: machine.launch("grouped_gemm", 2000),
    ],
    ids=["deferred product", "gradient op", "gradient kernel", "kernel with no op"],
)
def test_the_ratio_is_unknown_when_backward_work_may_run_outside_autograd(by_hand):
    report = training(by_hand)
    assert report.gradient.ratio is None
    assert report.diagnosis.verdict != "healthy"
    assert any("outside autograd" in warning for warning in report.warnings)


@pytest.mark.parametrize("name", ["mlp(W)", "backward_weight"])
def test_a_range_that_is_named_as_backward_work_counts_as_backward(name):
    report = training(lambda machine: machine.launch("grouped_gemm", 1500), around=name)
    assert row(report.phases, name="backward").us == 3500
    assert row(report.op_rest, name="Backward with no recorded forward op").us == 1500
    assert report.gradient.ratio is None


@pytest.mark.parametrize(
    "options",
    [
        {"around": "backward", "by_hand": lambda machine: machine.op("div_", "scale", us=900)},
        {"by_hand": lambda machine: machine.launch("ncclDevKernel_AllReduce", 5000)},
        {"before": lambda machine: machine.op("mm", us=5000)},
    ],
    ids=["scaled gradients", "communication", "a teacher's forward pass"],
)
def test_other_work_outside_autograd_leaves_the_ratio_known(options):
    assert training(**options).gradient.ratio == pytest.approx(1, abs=0.02)
