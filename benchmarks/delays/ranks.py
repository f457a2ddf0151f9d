"""Two gloo ranks under DDP, each with a delay of its own."""

import os
import time

import torch
from timing import STEPS, Timer, delays_s, network

torch.distributed.init_process_group("gloo")
model, batch = torch.nn.parallel.DistributedDataParallel(network()), torch.randn(256, 256)
optimizer, timer = torch.optim.SGD(model.parameters(), lr=0.01), Timer()
first_s, second_s = delays_s()
for _ in range(STEPS):
    loss = model(batch).square().mean()
    if torch.distributed.get_rank() == 0:
        time.sleep(first_s)  # first
    else:
        time.sleep(second_s)  # second
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    timer.step_ended()
# Gloo's threads sometimes abort the interpreter's shutdown.
torch.distributed.barrier()
os._exit(0)
