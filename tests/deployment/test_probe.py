"""What a worker learns of its GPUs, from a stand-in for a CUDA build of torch."""

import importlib.metadata
from types import SimpleNamespace

import pytest
import torch

from backspan_worker.probe import probe


@pytest.fixture(autouse=True)
def cuda_build(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "2.13.0")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    # This is NVML's count.
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)


def test_only_the_gpus_that_cuda_can_open_are_listed(monkeypatch):
    opened = [SimpleNamespace(name="A100 MIG 1g.5gb", total_memory=5, uuid="a")]
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", opened.__getitem__)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", opened.__len__, raising=False)
    found = probe()
    assert (found["devices"], found["warnings"]) == ([{"name": "A100 MIG 1g.5gb", "memory_bytes": 5, "uuid": "a"}], [])


def test_a_driver_that_is_too_old_gives_no_gpus_and_its_reason(monkeypatch):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).\nPlease update it.")

    monkeypatch.setattr(torch.cuda, "init", init)
    found = probe()
    assert (found["devices"], found["versions"]["cuda"]) == ([], "13.0")
    assert found["warnings"][0].endswith(
        "offers none: The NVIDIA driver on your system is too old (found version 12040)."
    )
