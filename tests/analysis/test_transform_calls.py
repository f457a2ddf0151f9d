"""An op counts once, however many levels of torch.func dispatch it."""

import pytest
import torch
from torch.func import grad, jacrev, vmap

from support.modelled import own_report, stock_report

WEIGHT, BATCH = torch.randn(8, 8, requires_grad=True), torch.randn(5, 3, 8)


class Cube(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x**3

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3


class Halving(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, depth):
        with torch.enable_grad():
            return (Halving.apply(x, depth - 1) if depth else x).detach() / 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None


def loss(sample):
    hidden = sample @ WEIGHT
    hidden = hidden.tanh().tanh()
    hidden = Cube.apply(hidden)
    return hidden.sum()


TRANSFORMED = {
    "none": lambda: loss(BATCH[0]),
    "vmap": lambda: vmap(loss)(BATCH),
    "grad": lambda: grad(loss)(BATCH[0]),
    "vmap of grad": lambda: vmap(grad(loss))(BATCH),
    "vmap of two jacrev": lambda: vmap(jacrev(jacrev(loss)))(BATCH),
}


@pytest.mark.parametrize("transform", TRANSFORMED)
def test_an_op_counts_once_under_any_transform(transform):
    report = own_report(lambda: TRANSFORMED[transform]().sum().backward())
    calls = {row.name: row.calls for row in report.ops}
    assert (calls["aten::tanh"], calls["aten::mm"]) == (2, 1)
    assert next(row.calls for row in report.lines if "Cube.apply" in row.source) == 1
    assert next(row.calls for row in report.lines if ".tanh()" in row.source) == 2


@pytest.mark.parametrize("transform", ["vmap", "vmap of grad"])
def test_a_batched_op_has_one_row_with_the_shapes_and_flops_of_the_batch(transform):
    report = stock_report(lambda: TRANSFORMED[transform]().sum().backward(), record_shapes=True)
    assert [(row.shape, row.calls) for row in report.shapes if row.op == "aten::tanh" and row.calls] == [("(5×3×8)", 2)]
    assert (report.flops.forward.calls, report.flops.forward.flops) == (1, 2 * 15 * 8 * 8)


def test_a_function_that_recurses_counts_each_call():
    report = own_report(lambda: Halving.apply(WEIGHT, 2).sum().backward())
    assert next(row.calls for row in report.ops if row.name == "Halving") == 3
