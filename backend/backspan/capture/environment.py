"""The machine and the versions that a capture ran on."""

import platform
import socket
from pathlib import Path

import torch

from backspan.capture.hooks.accelerator import main_device, require_supported_accelerator


def hardware() -> str:
    """Return the name of the accelerator that the script used, or else of the processor."""
    require_supported_accelerator()
    device = main_device()
    return _processor() if device is None else torch.cuda.get_device_name(device)


def software() -> dict[str, str]:
    facts = {
        "host": socket.gethostname(),
        "platform": platform.platform(),
        "processor": _processor(),
        "threads": str(torch.get_num_threads()),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
        "rocm": torch.version.hip,
    }
    return {name: value for name, value in facts.items() if value}


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
