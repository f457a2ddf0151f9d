"""Data-parallel training on two processes, of which one also prepares labels while the other waits for it."""

import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.multiprocessing.spawn import spawn


def train(rank: int, rendezvous: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 10)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch, labels = torch.randn(256, 256), torch.randint(0, 10, (256,))
    for _ in range(100):
        if rank == 0:
            labels = torch.cdist(batch, torch.randn(8000, 256)).argmin(1) % 10
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), labels).backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    # The ranks talk over loopback only.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with tempfile.TemporaryDirectory() as folder:
        spawn(train, (Path(folder, "store").as_uri(),), nprocs=2)
