"""The report's types. docs/reports.md explains each key, and `model/tables.py` how a table is declared.

Times are in microseconds, and rows hold means per profiled step. A field that is added needs a default, so that reports
stored without it still open.
"""

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, ClassVar, Literal

from backspan.model.bounds import Account, Bound, Limit, Roofline
from backspan.model.fingerprint import Fingerprint
from backspan.model.locations import Site
from backspan.model.memory import MemoryPool
from backspan.model.notices import Notice, WarningCode
from backspan.model.origin import OWN_CAPTURES, Flaw, Recorder
from backspan.model.step_load import StepLoad
from backspan.model.tables import Table, declared_tables
from backspan.model.what_if import PathRow

_PASSES = ("forward_us", "backward_us")
_WITH_PYTHON = (*_PASSES, "python_us")
# In a CSV export, `rest` and `rest_us` hold the table's remainders.
_TIMING_COLUMNS = ("calls", *_PASSES, "rest", "rest_us")
_TREE_COLUMNS = ("self_forward_us", "self_backward_us", *_TIMING_COLUMNS)
_FLOP_COLUMNS = tuple(
    f"{way}.{key}" for way in ("forward", "backward") for key in ("calls", "flops", "us", "flops_per_s")
)
SAMPLED_COLUMNS = ("dispatch_us", "gc_us", "compile_us", "error_us")


@dataclass
class Timing:
    """Forward and backward time, as means and, in the `steps_us` lists, for each step."""

    # None in a sampled run, which cannot count calls.
    calls: float | None
    forward_us: float
    backward_us: float
    forward_steps_us: list[float]
    backward_steps_us: list[float]
    _: KW_ONLY
    # Only sampled runs have these. The first three are parts of the forward and backward time together, and
    # `error_us` is the half-width of that time's 95% interval.
    dispatch_us: float | None = None
    gc_us: float | None = None
    compile_us: float | None = None
    error_us: float | None = None
    # Lines, ops, shapes and modules have these where shapes were recorded. The first needs known hardware too.
    least_us: float | None = None
    bound: Bound | None = None
    # The part of the remainder "Python and idle", or of "Device idle", that passed between ops in this line, function
    # or module. It is None for other rows, and where the recording does not show it.
    python_us: float | None = None
    python_steps_us: list[float] = field(default_factory=list)
    # The part of the row's time that is on the critical path. It is None where nothing ran beside the host, so that all
    # of it is, where the path is unknown, and for shapes and submodules.
    critical_us: float | None = None

    @property
    def total_us(self) -> float:
        return self.forward_us + self.backward_us + (self.python_us or 0)


PythonKind = Literal[
    "gc", "sleep", "waiting", "files", "saving", "loading", "printing", "deepcopy", "import",
    "tensor_values", "arrays", "built_in", "torch", "library",
]  # fmt: skip


@dataclass
class PythonCause:
    """A part of a line's time between ops. `name` is that of a function, such as `json.dumps`, or of its package."""

    kind: PythonKind
    name: str
    # None where the calls cannot be counted.
    calls: float | None
    us: float


@dataclass
class LineRow(Timing):
    file: str
    line: int
    function: str
    source: str | None
    allocated_bytes: int | None
    saved_bytes: int | None = None
    account: Account | None = None
    # The largest parts of `python_us` that have a name. The remainder is mostly the line's own Python.
    python_causes: list[PythonCause] = field(default_factory=list)
    # For a line of an installed package, the user's own line that led to most of its time.
    called_from: Site | None = None
    # The backward nodes that its ops made and that ran. None where the recording has no nodes.
    node_calls: float | None = None
    # Its part of the first pool's peak.
    peak_bytes: int | None = None


@dataclass
class SubmoduleRow(Timing):
    """The part of a line's time that passed in one module below it, without the time of that module's children."""

    # These two are None only in the row that stands for folded rows.
    file: str | None
    line: int | None
    # The root and the path together.
    name: str
    root: str
    path: str
    type: str


@dataclass
class PhaseLineRow:
    """The part of the phase `name`, which is `data` or `optimizer`, that passed in one line."""

    name: str
    file: str | None
    line: int | None
    function: str | None
    source: str | None
    us: float
    python_causes: list[PythonCause] = field(default_factory=list)


@dataclass
class FunctionRow(Timing):
    """The ops that a function called directly. `line` is that of its `def`, where that is known."""

    file: str
    line: int | None
    function: str
    python_causes: list[PythonCause] = field(default_factory=list)


@dataclass
class OpRow(Timing):
    name: str
    role: str | None = None


@dataclass
class ShapeRow(Timing):
    """One op with one set of input shapes on one line."""

    file: str | None
    line: int | None
    op: str
    shape: str | None


@dataclass
class TreeTiming(Timing):
    """A row of a tree. Its times include its descendants'. Its `self` times do not, so they add up to the step."""

    self_forward_us: float
    self_backward_us: float
    self_python_us: float | None = field(default=None, kw_only=True)


@dataclass
class ModuleRow(TreeTiming):
    root: str
    path: str
    type: str


@dataclass
class RangeRow(TreeTiming):
    name: str
    # The enclosing ranges, outermost first.
    within: list[str]
    # On the host's clock a range's time between ops is a part of its `forward_us`, and so is not in `python_us`.
    included_python_us: float | None = None


@dataclass
class NamedTime:
    name: str
    us: float
    steps_us: list[float]


@dataclass
class StepTimes:
    # It is 0, and so are the times, for a memory snapshot and for a process that ran out of memory with no trace.
    count: int
    mean_us: float
    median_us: float
    each_us: list[float]
    unprofiled_median_us: float | None
    unprofiled_us: list[float]
    # Whether the profiled steps ran under line tracing, which slows the host.
    traced: bool
    # For a run of several repeats: how many of the profiled and unprofiled steps each process ran.
    by_process: list[int] = field(default_factory=list)
    unprofiled_by_process: list[int] = field(default_factory=list)
    # Whether other load spoiled the steps that the report uses, or None if that was not measured. If so, the first
    # warning has the code `disturbed` and says how.
    disturbed: bool | None = None
    # What the machine gave each step that was timed, including those that were spoiled and left out.
    load: list[StepLoad] = field(default_factory=list)


@dataclass
class Totals:
    """Sums over the whole recording. A sum is None where that kind of activity was not recorded."""

    kernel_count: int | None
    kernel_us: float | None
    device_busy_us: float | None
    backward_host_us: float | None
    backward_device_us: float | None
    linked_share: float | None


@dataclass
class GradientCost:
    """`ratio` is backward time divided by forward time, and `nodes` counts the backward nodes in a step."""

    ratio: float | None
    nodes: float | None
    # The backward passes whose gradients one optimizer step takes: above 1 under gradient accumulation.
    micro_batches: int | None = None
    # For a function workload, with no profiler: the function alone, and the two passes of its gradient.
    function_us: float | None = None
    forward_us: float | None = None
    backward_us: float | None = None
    # Forward plus backward time divided by the function's, and the share of that time which is not arithmetic.
    multiple: float | None = None
    bookkeeping_share: float | None = None


@dataclass
class Provenance:
    recorder: Recorder
    command: list[str] | None
    hardware: str | None
    environment: dict[str, str]
    git_commit: str | None
    git_dirty: bool | None
    step_on: str | None
    git_branch: str | None = None
    seed: int | None = None
    # Shared by two runs whose processes took turns.
    pairing: str | None = None
    # The installed packages whose lines count as the user's. None means all of them.
    packages: list[str] | None = None
    # The source files that belong to an installed package.
    installed_sources: list[str] = field(default_factory=list)
    # The files that the script wrote while it ran. None where that was not watched.
    written_files: list[str] | None = None
    flaw: Flaw | None = None
    compiled_lines: bool = False

    @property
    def is_own_capture(self) -> bool:
        return self.recorder in OWN_CAPTURES


@dataclass
class Summary:
    clock: Literal["host", "device"]
    attribution: Literal["line", "function", "op"]
    steps: StepTimes
    phases: Annotated[list[NamedTime], Table(is_sorted_by_cost=False)]
    gradient: GradientCost
    totals: Totals
    provenance: Provenance
    # Parallel lists. Change them through `notices`, which keeps them so.
    warnings: list[str]
    warning_codes: list[WarningCode]

    @property
    def notices(self) -> list[Notice]:
        return [Notice(*pair) for pair in zip(self.warning_codes, self.warnings, strict=True)]

    @notices.setter
    def notices(self, notices: list[Notice]) -> None:
        notices = sorted(notices, key=lambda one: one.code != "disturbed")
        self.warnings, self.warning_codes = [one.text for one in notices], [one.code for one in notices]


@dataclass
class Tables:
    """The breakdowns of the step. Each adds up to the step together with the remainders that its `rest` names."""

    lines: Annotated[
        list[LineRow],
        Table(
            key=("file", "line"),
            cost=_WITH_PYTHON,
            rest="rest",
            columns=(
                *("file", "line", "function", "source", "allocated_bytes"),
                *(*_TIMING_COLUMNS, "saved_bytes", "python_us", "peak_bytes", "critical_us"),
            ),
        ),
    ]
    rest: Annotated[list[NamedTime], Table()]
    modules: Annotated[
        list[ModuleRow],
        Table(
            key=("root", "path"),
            cost=_WITH_PYTHON,
            is_sorted_by_cost=False,
            rest="module_rest",
            columns=("root", "path", "type", *_TREE_COLUMNS, "self_python_us", "python_us", "critical_us"),
        ),
    ]
    module_rest: Annotated[list[NamedTime], Table()]
    ops: Annotated[list[OpRow], Table(cost=_PASSES, rest="op_rest", columns=("name", *_TIMING_COLUMNS, "critical_us"))]
    op_rest: Annotated[list[NamedTime], Table()]
    shapes: Annotated[
        list[ShapeRow],
        Table(
            key=("file", "line", "op", "shape"),
            cost=_PASSES,
            rest="op_rest",
            columns=("file", "line", "op", "shape", *_TIMING_COLUMNS),
        ),
    ]
    ranges: Annotated[
        list[RangeRow],
        Table(
            key=("within", "name"),
            cost=_WITH_PYTHON,
            is_sorted_by_cost=False,
            rest="range_rest",
            columns=(
                "within",
                "name",
                *_TREE_COLUMNS,
                "included_python_us",
                "self_python_us",
                "python_us",
                "critical_us",
            ),
        ),
    ]
    range_rest: Annotated[list[NamedTime], Table()]
    functions: Annotated[
        list[FunctionRow],
        Table(
            key=("file", "function"),
            cost=_WITH_PYTHON,
            rest="function_rest",
            columns=("file", "line", "function", *_TIMING_COLUMNS, "python_us", "critical_us"),
        ),
    ] = field(default_factory=list)
    function_rest: Annotated[list[NamedTime], Table()] = field(default_factory=list)
    # These two go into more detail on parts of the step, and so have no remainders.
    submodules: Annotated[
        list[SubmoduleRow],
        Table(
            key=("file", "line", "root", "path"),
            cost=_WITH_PYTHON,
            columns=("file", "line", "root", "path", "type", "calls", *_WITH_PYTHON),
        ),
    ] = field(default_factory=list)
    phase_lines: Annotated[
        list[PhaseLineRow],
        Table(key=("name", "file", "line"), columns=("name", "file", "line", "function", "source", "us")),
    ] = field(default_factory=list)


@dataclass
class Level:
    """Whether one kind of detail, such as shapes or memory, was recorded, and how to record it."""

    name: str
    recorded: bool
    how: str


@dataclass
class KernelRow:
    """`op` is the op, or the remainder, that most of its time is charged to."""

    name: str
    kind: str
    role: str | None
    op: str
    calls: float
    us: float
    forward_us: float
    backward_us: float
    steps_us: list[float] = field(default_factory=list)
    backward_steps_us: list[float] = field(default_factory=list)


@dataclass
class SelfTimeRow:
    name: str
    calls: float
    host_us: float
    self_host_us: float
    self_device_us: float | None


@dataclass
class DeviceTime:
    """`parts` add up to the step, and `idle` to the idle part. `overlapped` is work that other work hid."""

    name: str
    parts: list[NamedTime]
    overlapped: list[NamedTime]
    idle: list[NamedTime]


@dataclass
class FlopCount:
    """`flops` leaves out the `uncounted_calls`, whose FLOPs cannot be derived from their recorded arguments."""

    calls: float
    uncounted_calls: float
    flops: float | None
    us: float | None
    flops_per_s: float | None


@dataclass
class FlopRow:
    op: str
    kind: str
    shape: str | None
    dtype: str | None
    file: str | None
    line: int | None
    role: str | None
    forward: FlopCount
    backward: FlopCount


@dataclass
class Flops:
    forward: FlopCount
    backward: FlopCount
    recomputed: FlopCount


@dataclass
class CollectiveRow:
    """`wait_us` is the part of `us` that passed before the last rank arrived."""

    name: str
    bytes: int | None
    group_size: int | None
    calls: float
    us: float
    wait_us: float | None = None


FlameKind = Literal["module", "function", "line", "op", "python", "rest", "folded"]


@dataclass
class FlameNode:
    """The times are the sums of its children's. `parent` is the position of an earlier node."""

    parent: int | None
    kind: FlameKind
    name: str
    file: str | None
    line: int | None
    forward_us: float
    backward_us: float
    python_us: float = 0.0


@dataclass
class Flame:
    """Each tree holds all ops and its rows' Python time, and is empty where the recording lacks that level."""

    modules: list[FlameNode]
    stacks: list[FlameNode]
    # False where the recording has only each op's innermost function, and not its callers.
    has_callers: bool
    # The backward pass is missing or cannot be linked, so backward times are lower bounds.
    lacks_backward: bool


Severity = Literal["high", "medium", "info"]


@dataclass
class Finding:
    """`recoverable_us` is of the unprofiled step where that is known, and `share` is its part of that step."""

    kind: str
    severity: Severity
    title: str
    file: str | None
    # In a trace that has only functions this is None.
    line: int | None
    function: str | None
    source: str | None
    recoverable_us: float | None
    share: float | None
    evidence: list[str]
    advice: str
    before: str
    after: str
    caveats: list[str]
    # The timeline search that shows the finding's events.
    find: str


@dataclass
class Diagnosis:
    verdict: Literal["findings", "healthy", "unknown"]
    summary: str
    # None where the recording does not show it.
    limit: Limit | None = None
    # What the rules could not check or explain, which keeps the run from being healthy.
    unchecked: str | None = None
    # What the findings would recover together, where several have an estimate.
    together_us: float | None = None


@dataclass
class Sampling:
    samples: int
    # False where the profile does not say how many gradients it holds. The report then has one step, made of all
    # the samples at an assumed rate.
    is_timed: bool
    # Each step is the mean of this many gradients.
    gradients_a_step: int | None
    # How much longer the first gradient took than a later one.
    compile_us: float | None
    # What one gradient allocates.
    allocated_bytes: int | None


@dataclass
class Analyses:
    levels: list[Level] = field(default_factory=list)
    roles: Annotated[list[NamedTime], Table()] = field(default_factory=list)
    kernels: Annotated[list[KernelRow], Table(key=("name", "kind", "role"))] = field(default_factory=list)
    self_times: Annotated[
        list[SelfTimeRow], Table(cost=("self_host_us", "self_device_us"), is_sorted_by_cost=False)
    ] = field(default_factory=list)
    devices: list[DeviceTime] = field(default_factory=list)
    memory: list[MemoryPool] = field(default_factory=list)
    flops: Flops | None = None
    flop_ops: Annotated[
        list[FlopRow],
        Table(
            key=("op", "shape", "dtype", "file", "line", "role"),
            cost=("forward.us", "backward.us"),
            columns=("op", "kind", "shape", "dtype", "file", "line", "role", *_FLOP_COLUMNS),
        ),
    ] = field(default_factory=list)
    collectives: Annotated[list[CollectiveRow], Table(key=("name", "bytes", "group_size"))] = field(
        default_factory=list
    )
    # The whole step by what it was spent on. A sampled run has `work` instead.
    account: Account | None = None
    roofline: Roofline | None = None
    fingerprint: Fingerprint | None = None
    flame: Flame | None = None
    findings: list[Finding] = field(default_factory=list)
    # None in a report that was stored before there were findings.
    diagnosis: Diagnosis | None = None
    # Only a sampled run has these. `work` adds up to the step, or is empty where the kinds of work are unknown.
    sampling: Sampling | None = None
    work: Annotated[list[NamedTime], Table()] = field(default_factory=list)


_PathTable = Annotated[list[PathRow], Table(key=("name", "file", "rank"))]


@dataclass
class CriticalPath:
    """Each of the first four adds up to the step. All are empty where it is unknown what waited for what."""

    critical_path: Annotated[list[NamedTime], Table(is_sorted_by_cost=False)] = field(default_factory=list)
    critical_lines: _PathTable = field(default_factory=list)
    critical_modules: _PathTable = field(default_factory=list)
    critical_ops: _PathTable = field(default_factory=list)
    # Where the host waits for a device, and for how long.
    synchronisations: _PathTable = field(default_factory=list)
    # What the path had to assume, or why there is none.
    critical_notes: list[str] = field(default_factory=list)


@dataclass
class RankRow:
    """`late_us` is how much less time than the median of the others the rank spent in the same collectives."""

    rank: int
    host: str | None
    clock: Literal["host", "device"]
    steps: int
    step_us: float
    phases: list[NamedTime]
    device_parts: list[NamedTime]
    peak_bytes: int | None
    totals: Totals
    collective_us: float | None
    wait_us: float | None
    late_us: float | None
    # Whether `peak_bytes` includes what was allocated before the recording.
    is_whole_peak: bool | None = None


@dataclass
class Straggler:
    rank: int
    late_us: float
    # It was the last to reach `came_last` of the `collectives` that could be matched across ranks.
    came_last: int
    collectives: int


@dataclass
class Distribution:
    """The report's place in a distributed run. `totals` covers all `ranks`, and all else is about `rank` alone."""

    rank: int | None = None
    world_size: int | None = None
    # Empty unless the run has several ranks.
    ranks: Annotated[
        list[RankRow],
        Table(
            key=("rank",),
            cost=("step_us",),
            is_sorted_by_cost=False,
            columns=(
                "rank",
                "host",
                "steps",
                "step_us",
                "collective_us",
                "wait_us",
                "late_us",
                "peak_bytes",
                "is_whole_peak",
            ),
            is_shared_by_ranks=True,
        ),
    ] = field(default_factory=list)
    straggler: Straggler | None = None


@dataclass
class Report(Distribution, CriticalPath, Analyses, Tables, Summary):
    # A key with a default is still always sent, so the OpenAPI schema marks it as required.
    __pydantic_config__: ClassVar = {"json_schema_serialization_defaults_required": True}


TABLES = declared_tables(Report)
