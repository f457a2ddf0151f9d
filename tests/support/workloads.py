"""Functions for `backspan bench`, one for each kind that it must cope with."""

import collections
import os

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def few_inputs():
    times = torch.linspace(0, 10, 2000)
    return lambda p: p[0] * torch.sin(p[1] * times), (torch.tensor([1.0, 2.0]),)


def many_inputs():
    batch = torch.randn(32, 32)

    def loss(weights):
        print("<b>called</b>")
        return torch.tanh(batch @ weights).square().mean()

    return loss, (torch.randn(32, 32),)


def mixed():
    pair = collections.namedtuple("pair", "scale shift")(torch.randn(3), torch.randn(3))

    def function(model, data, pair, picks, power, label):
        hidden = model(data["x"][0] * pair.scale + pair.shift)
        return {"picked": hidden[picks] ** power, "more": (hidden.sum(), hidden.detach(), hidden.argmax(), label)}

    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    return function, (model, {"x": [torch.randn(3)], "unused": torch.ones(2)}, pair, torch.tensor([0, 2]), 2, "a")


def doubles():
    return lambda x, y: torch.outer(x, y).sin(), (torch.randn(3).double(), torch.randn(4).double())


def complex_numbers():
    return lambda z, x: (z * z.conj().roll(1) * x).conj(), (torch.randn(3, dtype=torch.cfloat), torch.randn(3))


def branching():
    def function(x):
        order = x.argsort().tolist()
        return x[order] * x if x.sum().item() > 0 else -x

    return function, (torch.rand(5),)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return torch.from_numpy(3 * grad.numpy() * ctx.saved_tensors[0].detach().numpy() ** 2)


class WrongTangent(Cube):
    @staticmethod
    def jvp(ctx, tangent):
        return tangent


class Crashing(Cube):
    @staticmethod
    def jvp(ctx, tangent):
        os.abort()


def no_jvp():
    return Cube.apply, (torch.randn(4),)


def wrong_jvp():
    return WrongTangent.apply, (torch.randn(4),)


def crashing():
    return lambda x: Crashing.apply(x).sum(), (torch.randn(4),)


def checkpointed():
    return lambda x: checkpoint(torch.sin, x, use_reentrant=True), (torch.randn(3),)


def dropout():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 2))
    return lambda model, x: model(x), (model, torch.randn(6, 4))


def mutating():
    def function(x, count, queue):
        count += 1
        return x.mul_(2).square() * count * queue.pop()

    return function, (torch.randn(3), torch.tensor(1), [2.0, 3.0])


def differentiating():
    def residual(x):
        (slope,) = torch.autograd.grad(x.sin().sum(), x, create_graph=True)
        return slope.square().sum()

    return residual, (torch.randn(3),)


def not_finite():
    return lambda x: x.sqrt().sum(), (torch.tensor([-1.0, -2.0, 4.0]),)


def huge():
    return torch.sin, (torch.randn(1_000_000),)


def tall():
    times = torch.linspace(0, 1, 500_000)
    return lambda p: torch.sin(p * times), (torch.tensor(2.0),)


def sliced(n=64):
    return lambda x: sum(x[row, :8].sum() for row in range(n)), (torch.randn(n, 2048),)


def constant():
    return lambda x: torch.ones(1), (torch.ones(3),)


def integers():
    return torch.neg, (torch.arange(3),)
