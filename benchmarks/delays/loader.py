"""A loop with two loader workers. The first delay is in the loop, and the second in each batch."""

import time

import torch
from timing import STEPS, Timer, delays_s, network

first_s, second_s = delays_s()


class Batches(torch.utils.data.Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return STEPS + 8

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(second_s)
        return torch.randn(256, 256)


model, timer = network(), Timer()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=2):
    loss = model(batch).square().mean()
    time.sleep(first_s)  # first
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    timer.step_ended()
