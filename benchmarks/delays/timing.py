"""What the scripts with planted delays share: a model, their delays, and their own timing of the steady step."""

import os
import sys
import time

import torch
from torch import nn

STEPS, SKIPPED = 70, 22
torch.set_num_threads(1)


def delays_s() -> list[float]:
    """Return the two delays, which the command line gives in milliseconds."""
    return [float(word) / 1000 for word in sys.argv[1:3]]


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 8))


class Timer:
    def __init__(self) -> None:
        self._ends_s: list[float] = []

    def step_ended(self) -> None:
        self._ends_s.append(time.perf_counter())
        if len(self._ends_s) == STEPS and os.environ.get("RANK", "0") == "0":
            print((self._ends_s[-1] - self._ends_s[SKIPPED - 1]) / (STEPS - SKIPPED) * 1e6, flush=True)
