"""Starts, stops and exports one recording by torch's profiler.

This uses the layer under `torch.profiler.profile`. That class imports the compiler, which takes seconds and reads its
variables before the script has set them.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

import torch
from torch._C._profiler import _ExperimentalConfig
from torch.profiler import ProfilerActivity

from backspan.capture.hooks.accelerator import devices_in_use, may_have_accelerator, on_main_device
from backspan.capture.hooks.kineto_settings import cupti_kept_attached, kineto_silenced
from backspan.capture.hooks.torch_internals import profiler_enabled
from backspan.capture.steps.clock import synchronize


def _has_option(name: str) -> bool:
    try:
        _ExperimentalConfig(**{name: True})  # type: ignore[arg-type]
    except TypeError:
        return False
    return True


RECORDS_ALL_THREADS = _has_option("profile_all_threads")
# With this option torch builds no tree of the events when it stops, which only `has_ops` would need.
_SKIPS_EVENT_TREE = _has_option("trace_only")
# These events say which stream a call waited for. Only CUPTI has them, and ROCm builds have no CUDA version.
_RECORDS_WAITS = torch.version.cuda is not None and _has_option("enable_cuda_sync_events")


class TorchProfiler:
    def __init__(self, *, device: bool, shapes: bool, memory: bool, all_threads: bool = False) -> None:
        """`all_threads` has no effect unless RECORDS_ALL_THREADS."""
        self._device = device
        wanted = {
            "profile_all_threads": all_threads and RECORDS_ALL_THREADS,
            "trace_only": device and _SKIPS_EVENT_TREE,
            "enable_cuda_sync_events": device and _RECORDS_WAITS,
        }
        options: dict[str, Any] = {name: True for name, is_on in wanted.items() if is_on}
        self._profiler: Any = torch.autograd.profiler.profile(
            use_kineto=True,
            record_shapes=device and shapes,
            profile_memory=device and memory,
            experimental_config=_ExperimentalConfig(**options),
        )
        if device:
            # Work queued earlier would have no launch in the trace.
            synchronize()
            if devices_in_use():
                # ROCm builds use the name CUDA too.
                self._profiler.kineto_activities.add(ProfilerActivity.CUDA)

    def start(self) -> None:
        with on_main_device():
            # The first call sets Kineto's log level, so it comes before the silence.
            self._profiler._prepare_trace()
            with kineto_silenced():
                self._profiler._start_trace()
        if self._device:
            self._describe()

    def stop(self) -> None:
        try:
            if self._device:
                synchronize()
        finally:
            keep_cupti = cupti_kept_attached() if may_have_accelerator() else contextlib.nullcontext()
            # Older versions of the profiler's `__exit__` make a Python object of every event.
            with on_main_device(), keep_cupti, kineto_silenced():
                self._profiler.kineto_results = torch._C._autograd._disable_profiler()
            torch.autograd.profiler._run_on_profiler_stop()

    def has_ops(self) -> bool:
        """Return whether any op was recorded. This works only for a recording of the host alone."""
        return any(event.name().startswith("aten::") for event in self._profiler.kineto_results.events())

    def export(self, path: Path) -> None:
        self._profiler.kineto_results.save(str(path))

    def _describe(self) -> None:
        """Add the keys that `torch.profiler` writes, by which trace viewers and the importer know the rank."""
        facts: dict[str, object] = {
            option: 1 for option in ("record_shapes", "profile_memory") if getattr(self._profiler, option)
        }
        group = torch.distributed
        if group.is_available() and group.is_initialized():
            facts["distributedInfo"] = {
                "backend": group.get_backend(),
                "rank": group.get_rank(),
                "world_size": group.get_world_size(),
                "pg_count": group.get_pg_count(),
                "pg_config": group.distributed_c10d._get_all_pg_configs(),
            }
        for key, value in facts.items():
            torch._C._autograd._add_metadata_json(key, json.dumps(value, default=_plain))


def release_cupti() -> None:
    """Tear CUPTI down if the user has asked for that. `stop` does not, so call this after the last profiler."""
    if os.environ.get("TEARDOWN_CUPTI") == "1" and devices_in_use() and not profiler_enabled():
        TorchProfiler(device=True, shapes=False, memory=False).start()
        with on_main_device(), kineto_silenced():
            torch._C._autograd._disable_profiler()
        torch.autograd.profiler._run_on_profiler_stop()


def _plain(value: Any) -> object:
    """A group's ranks may be NumPy's numbers."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
