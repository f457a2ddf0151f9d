"""Fit the heights of a piecewise-linear curve. Run with --fixed for the fast version."""

import argparse

import torch
from torch import Tensor


def point_by_point(knots: Tensor, heights: Tensor, points: Tensor) -> Tensor:
    slopes = heights.diff() / knots.diff()
    segments = (torch.searchsorted(knots, points) - 1).clamp(min=0)
    offsets = points - knots[segments]
    values = []
    for i, offset in zip(segments.tolist(), offsets.tolist(), strict=True):
        values.append(heights[i] + slopes[i] * offset)
    return torch.stack(values)


def all_at_once(knots: Tensor, heights: Tensor, points: Tensor) -> Tensor:
    slopes = heights.diff() / knots.diff()
    segments = (torch.searchsorted(knots, points) - 1).clamp(min=0)
    offsets = points - knots[segments]
    return heights[segments] + slopes[segments] * offsets


parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
parser.add_argument("--side", type=int, default=32, help="there are side x side points")
args = parser.parse_args()

# These tensors are too small to gain from threads.
torch.set_num_threads(1)
interpolate = all_at_once if args.fixed else point_by_point
knots = torch.linspace(0, 1, 100)
heights = torch.zeros(100, requires_grad=True)
points = torch.rand(args.side**2)
targets = torch.sin(6 * points)
optimizer = torch.optim.SGD([heights], lr=0.5)

for _ in range(200):
    optimizer.zero_grad()
    loss = (interpolate(knots, heights, points) - targets).square().mean()
    loss.backward()
    optimizer.step()
