"""Starts, stops and exports one recording by torch's profiler."""

from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity

from backspan.capture.steps.clock import synchronize


class TorchProfiler:
    def __init__(self, *, device: bool, shapes: bool, memory: bool) -> None:
        self._device = device
        self._profiler: Any
        if not device:
            # torch.profiler would import the compiler, which reads its variables before the script has set them.
            self._profiler = torch.autograd.profiler.profile(use_kineto=True)
            return
        activities = [ProfilerActivity.CPU]
        if torch.cuda.is_initialized():
            # ROCm builds use the name CUDA too. Work queued earlier would have no launch in the trace.
            activities.append(ProfilerActivity.CUDA)
            synchronize()
        self._profiler = torch.profiler.profile(activities=activities, record_shapes=shapes, profile_memory=memory)

    def start(self) -> None:
        self._profiler.__enter__()

    def stop(self) -> None:
        if self._device:
            synchronize()
        self._profiler.__exit__(None, None, None)

    def has_ops(self) -> bool:
        """Return whether any op was recorded. This works only for a recording of the host alone."""
        return any(event.name().startswith("aten::") for event in self._profiler.kineto_results.events())

    def export(self, path: Path) -> None:
        self._profiler.export_chrome_trace(str(path))
