"""Which accelerator the machine has, and which the script uses. Nothing here starts a driver or creates a context.

Asking torch for a count of devices can start the CUDA driver. From then on CUDA_VISIBLE_DEVICES is ignored, and forked
processes get no GPU.
"""

import contextlib
import os
import sys
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from backspan.errors import InputError

# The files that show a driver: the usual ones, then those of WSL and, for CUDA, of Jetson.
_DRIVER_FILES = {
    "cuda": ("/dev/nvidiactl", "/proc/driver/nvidia", "/dev/dxg", "/dev/nvgpu", "/dev/nvhost-ctrl-gpu"),
    "hip": ("/dev/kfd", "/dev/dxg"),
    "xpu": ("/dev/dri", "/dev/dxg"),
}
_NAMES = {"mps": "Apple's GPU (MPS)", "xpu": "an Intel GPU (XPU)"}
_UNSUPPORTED = (
    "The script uses {}, which Backspan cannot time: it would see only how long the work takes to launch. "
    "It supports CUDA, ROCm and the CPU."
)


def may_have_accelerator() -> bool:
    """Return whether a Kineto profiler, even one of the host alone, could attach a device tracer such as CUPTI."""
    built_for = [files for kind, files in _DRIVER_FILES.items() if getattr(torch.version, kind, None)]
    if built_for and sys.platform != "linux":
        return True
    return torch.cuda.is_initialized() or any(Path(file).exists() for files in built_for for file in files)


def accelerator_in_use() -> bool:
    return bool(devices_in_use()) or unsupported_accelerator() is not None


def devices_in_use() -> list[int]:
    """Return the CUDA or ROCm devices that hold memory of this process. The current device need not be among them."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    return [device for device in devices if _holds_memory(device)]


def _holds_memory(device: int) -> bool:
    reserved = reserved_bytes(device)
    return bool(torch._C._cuda_hasPrimaryContext(device) if reserved is None else reserved)  # type: ignore[attr-defined]


def reserved_bytes(device: int) -> int | None:
    """Return None if the allocator keeps no count: its cache is off, or it is a pluggable one such as RMM."""
    if any(os.environ.get(f"PYTORCH_NO_{kind}_MEMORY_CACHING", "0") != "0" for kind in ("CUDA", "HIP")):
        return None
    try:
        return torch.cuda.memory_reserved(device)
    except RuntimeError:
        return None


def main_device() -> int | None:
    """Return the current device if the script uses it, or else the first that it does use."""
    if not (devices := devices_in_use()):
        return None
    current = torch.cuda.current_device()
    return current if current in devices else devices[0]


def on_main_device() -> AbstractContextManager[object]:
    """Make a device that the script uses the current one, for calls that would create a context on the current one."""
    device = main_device()
    return contextlib.nullcontext() if device is None else torch.cuda.device(device)


def generator_states() -> list[torch.Tensor]:
    """Return the state of the default random generator of each device in use. The CPU's is not among them."""
    return [torch.cuda.get_rng_state(device) for device in devices_in_use()]


def unsupported_accelerator() -> str | None:
    """Return the name of an accelerator in use that is neither CUDA nor ROCm."""
    if torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
        return _NAMES["mps"]
    for kind in ("xpu", "mtia", "hpu", torch._C._get_privateuse1_backend_name()):
        # `getattr` would import some of torch's modules.
        backend = vars(torch).get(kind)
        if backend and hasattr(backend, "is_initialized") and backend.is_initialized() and _has_memory(backend):
            return _NAMES.get(kind, f"a device of the type {kind}")
    return None


def _has_memory(backend: object) -> bool:
    """A backend that cannot tell counts as used, since the script has started it."""
    try:
        return any(map(backend.memory_reserved, range(backend.device_count())))  # type: ignore[attr-defined]
    except (AttributeError, RuntimeError, TypeError):
        return True


def require_supported_accelerator() -> None:
    if name := unsupported_accelerator():
        raise InputError(_UNSUPPORTED.format(name))
