"""Reads and validates the parts of a run file that only a PyTorch capture writes."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

from backspan.errors import InputError, LimitError
from backspan.files.source import Source
from backspan.model.locations import Site
from backspan.model.memory import KINDS
from backspan.model.observed.all import Observed
from backspan.model.observed.leaves import map_leaves
from backspan.model.step_load import StepLoad
from backspan.model.text import shortened
from backspan.runfile import layout
from backspan.runfile.contents import UNKNOWN_BYTES, ModulePath
from backspan.runfile.reader import Manifest, Members, listed_sources, read_manifest, read_member

_MAX_LABELS = 500_000
_Index = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
_Duration = Annotated[float, msgspec.Meta(ge=1e-3, lt=1e15)]


class StoredTrace(msgspec.Struct):
    # The member that holds the trace.
    trace: str
    # The first and last mark of each step.
    steps: Annotated[list[tuple[_Index, _Index]], msgspec.Meta(min_length=1)]


class _StoredPasses(msgspec.Struct):
    function_us: _Duration | None
    forward_us: _Duration
    backward_us: _Duration


class _StoredLoading(msgspec.Struct):
    workers: _Index
    steps: _Index
    step_us: _Duration
    wait_us: Annotated[float, msgspec.Meta(ge=0, lt=1e15)]
    supply_us: _Duration | None = None


class _StoredUnused(msgspec.Struct):
    tensors: _Index
    elements: _Index
    all_elements: _Index
    nodes: list[tuple[Annotated[int, msgspec.Meta(ge=0)], Annotated[float, msgspec.Meta(ge=0, le=1)]]]


class _StoredRank(msgspec.Struct):
    profiled: StoredTrace | None
    detail: StoredTrace | None
    labels: str
    unprofiled_us: list[float]
    sequences: list[_Index]
    passes: _StoredPasses | None = None
    loading: _StoredLoading | None = None
    own: list[str] = []
    load: Annotated[list[StepLoad], msgspec.Meta(max_length=1_000_000)] = []


class _TorchManifest(Manifest, kw_only=True):
    ranks: Annotated[list[_StoredRank], msgspec.Meta(min_length=1, max_length=1)]


_Line = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _StoredCaller(msgspec.Struct):
    file: str
    line: _Line
    function: str


class _StoredLabel(msgspec.Struct):
    module: _Index | None
    file: str | None = None
    line: _Line = 0
    function: str = ""
    caller: _StoredCaller | None = None


_Number = Annotated[int, msgspec.Meta(ge=-1, lt=2**62)]
_Offset = Annotated[int, msgspec.Meta(ge=0, lt=2**50)]
_Kind = Annotated[int, msgspec.Meta(ge=0, lt=len(KINDS))]
_Device = Annotated[int, msgspec.Meta(ge=-1, lt=1024)]
_Size = Annotated[int, msgspec.Meta(ge=0, lt=2**44)]


class StoredCensus(msgspec.Struct):
    """The tuples are those of `NotedStorage` and `NotedCall`."""

    storages: Annotated[
        list[tuple[_Device, _Index, _Size, _Kind, _Number, _Number, _Number, _Index, _Offset, _Number, _Offset]],
        msgspec.Meta(max_length=200_000),
    ]
    calls: Annotated[
        list[tuple[_Number, _Index, _Offset, _Index, _Offset, _Index, _Index, bool, list[_Index]]],
        msgspec.Meta(max_length=20_000),
    ]
    batch_size: _Index | None
    optimizer: str | None


class StoredLabels(msgspec.Struct):
    labels: list[_StoredLabel]
    modules: list[ModulePath]
    marks: list[Annotated[int, msgspec.Meta(ge=-1, lt=2**62)]]
    ranges: dict[str, str]
    saved: list[tuple[_Index, Annotated[int, msgspec.Meta(ge=UNKNOWN_BYTES, lt=2**50)], bool]] | None = None
    unused: _StoredUnused | None = None
    tracing_ns: list[Annotated[int, msgspec.Meta(ge=0, lt=2**50)]] = []
    trace_events: list[Annotated[int, msgspec.Meta(ge=0, lt=2**40)]] = []
    thread_marks: list[list[Annotated[int, msgspec.Meta(ge=-1, lt=2**62)]]] = []
    census: StoredCensus | None = None


@dataclass(frozen=True)
class TorchRun:
    manifest: Manifest
    rank: _StoredRank
    labels: StoredLabels
    # The traces of a profiler that the script ran itself.
    script_traces: list[Source]
    observed: Observed


def read_torch_run(members: Members, max_script_traces: int) -> TorchRun:
    """Decode the manifest and the label table. The traces are left for the importer."""
    manifest = read_manifest(members, _TorchManifest)
    rank = manifest.ranks[0]
    script_traces = listed_sources(members, rank.own, max_script_traces, "traces")
    labels = read_member(members, rank.labels, StoredLabels)
    if max(len(labels.labels), len(labels.modules)) > _MAX_LABELS:
        raise LimitError(f"The run file is over the limit of {_MAX_LABELS:,} labels or modules.")
    times_us = (us for load in rank.load for us in vars(load).values() if isinstance(us, float))
    if not all(0 <= us < 1e15 for us in times_us):
        raise InputError("The run file's manifest is damaged: a step's load has an impossible time.")
    observed = read_member(members, layout.OBSERVED, Observed) if layout.OBSERVED in members else Observed()
    return TorchRun(manifest, rank, labels, script_traces, map_leaves(observed, _checked_leaf))


def _checked_leaf(leaf: object) -> object:
    if isinstance(leaf, Site) and 0 <= leaf.line < 2**31:
        return Site(shortened(leaf.file), leaf.line, shortened(leaf.function))
    if isinstance(leaf, Site) or (isinstance(leaf, int | float) and abs(leaf) >= 2**62):
        raise InputError(f"The run file's {layout.OBSERVED} is damaged: it has an impossible number.")
    return shortened(leaf) if isinstance(leaf, str) else leaf
