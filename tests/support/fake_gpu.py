"""Stand-ins for a machine's accelerators, which keep the rules of torch's own that matter to a capture."""

import contextlib
from types import SimpleNamespace

import torch


class FakeCuda:
    """Four GPUs. As on real ones, most calls create a context on their device, by default the current one."""

    def __init__(self, monkeypatch, used=(3,)):
        self.used, self.contexts, self.current = set(used), set(used), 0
        # The time at which each device will have done its queued work.
        self.busy_until_ms = dict.fromkeys(range(4), 0.0)
        self.synchronised = []
        self.has_pluggable_allocator = False
        replacements = {
            "is_initialized": lambda: True,
            "is_current_stream_capturing": lambda: False,
            "device_count": lambda: 4,
            "current_device": lambda: self.current,
            "current_stream": self._touch,
            "device": self._made_current,
            "memory_reserved": self._reserved,
            "synchronize": lambda device=None: self.synchronised.append(self._touch(device)),
            "get_device_name": lambda device=None: f"GPU {self._touch(device)}",
            "get_device_properties": lambda device: SimpleNamespace(uuid=f"uuid-{device}"),
            "get_rng_state": lambda device=None: torch.tensor([self._touch(device)], dtype=torch.uint8),
            "Event": lambda enable_timing: _Event(self),
        }
        for name, replacement in replacements.items():
            monkeypatch.setattr(torch.cuda, name, replacement)
        monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", self.contexts.__contains__, raising=False)

    def _touch(self, device=None):
        device = self.current if device is None else device
        self.contexts.add(device)
        return device

    def _reserved(self, device):
        if self.has_pluggable_allocator:
            raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats.")
        return 2**21 * (device in self.used)

    @contextlib.contextmanager
    def _made_current(self, device):
        earlier, self.current = self.current, device
        try:
            yield
        finally:
            self.current = earlier


class _Event:
    def __init__(self, cuda):
        self._cuda = cuda

    def record(self, stream):
        self.time_ms = self._cuda.busy_until_ms[stream]

    def synchronize(self):
        pass

    def elapsed_time(self, end):
        return end.time_ms - self.time_ms


# Source that makes a script seem to hold memory on another kind of accelerator.
USES = {
    "MPS": "import functools\ntorch.backends.mps.is_available = functools.cache(lambda: True)\n"
    "torch.mps.current_allocated_memory = lambda: 4096",
    "XPU": "torch.xpu.is_initialized = lambda: True\ntorch.xpu.device_count = lambda: 1\n"
    "torch.xpu.memory_reserved = lambda device: 4096",
}
