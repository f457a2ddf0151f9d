"""Workloads for `backspan bench`. Each returns a function and the arguments to differentiate it by."""

from collections.abc import Callable

import torch
from torch import Tensor

Workload = tuple[Callable[..., Tensor], tuple[Tensor, ...]]

# These tensors are too small to gain from threads.
torch.set_num_threads(1)


def curve_fit(points: int = 1000) -> Workload:
    """Many residuals by four parameters, as Gauss-Newton needs them: a case for forward mode."""
    positions = torch.linspace(-3, 3, points)
    observed = torch.exp(-positions.square()) + 0.05 * torch.randn(points)

    def residuals(parameters: Tensor) -> Tensor:
        height, centre, width, floor = parameters.unbind()
        return height * torch.exp(-((positions - centre) / width).square()) + floor - observed

    return residuals, (torch.tensor([0.8, 0.2, 1.5, 0.0]),)


def recurrence(steps: int = 32) -> Workload:
    """Try `--sweep steps`. The backward of each `inputs[step]` fills a tensor as large as all of `inputs`."""
    weights = torch.randn(128, 128) / 16

    def loss(inputs: Tensor) -> Tensor:
        state = torch.zeros(16, 128)
        for step in range(steps):
            state = torch.tanh(state @ weights + inputs[step])
        return state.square().mean()

    return loss, (torch.randn(steps, 16, 128),)
