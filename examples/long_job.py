"""A job for `backspan watch`, with two faults that a short profile misses: a periodic stall, and a leak."""

import time

import torch
from torch import nn

torch.set_num_threads(1)
model = nn.Sequential(*(layer for _ in range(16) for layer in (nn.Linear(128, 128), nn.GELU())))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
validation = torch.randn(1024, 128)
predictions = []

step, deadline = 0, time.monotonic() + 40
while time.monotonic() < deadline:
    optimizer.zero_grad()
    output = model(torch.randn(128, 128))
    output.square().mean().backward()
    optimizer.step()
    predictions.append(output.detach())
    if (step := step + 1) % 200 == 0:
        with torch.no_grad():
            losses = [model(sample).square().mean().item() for sample in validation]
        print(f"step {step}: validation loss {sum(losses) / len(losses):.4f}")
