"""`python probe.py` prints, as JSON, the versions and GPUs that jobs in that interpreter will find."""

import importlib
import importlib.metadata
import json
import platform
from typing import Any


def probe() -> dict[str, Any]:
    found: dict[str, Any] = {"versions": {"python": platform.python_version()}, "devices": [], "warnings": []}
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return found
    # Importing torch takes seconds, and a CPU build has no devices to list.
    if not version.endswith("+cpu"):
        torch = importlib.import_module("torch")
        built_for = {"cuda": torch.version.cuda, "rocm": torch.version.hip}
        found["versions"] |= {name: value for name, value in built_for.items() if value}
        if any(built_for.values()):
            try:
                found["devices"] = _devices(torch)
            except Exception as error:
                # Torch raises several types here. A worker that crashed on them would only be restarted for ever.
                cause = str(error).strip().partition("\n")[0]
                found["warnings"].append(f"torch {version} cannot open a GPU, so this worker offers none: {cause}")
    found["versions"]["torch"] = version
    return found


def _devices(torch: Any) -> list[dict[str, Any]]:
    # `device_count` may ask NVML, which also lists the GPUs that CUDA cannot open, and the parents of MIG's instances.
    torch.cuda.init()
    return [
        {"name": one.name, "memory_bytes": one.total_memory, "uuid": str(getattr(one, "uuid", ""))}
        for one in map(torch.cuda.get_device_properties, range(torch._C._cuda_getDeviceCount()))
    ]


if __name__ == "__main__":
    print(json.dumps(probe()))
