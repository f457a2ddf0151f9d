"""The account and the bounds of real torch steps, on modelled times."""

import itertools

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from backspan.analysis.attribution.build import attribute
from backspan.analysis.bounds.account import Spending
from backspan.analysis.bounds.groups import op_groups
from backspan.analysis.bounds.rows import add_bounds
from backspan.capture.observers import roofs
from backspan.combine.repeats import pool
from backspan.model.report import PythonCause
from support.modelled import own_recording, own_report, pause, report_of, stock_report
from support.reports import row


def line(report, text):
    (found,) = [one for one in report.lines if text in (one.source or "")]
    return found


def largest_part(account):
    return max(vars(account), key=vars(account).get)


class Opaque(torch.autograd.Function):
    @staticmethod
    def forward(context, source):
        pause(3000)
        return source.view_as(source)

    @staticmethod
    def backward(context, gradient):
        return gradient


@pytest.fixture(scope="module")
def recording():
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 128))
    source, prototypes = torch.ones(64, 256), torch.ones(50, 128, requires_grad=True)

    def step():
        z = model(source)
        distances = (z[:, None] - prototypes[None]).square().sum(-1)
        scalars = sum(distances[0, at] for at in range(20))
        _copy = model[0].weight.detach().clone()
        pause(2000)
        opaque = Opaque.apply(distances)
        (opaque.sum() + scalars).backward()

    return own_recording(step)


@pytest.fixture(scope="module")
def report(recording):
    return report_of(recording)


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("model(source)", "arithmetic_us"),
        ("prototypes[None]", "memory_us"),
        ("clone()", "copy_us"),
        ("range(20)", "bookkeeping_us"),
        ("pause(2000)", "python_us"),
        ("Opaque.apply", "unknown_us"),
    ],
)
def test_a_line_is_accounted_to_what_it_spends_its_time_on(report, text, part):
    assert largest_part(line(report, text).account) == part


def test_a_sleep_is_waiting_and_not_python(recording, report):
    slept = report_of(recording)
    line(slept, "pause(2000)").python_causes = [PythonCause("sleep", "time.sleep", 1, 1500)]
    add_bounds(slept, attribute(recording))
    assert line(slept, "pause(2000)").account.waiting_us == slept.account.waiting_us == 1500
    assert slept.account.python_us == pytest.approx(report.account.python_us - 1500)


def test_a_line_is_bounded_by_what_enters_and_leaves_it(report):
    pairs, inputs, output = 64 * 50 * 128, 4 * (64 + 50) * 128, 4 * 64 * 50
    found = line(report, "prototypes[None]")
    assert (found.bound.forward.flops, found.bound.forward.bytes) == (3 * pairs, inputs + output)
    assert found.bound.backward.bytes == 2 * inputs + output
    assert found.bound.temporary_bytes == 2 * 4 * pairs
    assert found.least_us == pytest.approx(found.bound.forward.least_us + found.bound.backward.least_us, abs=0.001)
    assert found.bound.headroom_us == pytest.approx(found.bound.modelled_us - found.least_us, abs=0.001)
    assert found.bound.modelled_us > 10 * found.least_us


def test_an_op_is_bounded_by_its_own_inputs_and_outputs(report):
    square = row(report.shapes, op="aten::pow").bound
    assert (square.forward.bytes, square.roof, square.temporary_bytes) == (2 * 4 * 64 * 50 * 128, "memory", None)
    assert row(report.ops, name="aten::pow").bound == square
    assert line(report, "range(20)").bound.roof == "latency"
    assert line(report, "pause(2000)").least_us is None


def test_a_module_is_bounded_by_its_ops_and_its_children(report):
    first = row(report.modules, path="0").bound
    # Its input needs no gradient, so the backward pass has one product, and a sum for the bias.
    assert first.forward.flops == 2 * 64 * 256 * 512
    assert first.backward.flops == pytest.approx(first.forward.flops, rel=0.01)
    assert first.roof == "compute"
    children_us = sum(row(report.modules, path=path).least_us for path in "012")
    assert row(report.modules, path="").least_us == pytest.approx(children_us, abs=0.01)


def test_groups_join_the_profiled_times_with_the_detail_steps_shapes(recording, report):
    attribution = attribute(recording)
    assert attribution.detailed is not attribution
    (group,) = [one for one in op_groups(attribution) if one.name == "aten::sub"]
    assert attribution.labels.sites[group.site].line == line(report, "prototypes[None]").line
    assert (group.shape.text, group.dtype, group.work) == ("(64×1×128), (1×50×128)", "fp32", Spending.MEMORY)
    assert (group.calls, group.written_bytes, group.varies) == (1, 4 * 64 * 50 * 128, False)
    assert group.us == pytest.approx(row(report.ops, name="aten::sub").forward_us)
    (opaque,) = [one for one in op_groups(attribution) if one.name == "Opaque"]
    assert (opaque.work, opaque.flops, opaque.least_us) == (Spending.UNKNOWN, None, None)


def test_mfu_is_the_share_of_the_step_that_its_products_need(report):
    roofline, flops = report.roofline, report.flops.forward.flops + report.flops.backward.flops
    needed_us = 1e6 * flops / roofline.peaks.flops_per_s["fp32"]
    assert roofline.mfu == roofline.hfu == pytest.approx(needed_us / report.steps.unprofiled_median_us)
    assert (roofline.peaks.source, roofline.dtype, roofline.shapes_vary) == ("measured", "fp32", False)
    assert 0.1 < roofline.modelled_share < 1 - report.account.unknown_us / report.steps.mean_us


def test_repeats_average_their_accounts(report):
    source = torch.ones(200, 200)
    pooled = pool([report, own_report(lambda: source.exp())], [1, 1])
    assert sum(vars(pooled.account).values()) == pytest.approx(pooled.steps.mean_us)


def test_recomputation_counts_for_hfu_and_not_for_mfu():
    weight, source = torch.ones(64, 64, requires_grad=True), torch.ones(64, 64, requires_grad=True)
    report = own_report(lambda: checkpoint(lambda x: (x @ weight).sin(), source, use_reentrant=False).sum().backward())
    assert report.roofline.hfu == pytest.approx(report.roofline.mfu * 4 / 3)


def test_shapes_that_change_between_steps_are_flagged():
    lengths, weight = itertools.count(50), torch.ones(64, 64, requires_grad=True)
    recording = own_recording(lambda: (torch.ones(next(lengths), 64) @ weight).sum().backward())
    assert report_of(recording).roofline.shapes_vary
    assert all(group.varies for group in op_groups(attribute(recording)) if group.name == "aten::mm")


def test_a_stock_trace_has_an_account_without_shapes_and_amounts_with_them():
    left, right = (torch.ones(256, 256, requires_grad=True) for _ in range(2))
    without, shaped = (stock_report(lambda: (left @ right).sum().backward(), flag) for flag in (False, True))
    assert without.account.arithmetic_us == shaped.account.arithmetic_us > 0.8 * shaped.steps.mean_us
    assert (without.roofline, row(without.ops, name="aten::mm").bound) == (None, None)
    product = row(shaped.ops, name="aten::mm")
    # A trace says nothing of its CPU.
    assert (product.bound.backward.flops, product.least_us, shaped.roofline.mfu) == (4 * 256**3, None, None)


def test_measuring_a_cpus_roofs_draws_no_random_number():
    before = torch.get_rng_state()
    measured = roofs._measure.__wrapped__(1, ("fp64", "fp32", "fp16", "bf16"))
    assert torch.equal(before, torch.get_rng_state())
    assert set(measured.flops_per_s) == {"fp64", "fp32", "fp16", "bf16"}
    assert min(measured.bytes_per_s, *measured.flops_per_s.values()) > 0
