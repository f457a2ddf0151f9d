"""Says what the category of a trace's event means. Each vendor's profiler adds categories under its own prefix."""

import re

from backspan.model.columns import NONE
from backspan.model.recording import Kind
from backspan.runfile.layout import LOADER_FETCH_PREFIX

STEP_PREFIX = "ProfilerStep#"
# The kind of a Python call. It shares a column with the values of `Kind`.
FRAME = 100

_KINDS = {
    "python_function": FRAME,
    "cpu_op": Kind.OP,
    "operator": Kind.OP,
    "user_annotation": Kind.RANGE,
    # torch_npu queues each op for a thread of its own, which calls the driver.
    "enqueue": Kind.LAUNCH,
}
_KINDS_BY_SUFFIX = {
    "runtime": Kind.LAUNCH,
    "driver": Kind.LAUNCH,
    "kernel": Kind.KERNEL,
    "memcpy": Kind.COPY,
    "memset": Kind.FILL,
}
# Older traces put these ranges in the category of operators.
_TORCH_RANGES = (STEP_PREFIX, "Optimizer.", LOADER_FETCH_PREFIX)
# These are not work, or they repeat what other events say.
_NO_WORK = (
    *("annotation", "_sync", "_range", "_event", "_notifier", "_insight", "_counters", "_profiler", "_correlation"),
    *("overhead", "collective_comm", "dequeue", "mtia_ccp_events", "mtia_runtime", "gc"),
)
_ACCELERATOR = re.compile(r"(?!cuda_|hip_|rocm_|gpu_|glow_)([a-z0-9]{1,20})_(runtime|driver|ccp_events)$|(hpu)_op$")


def kind_of(category: str, name: str, pid: object) -> int:
    """Return a `Kind`, FRAME, or -1. The category is in lower case."""
    if category == "mtia_ccp_events":
        return NONE if name.startswith("event_") else Kind.COPY if name == "dma_request" else Kind.KERNEL
    if category == "mtia_runtime" and name == "synchronize":
        # This is the device's copy of the host's call.
        return NONE
    # The profiler from before Kineto wrote no category.
    if not category and pid == "CPU functions":
        category = "operator"
    kind = _KINDS.get(category, _KINDS_BY_SUFFIX.get(category.rpartition("_")[2], NONE))
    return Kind.RANGE if kind == Kind.OP and name.startswith(_TORCH_RANGES) else kind


def may_be_work(category: str) -> bool:
    """Return whether a span that has no kind could be a device's work."""
    return not category.endswith(_NO_WORK)


def accelerator_of(category: str) -> str | None:
    """Return the name of the profiler's activity that writes this category, unless that is CPU or CUDA."""
    if category in ("enqueue", "async_npu"):
        return "NPU"
    found = _ACCELERATOR.match(category)
    return (found[1] or found[3]).upper().replace("PRIVATEUSE", "PrivateUse") if found else None
