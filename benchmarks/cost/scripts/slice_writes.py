"""A simulation that writes each state into a preallocated trajectory."""

import torch

rate, start = torch.rand(64, requires_grad=True), torch.randn(64, 64)
optimizer = torch.optim.Adam([rate], lr=0.01)
for _ in range(200):
    optimizer.zero_grad()
    state, trajectory = start, torch.empty(200, 64, 64)
    for t in range(200):
        state = state + 0.01 * torch.sin(state * rate)
        trajectory[t] = state
    trajectory.square().mean().backward()
    optimizer.step()
