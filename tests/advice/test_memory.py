"""The advice of a run that ran out of memory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support.commands import backspan


def test_adafactor_keeps_far_less_state_than_adamw():
    def state_elements(kind):
        weight = torch.ones(256, 256, requires_grad=True)
        optimizer = kind([weight])
        weight.sum().backward()
        optimizer.step()
        return sum(one.numel() for one in optimizer.state[weight].values())

    assert state_elements(torch.optim.Adafactor) < state_elements(torch.optim.AdamW) / 100


def test_a_function_of_rows_gives_the_same_in_chunks():
    x = torch.randn(32, 4)
    assert torch.equal(torch.cat([part.softmax(1) for part in x.chunk(8)]), x.softmax(1))


@pytest.mark.slow
def test_the_allocator_reads_its_setting():
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    script = "import torch; print(torch._C._accelerator_getAllocatorSettings())"
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert "expandable_segments:True" in done.stdout


@pytest.mark.slow
def test_a_run_that_fits_gets_plans():
    run_file = Path(__file__).parents[1] / "fixtures/memory-1/blocks.backspan"
    command = "backspan report --fit 70%"
    assert "Predicted peak" in backspan(*command.split()[1:], run_file).stdout
