"""Names the profiles of other tools, which Backspan cannot read, and says what to record instead."""

import re
from typing import NamedTuple

from backspan.errors import InputError
from backspan.files.source import Source

_RECORD = (
    "Record the run with `backspan run`, or with `torch.profiler.profile` and its `export_chrome_trace`, and give that "
    "file."
)
_NOT_XLA = f"Backspan reads PyTorch's own profiles, and none of JAX, TensorFlow or torch_xla. {_RECORD}"
_SQLITE = rb"\ASQLite format 3\x00"


class _Tool(NamedTuple):
    title: str
    # A pattern for the start of the decompressed content.
    content: bytes
    # These name the tool only if no pattern matches.
    suffixes: tuple[str, ...] = ()
    advice: str = _RECORD


_TOOLS = [
    _Tool("an Nsight Systems report", rb"\ANVIDIA Tegra Profiler Report", (".nsys-rep", ".qdrep", ".qdstrm")),
    _Tool("a rocprof database", _SQLITE + rb".*rocpd_", (".rpd",)),
    _Tool(
        "a database of Ascend's profiler",
        _SQLITE + rb".*(CANN_API|PYTORCH_API|NPU_INFO)",
        advice="Have torch_npu's profiler export text, and give its trace_view.json.",
    ),
    _Tool("an nvprof profile", _SQLITE + rb".*CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL", (".nvvp", ".nvprof")),
    _Tool(
        "an export of Nsight Systems",
        rb"\A(SQLite format 3\x00|\x89HDF|ARROW1|\xff{4}).*(CUPTI_ACTIVITY_KIND|StringIds|TARGET_INFO|NVTX_EVENTS)"
        rb'|\A\s*\{.*("(globalTid|globalPid|NvtxEvent|CudaEvent|TraceProcessEvent)"\s*:'
        rb'|"\[(Max depth|Broken backtraces)\]")'
        rb'|\A\s*\{\s*"type"\s*:\s*"String"\s*,\s*"id"'
        rb"|\A.{0,2000}(Time ?\(%\)\W+Total Time \(ns\)|Start \(ns\)\W+Duration \(ns\))",
    ),
    _Tool("an SQLite database, such as Nsight Systems and rocprof export", _SQLITE),
    _Tool(
        "an Nsight Compute report",
        rb'\ANVR\x00|\A==PROF==|\A"ID","Process ID","Process Name"',
        (".ncu-rep", ".nsight-cuprof-report"),
    ),
    _Tool(
        "an XLA profile (xplane.pb)",
        rb"\A\x0a.{1,16}\x12.(/host:|/device:|Task Environment)",
        (".xplane.pb",),
        _NOT_XLA,
    ),
    _Tool("an XLA profile's trace", rb'"name"\s*:\s*"[^"]{0,200}/(host:CPU|device:(GPU|TPU))', advice=_NOT_XLA),
    _Tool(
        "a PyTorch execution trace, with ops but no times",
        rb'\A\s*\{.{0,2000}"schema"\s*:.{0,2000}"nodes"\s*:|\[pytorch\|profiler\|execution_(trace|graph)\|',
        advice="Give the trace that the profiler's `export_chrome_trace` writes beside it.",
    ),
    _Tool(
        "the output of rocprof",
        rb'\A\s*\{\s*"rocprofiler-sdk-tool"|"CPU (HIP|HSA) API"|"BeginNs"'
        rb'|\A"?(Index"?,"?KernelName|Kind"?,"?Agent_Id|Name"?,"?Calls"?,"?TotalDurationNs|Domain"?,"?Function|Dispatch_ID)',
    ),
    _Tool(
        "a TensorBoard event file",
        rb"\A.{12,40}brain\.Event:",
        advice="Give the folder with the profiler's .pt.trace.json files.",
    ),
]
_PERFETTO = _Tool(
    "a Perfetto trace in protobuf",
    b"",
    (".pftrace", ".perfetto-trace", ".perfetto"),
    f"If it was made from a PyTorch profiler trace, give that JSON file. Otherwise: {_RECORD}",
)


def refusal_of(source: Source) -> InputError | None:
    """Return the error for a file that no importer could read, or None if no known tool wrote it."""
    head, name = source.head(), source.name.lower().removesuffix(".gz")
    tool = next((tool for tool in _TOOLS if re.search(tool.content, head, re.S)), None)
    tool = tool or (_PERFETTO if _is_list_of_packets(head) else None)
    if tool is None and head:
        tool = next((tool for tool in (*_TOOLS, _PERFETTO) if name.endswith(tool.suffixes)), None)
    return InputError(f"This is {tool.title}, which Backspan cannot read. {tool.advice}") if tool else None


def _is_list_of_packets(head: bytes) -> bool:
    """Perfetto's format has no magic number. It repeats protobuf's field 1, each time with a length."""
    position = packets = 0
    while found := re.match(rb"\x0a([\x80-\xff]{0,3}[\x01-\x7f])", head[position : position + 5]):
        length = sum((byte & 0x7F) << 7 * at for at, byte in enumerate(found[1]))
        position, packets = position + found.end() + length, packets + 1
    return packets > 1 and position >= len(head) and not head.decode("latin-1").replace("\n", "").isprintable()
