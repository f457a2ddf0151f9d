"""Picks the rows of the printed tables, which the terminal and notebooks share."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from backspan.analysis.attribution.charges import REST_NAMES, Rest
from backspan.model.report import LineRow, NamedTime, Report, Timing
from backspan.model.units import duration
from backspan.render.line_notes import line_notes
from backspan.render.table_choice import By, TableChoice

# torch opens these ranges by itself, so they are no reason to print the table of ranges unasked.
_TORCH_RANGES = re.compile(
    r"(nccl|rccl|xccl|hccl|gloo|mpi|ucc):|(Distributed|FullySharded)?DataParallel\.|FSDP::|torch\.distributed\."
    r"|Torch-Compiled Region|TorchDynamo |## Call CompiledFxGraph|Compiled|.*\(dynamo_timed\)$|enumerate\(DataPipe\)"
)
_NEEDS = {
    By.line: "They need `backspan run`, and an op on a line of your own.",
    By.module: "They need an nn.Module, and in a stock trace `with_stack=True`.",
    By.op: "No forward op was recorded.",
    By.range: "Wrap code in `torch.profiler.record_function(name)` to get them.",
}


@dataclass
class Entry:
    name: str
    detail: str
    forward_us: float
    backward_us: float
    python_us: float | None
    least_us: float | None = None
    headroom_us: float | None = None
    # The names from the root of a tree down to this entry. An entry's time is a part of its ancestors'.
    path: tuple[str, ...] = ()
    depth: int = 0
    notes: list[str] = field(default_factory=list)
    critical_us: float | None = None

    @property
    def total_us(self) -> float:
        return self.forward_us + self.backward_us + (self.python_us or 0)


@dataclass
class Breakdown:
    """The entries of depth 0, `others` and `rest` add up to the step."""

    by: By
    entries: list[Entry]
    others: Entry | None
    rest: list[tuple[str, float]]

    @property
    def heading(self) -> str:
        is_nested = any(entry.depth for entry in self.entries)
        return f"{self.by.value}, with all that is inside it" if is_nested else self.by.value


def breakdowns(report: Report, choice: TableChoice) -> list[Breakdown]:
    """Return the chosen table, or the default ones if none is chosen or the report lacks it."""
    if choice.by and choice.by in _NEEDS and not why_missing(report, choice.by):
        return [_breakdown(report, choice.by, choice.top)]
    has_own_ranges = any(not _TORCH_RANGES.match(row.name) for row in report.ranges)
    tables = [By.line if report.lines else By.op, *[By.range] * has_own_ranges]
    return [_breakdown(report, by, choice.top) for by in tables]


def why_missing(report: Report, by: By | None) -> str | None:
    if by is None or by not in _NEEDS or getattr(report, f"{by.value}s"):
        return None
    return f"This run has no {by.value}s. {'A sampled run does not record them.' if report.sampling else _NEEDS[by]}"


def share_of_step(report: Report, us: float) -> str:
    return f"{us / report.steps.mean_us:.0%}" if report.steps.mean_us else "unknown"


def headroom(entry: Entry) -> str:
    """Ops whose data is in the cache can beat their least time, and then have none."""
    return "" if entry.headroom_us is None else duration(entry.headroom_us) if entry.headroom_us > 0 else "none"


def _breakdown(report: Report, by: By, top: int) -> Breakdown:
    entries_of, rest = _tables(report)[by]
    entries = entries_of()
    children = _children(entries)
    shown = set(map(id, sorted(entries, key=lambda entry: (-entry.total_us, len(entry.path)))[:top]))
    listed = list(_in_tree_order(children, shown))
    if by is By.line:
        rows = {id(entry): row for entry, row in zip(entries, report.lines, strict=True)}
        for entry in listed:
            entry.notes = line_notes(report, rows[id(entry)])
    others = [entry for entry in children[()] if id(entry) not in shown]
    # On the host's clock a range takes its Python time from its own forward time, and none from a remainder.
    takes_from_rest = by is not By.range or report.clock == "device"
    python_us = sum(entry.python_us or 0 for entry in children[()]) * takes_from_rest
    return Breakdown(by, listed, _summed(others) if others else None, _less_python(report, rest, python_us))


def _tables(report: Report) -> dict[By, tuple[Callable[[], list[Entry]], list[NamedTime]]]:
    return {
        By.line: (lambda: list(map(_line, report.lines)), report.rest),
        By.op: (lambda: [_entry(row, row.name, row.role or "") for row in report.ops], report.op_rest),
        By.module: (lambda: list(_modules(report)), report.module_rest),
        By.range: (lambda: list(_ranges(report)), report.range_rest),
    }


def _entry(row: Timing, name: str, detail: str, path: tuple[str, ...] = ()) -> Entry:
    headroom_us = row.bound.headroom_us if row.bound else None
    times_us = row.forward_us, row.backward_us, row.python_us, row.least_us, headroom_us
    return Entry(name, detail, *times_us, path, critical_us=row.critical_us)


def _line(row: LineRow) -> Entry:
    return _entry(row, f"{row.file}:{row.line}", row.source or "")


def _modules(report: Report) -> Iterator[Entry]:
    for row in report.modules:
        parts = row.path.split(".") if row.path else []
        # In a stock trace a path is made of class names, and so grows too long to show whole.
        name = row.path if report.provenance.is_own_capture else "".join(parts[-1:])
        yield _entry(row, name or row.root, row.type, (row.root, *parts))


def _ranges(report: Report) -> Iterator[Entry]:
    for row in report.ranges:
        entry = _entry(row, row.name, "", (*row.within, row.name))
        if row.included_python_us is not None:
            entry.python_us = min(row.included_python_us, row.forward_us)
            entry.forward_us -= entry.python_us
        yield entry


def _children(entries: list[Entry]) -> dict[tuple[str, ...], list[Entry]]:
    """Group the entries by the path of their nearest listed ancestor, costliest first."""
    paths, children = {entry.path for entry in entries}, defaultdict(list)
    for entry in sorted(entries, key=lambda entry: -entry.total_us):
        above = (entry.path[:length] for length in reversed(range(1, len(entry.path))))
        children[next((path for path in above if path in paths), ())].append(entry)
    return children


def _in_tree_order(children: dict[tuple[str, ...], list[Entry]], shown: set[int]) -> Iterator[Entry]:
    waiting = [(entry, 0) for entry in reversed(children[()])]
    while waiting:
        entry, depth = waiting.pop()
        if id(entry) in shown:
            entry.depth = depth
            yield entry
            waiting += [(child, depth + 1) for child in reversed(children[entry.path] if entry.path else [])]


def _summed(entries: Sequence[Entry]) -> Entry:
    python = [entry.python_us for entry in entries if entry.python_us is not None]
    forward_us, backward_us = sum(one.forward_us for one in entries), sum(one.backward_us for one in entries)
    return Entry(f"{len(entries):,} more", "", forward_us, backward_us, sum(python) if python else None)


def _less_python(report: Report, rest: list[NamedTime], python_us: float) -> list[tuple[str, float]]:
    """Take the rows' Python time out of the remainder that holds it, so that it is not counted twice."""
    holder = REST_NAMES[Rest.PYTHON if report.clock == "host" else Rest.DEVICE_IDLE]
    times = [
        (f"{row.name}, in no row", max(row.us - python_us, 0))
        if python_us and row.name == holder
        else (row.name, row.us)
        for row in rest
    ]
    return sorted(times, key=lambda time: -time[1])
