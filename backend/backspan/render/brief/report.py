"""The brief form of a report. A key that the whole report has too means the same here."""

from collections.abc import Iterator
from dataclasses import dataclass

from backspan.model.notices import Notice, WarningCode
from backspan.model.origin import Flaw
from backspan.model.report import Diagnosis, Finding, LineRow, OpRow, Report, Severity, Straggler
from backspan.model.units import duration, size
from backspan.render.brief.room import Room, count_left_out, fitted, left_out_text, optional_rounded, rounded

FLAWS: dict[Flaw, str] = {
    "script_failed": "the script failed",
    "stalled": "the script stopped taking steps",
    "out_of_memory": "it ran out of memory",
    "damaged": "it has lost events",
}
# Where not all warnings fit, those that put the figures in doubt come first.
_GRAVEST: tuple[WarningCode, ...] = ("disturbed", "missing_events", "check_failed", "ranks", "recording")
_LEAST_SHARE = 0.01
_MOST_REMAINDERS = 3


@dataclass
class BriefSteps:
    count: int
    mean_us: float
    unprofiled_median_us: float | None
    disturbed: bool | None
    traced: bool


@dataclass
class BriefFinding:
    kind: str
    severity: Severity
    title: str
    file: str | None
    line: int | None
    function: str | None
    recoverable_us: float | None
    share: float | None
    # These two are None for the findings that there was no room to explain.
    evidence: list[str] | None
    advice: str | None


@dataclass
class BriefLine:
    file: str
    line: int
    source: str | None
    forward_us: float
    backward_us: float
    python_us: float | None


@dataclass
class BriefOp:
    name: str
    forward_us: float
    backward_us: float


@dataclass
class BriefTime:
    name: str
    us: float


@dataclass
class BriefReport:
    run: str
    diagnosis: Diagnosis
    flaw: Flaw | None
    clock: str
    attribution: str
    # False for samples whose rate is assumed, so that only shares mean anything.
    is_timed: bool
    steps: BriefSteps
    phases: list[BriefTime]
    peak_bytes: int | None
    is_whole_peak: bool | None
    rank: int | None
    world_size: int | None
    straggler: Straggler | None
    findings: list[BriefFinding]
    lines: list[BriefLine]
    # Only a run with no lines lists its ops.
    ops: list[BriefOp]
    rest: list[BriefTime]
    warnings: list[str]
    # Each code once, also of the warnings that were left out.
    warning_codes: list[WarningCode]
    left_out: dict[str, int]


def brief_report(run: str, report: Report, top: int = 8) -> BriefReport:
    """`run` names the run for the reader, and `top` is the most rows to list."""
    return fitted(lambda room: report_within(run, report, min(top, room.rows), room), report_text)


def report_within(run: str, report: Report, top: int, room: Room) -> BriefReport:
    steps, pool = report.steps, report.memory[0] if report.memory else None
    all_ops, all_rest = ([], report.rest) if report.lines else (report.ops, report.op_rest)
    lines = sorted(report.lines, key=lambda row: -row.total_us)[:top]
    ops = sorted(all_ops, key=lambda row: -row.total_us)[:top]
    all_rest = sorted((row for row in all_rest if row.us > _LEAST_SHARE * steps.mean_us), key=lambda row: -row.us)
    rest = all_rest[: min(top, _MOST_REMAINDERS)]
    findings, notices = report.findings[: room.findings], _by_gravity(report.notices)
    # With no host ops the phases are unknown, and all time is "other".
    phases = report.phases if report.totals.backward_host_us is not None else []
    return BriefReport(
        run=room.sentence(run),
        diagnosis=_diagnosis(report.diagnosis, room),
        flaw=report.provenance.flaw,
        clock=report.clock,
        attribution=report.attribution,
        is_timed=report.sampling is None or report.sampling.is_timed,
        steps=BriefSteps(
            steps.count,
            rounded(steps.mean_us),
            optional_rounded(steps.unprofiled_median_us),
            steps.disturbed,
            steps.traced,
        ),
        phases=[BriefTime(phase.name, rounded(phase.us)) for phase in phases if phase.us],
        peak_bytes=pool.peak_bytes if pool else None,
        is_whole_peak=pool.includes_earlier if pool else None,
        rank=report.rank,
        world_size=report.world_size,
        straggler=report.straggler,
        findings=[brief_finding(one, room, index < room.explained) for index, one in enumerate(findings)],
        lines=[_line(row, room) for row in lines],
        ops=[_op(row, room) for row in ops],
        rest=[BriefTime(room.name(row.name), rounded(row.us)) for row in rest],
        warnings=[room.sentence(one.text) for one in notices[: room.warnings]],
        warning_codes=list(dict.fromkeys(one.code for one in notices)),
        left_out=count_left_out(
            findings=(report.findings, findings),
            lines=(report.lines, lines),
            ops=(all_ops, ops),
            remainders=(all_rest, rest),
            warnings=(notices, notices[: room.warnings]),
            ranks=(report.ranks, report.ranks[:1]),
        ),
    )


def _by_gravity(notices: list[Notice]) -> list[Notice]:
    return sorted(notices, key=lambda one: _GRAVEST.index(one.code) if one.code in _GRAVEST else len(_GRAVEST))


def _diagnosis(found: Diagnosis | None, room: Room) -> Diagnosis:
    if found is None:
        return Diagnosis("unknown", "This report was stored before there were findings.")
    summary, unchecked = room.sentence(found.summary), room.optional_sentence(found.unchecked)
    return Diagnosis(found.verdict, summary, found.limit, unchecked, optional_rounded(found.together_us))


def brief_finding(one: Finding, room: Room, is_explained: bool) -> BriefFinding:
    return BriefFinding(
        room.name(one.kind),
        one.severity,
        room.sentence(one.title),
        room.optional_name(one.file),
        one.line,
        room.optional_name(one.function),
        optional_rounded(one.recoverable_us),
        optional_rounded(one.share),
        [room.sentence(" ".join(one.evidence))] if is_explained else None,
        room.sentence(one.advice) if is_explained else None,
    )


def _line(row: LineRow, room: Room) -> BriefLine:
    times_us = rounded(row.forward_us), rounded(row.backward_us), optional_rounded(row.python_us)
    return BriefLine(room.name(row.file), row.line, room.optional_name(row.source), *times_us)


def _op(row: OpRow, room: Room) -> BriefOp:
    return BriefOp(room.name(row.name), rounded(row.forward_us), rounded(row.backward_us))


def report_text(brief: BriefReport) -> str:
    return "\n".join(filter(None, _sentences(brief)))


def _sentences(brief: BriefReport) -> Iterator[str]:
    diagnosis = brief.diagnosis
    yield f"Run: {brief.run}"
    yield f"Verdict: {diagnosis.verdict}. {diagnosis.summary}"
    if diagnosis.unchecked and diagnosis.unchecked not in diagnosis.summary:
        yield f"Not checked: {diagnosis.unchecked}."
    yield from doubts(brief)
    if brief.steps.count:
        yield _step_text(brief)
    if brief.phases:
        yield f"Phases: {_listed(brief.phases)}."
    if brief.peak_bytes is not None:
        earlier = "" if brief.is_whole_peak else " above what was held before the recording, which is unknown"
        yield f"Peak memory: {size(brief.peak_bytes)}{earlier}."
    for one in brief.findings:
        yield from finding_text(one, brief.is_timed)
    if brief.lines or brief.ops:
        yield f"Costliest {'lines' if brief.lines else 'ops (this run has no lines)'}, per profiled step:"
    for line in brief.lines:
        python = f", Python {duration(line.python_us)}" if line.python_us else ""
        yield f"  {line.file}:{line.line}: {_passes(line)}{python}" + f" | {line.source}" * bool(line.source)
    yield from (f"  {op.name}: {_passes(op)}" for op in brief.ops)
    if brief.rest:
        has_python = any(line.python_us for line in brief.lines)
        yield f"Remainders{', which include the Python time of lines' * has_python}: {_listed(brief.rest)}."
    yield from (f"Warning: {warning}" for warning in brief.warnings)
    codes = f" The codes of all warnings: {', '.join(brief.warning_codes)}." * ("warnings" in brief.left_out)
    yield left_out_text(brief.left_out) + codes


def doubts(brief: BriefReport) -> Iterator[str]:
    """Yield all that limits how far the figures can be trusted."""
    if brief.flaw:
        yield f"The run is not whole: {FLAWS[brief.flaw]}."
    if brief.steps.disturbed:
        yield "Disturbed: other load on the machine spoiled the times."
    if not brief.is_timed:
        yield "The times are counts of samples at an assumed rate, so only their shares mean anything."
    if brief.rank is not None and (brief.world_size != 1 or brief.straggler):
        found = brief.straggler
        late = f" Rank {found.rank} is the straggler, late by {duration(found.late_us)} a step." if found else ""
        yield f"The figures are those of rank {brief.rank} of {brief.world_size or 'an unknown number'}.{late}"


def _step_text(brief: BriefReport) -> str:
    steps = brief.steps
    alone = "unknown" if steps.unprofiled_median_us is None else duration(steps.unprofiled_median_us)
    traced = ", slowed by line tracing" * steps.traced
    load = " Whether other load disturbed it is unknown." * (steps.disturbed is None)
    profiled = f"{duration(steps.mean_us)} profiled (mean of {steps.count}, {brief.clock} clock{traced})"
    return f"Step: {alone} with no profiler, {profiled}.{load}"


def finding_text(one: BriefFinding, is_timed: bool) -> Iterator[str]:
    place = f" at {one.file}:{one.line}" if one.line else f" in {one.function} of {one.file}" if one.file else ""
    gain = "The gain is unknown."
    if one.share is not None:
        amount = f" ({duration(one.recoverable_us)})" if is_timed and one.recoverable_us is not None else ""
        gain = f"About {one.share:.0%} of the step{amount} to recover."
    yield f"Finding ({one.severity}, {one.kind}){place}: {one.title}. {gain}"
    if one.evidence:
        yield f"  Seen: {one.evidence[0]}"
    if one.advice:
        yield f"  Change: {one.advice}"


def _passes(row: BriefLine | BriefOp) -> str:
    return f"forward {duration(row.forward_us)}, backward {duration(row.backward_us)}"


def _listed(times: list[BriefTime]) -> str:
    return ", ".join(f"{one.name} {duration(one.us)}" for one in times)
