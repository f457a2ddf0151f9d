"""A recurrent cell that picks each time step out of one big tensor."""

import torch
from torch import nn

project, decay = nn.Linear(16, 128), nn.Parameter(torch.rand(128))
optimizer = torch.optim.SGD([*project.parameters(), decay], lr=0.01)
batch = torch.randn(32, 200, 16)
for _ in range(200):
    optimizer.zero_grad()
    drive = project(batch)
    frames = [drive[:, t] for t in range(drive.shape[1])]
    state = torch.zeros_like(frames[0])
    for frame in frames:
        state = torch.tanh(state * decay + frame)
    state.square().mean().backward()
    optimizer.step()
